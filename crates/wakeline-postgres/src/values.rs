//! From the server's binary values to canonical text. Snapshots and streams share this, so they agree.

use wakeline_core::{Batch, ColumnType, TooLarge, value::*};

use crate::wire::{Input, Malformed};

/// Days from 1970 to 2000, where PostgreSQL counts from.
const EPOCH_DAYS: i64 = 10_957;
const DAY_MICROS: i64 = 86_400_000_000;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS * DAY_MICROS;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Scalar {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Uuid,
    Bytea,
    Json,
    Jsonb,
    Text,
}

/// How to read the values of one stored type.
#[derive(Debug, Clone, Copy)]
pub struct Codec {
    scalar: Scalar,
    is_array: bool,
    /// Whether the stored type's own binary form can be read. If not, the server converts it first.
    pub is_direct: bool,
}

impl Codec {
    /// `stored_type` is as `format_type` names it.
    pub fn of(stored_type: &str) -> Self {
        use Scalar::*;
        let element = stored_type.strip_suffix("[]");
        let name = element.unwrap_or(stored_type);
        let scalar = match name {
            "boolean" => Some(Bool),
            "smallint" => Some(Int2),
            "integer" => Some(Int4),
            "bigint" => Some(Int8),
            "oid" => Some(Oid),
            "real" => Some(Float4),
            "double precision" => Some(Float8),
            "numeric" => Some(Numeric),
            "date" => Some(Date),
            "time without time zone" => Some(Time),
            "time with time zone" => Some(TimeTz),
            "timestamp without time zone" => Some(Timestamp),
            "timestamp with time zone" => Some(TimestampTz),
            "uuid" => Some(Uuid),
            "bytea" => Some(Bytea),
            "json" => Some(Json),
            "jsonb" => Some(Jsonb),
            "text" | "character varying" | "bpchar" | "name" => Some(Text),
            _ => None,
        };
        let converted = if name == "money" { Numeric } else { Text };
        Self { scalar: scalar.unwrap_or(converted), is_array: element.is_some(), is_direct: scalar.is_some() }
    }

    /// SQL that gives `value` in the form that `write` reads.
    pub fn expression(self, value: &str, stored_type: &str) -> String {
        let array = if self.is_array { "[]" } else { "" };
        match self.scalar {
            _ if self.is_direct => format!("{value}::{stored_type}"),
            Scalar::Numeric => format!("{value}::{stored_type}::numeric{array}"),
            _ if stored_type == "box[]" => format!("{value}::text[]"),
            // A cast to text is not always the server's text: that of inet adds a mask.
            _ => format!("CASE WHEN {value} IS NOT NULL THEN format('%s', {value}) END::text{array}"),
        }
    }

    pub fn kind(self) -> ColumnType {
        if self.is_array { ColumnType::Array(Box::new(self.scalar.kind())) } else { self.scalar.kind() }
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>, value: &[u8]) -> Result<(), Malformed> {
        if self.is_array { write_array(out, self.scalar, Input(value)) } else { self.scalar.write(out, Input(value)) }
    }
}

impl Scalar {
    fn kind(self) -> ColumnType {
        match self {
            Self::Bool => ColumnType::Bool,
            Self::Int2 => ColumnType::Int16,
            Self::Int4 => ColumnType::Int32,
            Self::Int8 | Self::Oid => ColumnType::Int64,
            Self::Float4 => ColumnType::Float32,
            Self::Float8 => ColumnType::Float64,
            Self::Numeric => ColumnType::Decimal,
            Self::Date => ColumnType::Date,
            Self::Time => ColumnType::Time,
            Self::Timestamp => ColumnType::Timestamp,
            Self::TimestampTz => ColumnType::TimestampTz,
            Self::Uuid => ColumnType::Uuid,
            Self::Bytea => ColumnType::Bytes,
            Self::Json | Self::Jsonb => ColumnType::Json,
            Self::Text | Self::TimeTz => ColumnType::Text,
        }
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>, mut input: Input) -> Result<(), Malformed> {
        match self {
            Self::Bool => write_bool(out, input.u8()? != 0),
            Self::Int2 => write_int(out, input.i16()?),
            Self::Int4 => write_int(out, input.i32()?),
            Self::Int8 => write_int(out, input.i64()?),
            Self::Oid => write_int(out, input.u32()?),
            Self::Float4 => write_float(out, f32::from_bits(input.u32()?)),
            Self::Float8 => write_float(out, f64::from_bits(input.u64()?)),
            Self::Numeric => write_numeric(out, input)?,
            Self::Date => match input.i32()? {
                i32::MAX => out.extend_from_slice(b"infinity"),
                i32::MIN => out.extend_from_slice(b"-infinity"),
                days => write_date(out, i64::from(days) + EPOCH_DAYS),
            },
            Self::Time => write_time(out, input.u64()?.saturating_mul(1000)),
            Self::TimeTz => {
                let (micros, seconds_west) = (input.i64()? % DAY_MICROS, i64::from(input.i32()?));
                write_time(out, (micros + seconds_west * 1_000_000).rem_euclid(DAY_MICROS) as u64 * 1000);
                out.push(b'Z');
            }
            Self::Timestamp | Self::TimestampTz => match input.i64()? {
                i64::MAX => out.extend_from_slice(b"infinity"),
                i64::MIN => out.extend_from_slice(b"-infinity"),
                micros => {
                    write_timestamp(
                        out,
                        micros.div_euclid(DAY_MICROS) + EPOCH_DAYS,
                        micros.rem_euclid(DAY_MICROS) as u64 * 1000,
                    );
                    out.extend((self == Self::TimestampTz).then_some(b'Z'));
                }
            },
            Self::Uuid => write_uuid(out, input.array()?),
            Self::Bytea => write_bytes(out, input.0),
            Self::Json | Self::Jsonb | Self::Text => {
                input.take(usize::from(self == Self::Jsonb))?;
                if !input.0.is_ascii() && str::from_utf8(input.0).is_err() {
                    return Err(Malformed("text that is not UTF-8"));
                }
                out.extend_from_slice(input.0);
            }
        }
        Ok(())
    }
}

/// A numeric is groups of four digits; `weight` says how many, after the first, precede the point.
fn write_numeric(out: &mut Vec<u8>, mut input: Input) -> Result<(), Malformed> {
    let (count, weight, sign, scale) = (input.u16()?, i32::from(input.i16()?), input.u16()?, usize::from(input.u16()?));
    let (groups, _) = input.take(2 * usize::from(count))?.as_chunks();
    let group = |index: i32| {
        let group = usize::try_from(index).ok().and_then(|index| groups.get(index));
        group.map_or(0, |bytes| u32::from(u16::from_be_bytes(*bytes)))
    };
    let (text, is_finite): (&[u8], _) = match sign {
        0x0000 => (b"", true),
        0x4000 => (b"-", true),
        0xC000 => (b"NaN", false),
        0xD000 => (b"Infinity", false),
        0xF000 => (b"-Infinity", false),
        _ => return Err(Malformed("a numeric with an unknown sign")),
    };
    out.extend_from_slice(text);
    if is_finite {
        write_int(out, if weight < 0 { 0 } else { group(0) });
        (1..=weight).for_each(|index| out.extend_from_slice(&digits::<4>(group(index))));
        out.extend((scale > 0).then_some(b'.'));
        let end = out.len() + scale;
        (weight + 1..).take(scale.div_ceil(4)).for_each(|index| out.extend_from_slice(&digits::<4>(group(index))));
        out.truncate(end);
    }
    Ok(())
}

fn write_array(out: &mut Vec<u8>, element: Scalar, mut input: Input) -> Result<(), Malformed> {
    let dimensions = input.u32()? as usize;
    input.take(8)?;
    if dimensions > 6 {
        return Err(Malformed("an array of more than six dimensions"));
    }
    let bounds = input.take(8 * dimensions)?;
    // An empty array has no dimensions. Otherwise a few bytes could ask for brackets without end.
    if bounds.chunks(8).any(|bound| bound[..4] == [0; 4]) {
        return Err(Malformed("an array with an empty dimension"));
    }
    write_dimension(out, element, Input(bounds), &mut input, &mut Vec::new())
}

/// `bounds` holds a length and a lower bound for this dimension and each inside it.
fn write_dimension(
    out: &mut Vec<u8>,
    element: Scalar,
    mut bounds: Input,
    input: &mut Input,
    text: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let length = bounds.u64().map_or(0, |bound| bound >> 32);
    if length > input.0.len() as u64 {
        return Err(Malformed("an array shorter than its bounds"));
    }
    out.push(b'[');
    for index in 0..length {
        out.extend((index > 0).then_some(b','));
        if !bounds.0.is_empty() {
            write_dimension(out, element, bounds, input, text)?;
        } else if let Some(value) = input.field()? {
            text.clear();
            element.write(text, Input(value))?;
            write_json(out, &element.kind(), text);
            // A numeric of ten bytes can have 131,072 digits, so stop before memory runs out.
            if out.len() > Batch::MAX_TEXT {
                return Err(TooLarge.into());
            }
        } else {
            out.extend_from_slice(b"null");
        }
    }
    out.push(b']');
    Ok(())
}
