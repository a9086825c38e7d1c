//! A parameter's type and value from bytes.

use super::packet::{Reader, unsigned, utf16};
use crate::error::Result;
use crate::types::temporal::{self, DAY, MINUTE, YEAR_1900};
use crate::types::{Collation, Family, KINDS, Kind, MAX, Type, Value};

fn kind_of(token: usize) -> Result<Kind> {
    let id = if token == 0x32 { 104 } else { token as i32 };
    match KINDS.iter().find(|entry| entry.2 == id) {
        Some(entry) => Ok(entry.0),
        None => unsupported!("parameters of TDS type {token:#04X}"),
    }
}

fn by_width(reader: &mut Reader, kinds: &[Kind]) -> Result<Type> {
    let width = reader.number(1)? as i32;
    let ty = kinds.iter().map(|kind| Type::of(*kind)).find(|ty| ty.length == width);
    ty.ok_or_else(|| error!(8016, "The incoming RPC stream is incorrect: a data type has an invalid length."))
}

fn with_length(kind: Kind, bytes: usize) -> Type {
    let unit = if Type::of(kind).is_unicode() { 2 } else { 1 };
    Type::sized(kind, if bytes == 0xFFFF { MAX } else { (bytes as i32 / unit).max(1) })
}

fn with_digits(reader: &mut Reader, ty: Type) -> Result<Type> {
    let precision = if ty.is_decimal() { reader.number(1)? as u8 } else { ty.precision };
    let scale = reader.number(1)? as u8;
    let valid = precision <= 38 && scale <= if ty.is_decimal() { precision } else { 7 };
    ensure!(valid, 8016, "The incoming RPC stream is incorrect: a data type has an invalid precision or scale.");
    Ok(Type { precision, scale, ..ty })
}

fn pieces(reader: &mut Reader) -> Result<Option<Vec<u8>>> {
    if reader.bytes(8)? == [0xFF; 8] {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    while let length @ 1.. = reader.number(4)? {
        bytes.extend(reader.bytes(length)?);
    }
    Ok(Some(bytes))
}

pub fn parameter(reader: &mut Reader) -> Result<(Type, Value)> {
    let mut ty = match reader.number(1)? {
        0x1F => return Ok((Type::UNTYPED, Value::Null)),
        0x26 => by_width(reader, &[Kind::TinyInt, Kind::SmallInt, Kind::Int, Kind::BigInt])?,
        0x6D => by_width(reader, &[Kind::Real, Kind::Float])?,
        0x6E => by_width(reader, &[Kind::SmallMoney, Kind::Money])?,
        0x6F => by_width(reader, &[Kind::SmallDateTime, Kind::DateTime])?,
        0x68 => by_width(reader, &[Kind::Bit])?,
        0x24 => by_width(reader, &[Kind::Guid])?,
        token => match Type::of(kind_of(token)?) {
            ty if ty.kind == Kind::Date => ty,
            ty if ty.is_decimal() => reader.bytes(1).and_then(|_| with_digits(reader, ty))?,
            ty if matches!(ty.kind, Kind::Time | Kind::DateTime2 | Kind::DateTimeOffset) => with_digits(reader, ty)?,
            ty if ty.is_legacy_lob() || ty.kind == Kind::Variant => reader.bytes(4).map(|_| ty)?,
            ty if ty.kind == Kind::Xml => reader.bytes(1).map(|_| ty)?,
            ty if ty.kind <= Kind::NVarChar => with_length(ty.kind, reader.number(2)?),
            ty => return Ok((ty, content(ty, reader.bytes(ty.length as usize)?)?)),
        },
    };
    let collation = if ty.family() == Family::Text { Some(Collation::from_wire(reader.bytes(5)?)) } else { None };
    ty.collation = collation.filter(|own| !ty.is_unicode() && *own != Collation::DEFAULT);
    let (width, null) = match ty.family() {
        _ if ty.is_legacy_lob() => (4, 0xFFFF_FFFF),
        _ if ty.length == MAX => return Ok((ty, pieces(reader)?.map(|bytes| content(ty, &bytes)).transpose()?.into())),
        Family::Text | Family::Bytes => (2, 0xFFFF),
        _ => (if ty.kind == Kind::Variant { 4 } else { 1 }, 0),
    };
    let length = reader.number(width)?;
    Ok((ty, if length == null { Value::Null } else { content(ty, reader.bytes(length)?)? }))
}

fn content(ty: Type, bytes: &[u8]) -> Result<Value> {
    let mut reader = Reader(bytes);
    let mut next = |width: usize| reader.number(width).map(|number| number as i64);
    Ok(match ty.kind {
        Kind::Bit | Kind::TinyInt => Value::Int(next(1)?),
        Kind::SmallInt => (next(2)? as i16).into(),
        Kind::Int => (next(4)? as i32).into(),
        Kind::BigInt => next(8)?.into(),
        Kind::Real => Value::Float(f32::from_bits(next(4)? as u32).into()),
        Kind::Float => Value::Float(f64::from_bits(next(8)? as u64)),
        Kind::SmallMoney => Value::decimal((next(4)? as i32).into(), 4),
        Kind::Money => Value::decimal((next(4)? << 32 | next(4)?).into(), 4),
        Kind::Decimal | Kind::Numeric => {
            let sign = if next(1)? == 0 { -1 } else { 1 };
            Value::decimal((unsigned(&bytes[1..]) as i128).wrapping_mul(sign), ty.scale)
        }
        Kind::SmallDateTime => Value::Moment(YEAR_1900 + next(2)? * DAY + next(2)? * MINUTE, 0),
        Kind::DateTime => {
            let day = i64::from(next(4)? as i32).clamp(-700_000, 3_000_000);
            temporal::fit(YEAR_1900 + day * DAY + temporal::from_three_hundredths(next(4)?), 0, ty)?
        }
        Kind::Date | Kind::Time | Kind::DateTime2 | Kind::DateTimeOffset => {
            let width = if ty.kind == Kind::Date { 0 } else { Type { kind: Kind::Time, ..ty }.max_length() as usize };
            let time = next(width)? * 10i64.pow(7 - u32::from(ty.scale));
            let day = if ty.kind == Kind::Time { YEAR_1900 } else { next(3)?.min(4_000_000) * DAY };
            Value::Moment(day + time, if ty.kind == Kind::DateTimeOffset { next(2)? as i16 } else { 0 })
        }
        Kind::Guid => Value::Guid(unsigned(bytes).to_le_bytes()),
        Kind::Variant => variant(Reader(bytes))?,
        Kind::Xml => utf16(bytes).trim_start_matches('\u{FEFF}').into(),
        _ if ty.is_unicode() => utf16(bytes).into(),
        _ if ty.family() == Family::Text => ty.collation().decode(bytes).into(),
        _ => bytes.into(),
    })
}

fn variant(mut reader: Reader) -> Result<Value> {
    let (mut ty, properties) = (Type::of(kind_of(reader.number(1)?)?), reader.number(1)?);
    if ty.kind <= Kind::NVarChar {
        let collation = if properties == 7 { Some(Collation::from_wire(reader.bytes(5)?)) } else { None };
        ty = Type { collation, ..with_length(ty.kind, reader.number(2)?) };
    } else if properties > 0 {
        ty = with_digits(&mut reader, ty)?;
    }
    Ok(Value::variant(ty, content(ty, reader.0)?))
}
