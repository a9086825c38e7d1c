//! Values as they come off the wire, and their canonical text.

use std::borrow::Cow;

use mssql_tds::datatypes::{
    column_values::{
        SqlDate, SqlDateTime, SqlDateTime2, SqlDateTimeOffset, SqlMoney, SqlSmallDateTime, SqlSmallMoney, SqlTime,
        SqlXml,
    },
    decoder::DecimalParts,
    row_writer::RowWriter,
    sql_json::SqlJson,
    sql_string::EncodingType,
    sql_vector::SqlVector,
};
use serde_json::Value;
use wakeline_core::{TooLarge, value};

const NANOSECONDS_A_DAY: i64 = 86_400_000_000_000;
/// From 0001-01-01, and from 1900-01-01, to 1970-01-01.
const DAYS_FROM_YEAR_1: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;

/// Days count from 1970-01-01.
#[derive(Debug, Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float32(f32),
    Float64(f64),
    Decimal {
        negative: bool,
        magnitude: u128,
        scale: u8,
    },
    Text(&'a [u8], Encoding),
    Bytes(&'a [u8]),
    Date {
        days: i64,
    },
    Time {
        nanoseconds: u64,
    },
    DateTime {
        days: i64,
        nanoseconds: u64,
    },
    /// The date and time are in UTC.
    Zoned {
        days: i64,
        nanoseconds: u64,
        offset_minutes: i16,
    },
    Uuid([u8; 16]),
}

#[derive(Debug, Clone, Copy)]
pub struct Encoding(EncodingType);

/// Takes the values of a row, in order.
pub trait Cells {
    fn put(&mut self, column: usize, cell: Cell<'_>);
}

#[derive(Debug, Clone, Copy)]
pub enum Unwritable {
    /// Its bytes are not valid in their own encoding, such as half of a surrogate pair.
    InvalidText,
    TooLarge,
}

impl From<TooLarge> for Unwritable {
    fn from(_: TooLarge) -> Self {
        Self::TooLarge
    }
}

impl Cell<'_> {
    /// Appends the text that `ColumnType` defines. NULL has none.
    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) -> Result<(), Unwritable> {
        match self {
            Self::Null => {}
            Self::Bool(value) => value::write_bool(out, value),
            Self::Int(value) => value::write_int(out, value),
            Self::Float32(value) => value::write_float(out, value),
            Self::Float64(value) => value::write_float(out, value),
            Self::Decimal { negative, magnitude, scale } => write_decimal(out, negative, magnitude, scale.into()),
            Self::Text(bytes, Encoding(encoding)) => return write_text(out, bytes, encoding),
            Self::Bytes(bytes) => value::write_bytes(out, bytes),
            Self::Date { days } => value::write_date(out, days),
            Self::Time { nanoseconds } => value::write_time(out, nanoseconds),
            Self::DateTime { days, nanoseconds } => value::write_timestamp(out, days, nanoseconds),
            Self::Zoned { days, nanoseconds, offset_minutes } => write_zoned(out, days, nanoseconds, offset_minutes),
            Self::Uuid(bytes) => value::write_uuid(out, &bytes),
        }
        Ok(())
    }
}

fn write_decimal(out: &mut Vec<u8>, negative: bool, magnitude: u128, scale: usize) {
    if negative && magnitude != 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(magnitude).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Writes the local time with the offset that it was stored with.
fn write_zoned(out: &mut Vec<u8>, days: i64, nanoseconds: u64, offset_minutes: i16) {
    let local = (nanoseconds as i64).saturating_add(i64::from(offset_minutes) * 60_000_000_000);
    value::write_timestamp(out, days + local.div_euclid(NANOSECONDS_A_DAY), local.rem_euclid(NANOSECONDS_A_DAY) as u64);
    let minutes = u32::from(offset_minutes.unsigned_abs());
    let ([h1, h2], [m1, m2]) = (value::digits(minutes / 60), value::digits(minutes % 60));
    match offset_minutes {
        0 => out.push(b'Z'),
        _ => out.extend_from_slice(&[if offset_minutes < 0 { b'-' } else { b'+' }, h1, h2, b':', m1, m2]),
    }
}

fn write_text(out: &mut Vec<u8>, bytes: &[u8], encoding: EncodingType) -> Result<(), Unwritable> {
    if encoding == EncodingType::Utf16 {
        let (units, odd) = bytes.as_chunks::<2>();
        if odd.is_empty() && units.iter().fold(0, |all, &unit| all | u16::from_le_bytes(unit)) < 0x80 {
            out.extend(units.iter().map(|unit| unit[0]));
            return Ok(());
        }
    } else if bytes.is_ascii() {
        out.extend_from_slice(bytes);
        return Ok(());
    }
    match encoding.resolved_encoding().ok_or(Unwritable::InvalidText)?.decode_without_bom_handling(bytes) {
        (text, false) => out.extend_from_slice(text.as_bytes()),
        (_, true) => return Err(Unwritable::InvalidText),
    }
    Ok(())
}

/// For catalog rows, where a name is better slightly wrong than missing.
impl Cells for Vec<Value> {
    fn put(&mut self, _: usize, cell: Cell<'_>) {
        self.push(match cell {
            Cell::Null => Value::Null,
            Cell::Bool(value) => value.into(),
            Cell::Int(value) => value.into(),
            Cell::Float32(value) => value.into(),
            Cell::Float64(value) => value.into(),
            Cell::Bytes(bytes) => crate::sql::hex(bytes).into(),
            Cell::Text(bytes, Encoding(encoding)) => {
                encoding.resolved_encoding().map(|encoding| encoding.decode_without_bom_handling(bytes).0).into()
            }
            _ => {
                let mut text = Vec::new();
                cell.write(&mut text).ok().map(|()| String::from_utf8_lossy(&text)).into()
            }
        });
    }
}

/// Despite its name, the driver's field counts units of 100 ns.
fn nanoseconds(time: &SqlTime) -> u64 {
    time.time_nanoseconds.saturating_mul(100)
}

fn money(ten_thousandths: i64) -> Cell<'static> {
    Cell::Decimal { negative: ten_thousandths < 0, magnitude: ten_thousandths.unsigned_abs().into(), scale: 4 }
}

fn decimal(parts: DecimalParts) -> Cell<'static> {
    Cell::Decimal { negative: !parts.is_positive, magnitude: parts.magnitude(), scale: parts.scale }
}

pub(super) struct Writer<'a, C>(pub &'a mut C);

macro_rules! cells {
    ($($method:ident($value:ident: $kind:ty) => $cell:expr;)*) => {$(
        #[inline]
        fn $method(&mut self, column: usize, $value: $kind) {
            self.0.put(column, $cell);
        }
    )*};
}

impl<C: Cells> RowWriter for Writer<'_, C> {
    cells! {
        write_bool(value: bool) => Cell::Bool(value);
        write_u8(value: u8) => Cell::Int(value.into());
        write_i16(value: i16) => Cell::Int(value.into());
        write_i32(value: i32) => Cell::Int(value.into());
        write_i64(value: i64) => Cell::Int(value);
        write_f32(value: f32) => Cell::Float32(value);
        write_f64(value: f64) => Cell::Float64(value);
        write_bytes(value: Cow<'_, [u8]>) => Cell::Bytes(&value);
        write_decimal(value: DecimalParts) => decimal(value);
        write_numeric(value: DecimalParts) => decimal(value);
        write_money(value: SqlMoney) => money(i64::from(value.msb_part) << 32 | i64::from(value.lsb_part as u32));
        write_smallmoney(value: SqlSmallMoney) => money(value.int_val.into());
        write_date(value: SqlDate) => Cell::Date { days: i64::from(value.get_days()) - DAYS_FROM_YEAR_1 };
        write_time(value: SqlTime) => Cell::Time { nanoseconds: nanoseconds(&value) };
        // Ticks of 1/300 s, rounded to milliseconds as the server shows them.
        write_datetime(value: SqlDateTime) => Cell::DateTime {
            days: i64::from(value.days) - DAYS_FROM_1900,
            nanoseconds: (u64::from(value.time) * 10 + 1) / 3 * 1_000_000,
        };
        write_smalldatetime(value: SqlSmallDateTime) => Cell::DateTime {
            days: i64::from(value.days) - DAYS_FROM_1900,
            nanoseconds: u64::from(value.time) * 60_000_000_000,
        };
        write_datetime2(value: SqlDateTime2) => Cell::DateTime {
            days: i64::from(value.days) - DAYS_FROM_YEAR_1,
            nanoseconds: nanoseconds(&value.time),
        };
        write_datetimeoffset(value: SqlDateTimeOffset) => Cell::Zoned {
            days: i64::from(value.datetime2.days) - DAYS_FROM_YEAR_1,
            nanoseconds: nanoseconds(&value.datetime2.time),
            offset_minutes: value.offset,
        };
        write_uuid(value: uuid::Uuid) => Cell::Uuid(value.into_bytes());
        write_xml(value: SqlXml) => {
            Cell::Text(&value.bytes[if value.has_bom() { 2 } else { 0 }..], Encoding(EncodingType::Utf16))
        };
        write_json(value: SqlJson) => Cell::Text(&value.bytes, Encoding(EncodingType::Utf8));
        // The login asks for vectors as text, so one in binary is reported as undecodable.
        write_vector(_value: SqlVector) => Cell::Text(&[0xFF], Encoding(EncodingType::Utf8));
    }

    #[inline]
    fn write_null(&mut self, column: usize) {
        self.0.put(column, Cell::Null);
    }

    #[inline]
    fn write_string(&mut self, column: usize, bytes: Cow<'_, [u8]>, encoding: EncodingType) {
        self.0.put(column, Cell::Text(&bytes, Encoding(encoding)));
    }

    fn end_row(&mut self) {}
}
