//! Conversions between types.

use super::temporal::{self, DAY, MINUTE, YEAR_1900};
use super::{Family, Kind, MAX, Type, Value, hex, hierarchy, spatial};
use crate::error::{Result, SqlError};

/// Converts as `CONVERT` does, cutting text and bytes that are too long.
pub fn convert(value: Value, from: Type, to: Type, style: Option<i64>) -> Result<Value> {
    match &value {
        Value::Null => return Ok(value),
        Value::Variant(inner) if to.kind != Kind::Variant => return convert(inner.1.clone(), inner.0, to, style),
        _ => {}
    }
    match (to.family(), to.kind) {
        (Family::Number, _) => to_number(value, from, to),
        (Family::Text, _) | (_, Kind::Xml) => to_text(value, from, to, style),
        (Family::Bytes, _) => to_bytes(value, from, to, style),
        (Family::Moment, _) => to_moment(&value, from, to),
        _ if from.kind == to.kind => Ok(value),
        (_, Kind::Variant) if from.length != MAX && !from.is_clr() => Ok(Value::variant(from, value)),
        (_, Kind::Guid) => to_guid(&value, from, to),
        _ => match (&value, to.kind) {
            (Value::Text(text), Kind::HierarchyId) => hierarchy::parse(text).map(Value::from),
            (Value::Text(text), Kind::Geometry) => spatial::parse(text, 0, to.kind).map(Value::from),
            (Value::Text(text), Kind::Geography) => spatial::parse(text, 4326, to.kind).map(Value::from),
            (Value::Bytes(_), _) if to.is_clr() => Ok(value),
            _ => Err(clash(from, to)),
        },
    }
}

/// Converts for a column, which refuses what does not fit.
pub fn store(value: Value, from: Type, to: Type) -> Result<Value> {
    if from == to && to.family() != Family::Text {
        return Ok(value);
    }
    let length = match &value {
        Value::Text(text) if to.is_unicode() => text.trim_end_matches(' ').encode_utf16().count(),
        Value::Text(text) if text.is_ascii() => text.trim_end_matches(' ').len(),
        Value::Text(text) => to.collation().encode(text.trim_end_matches(' ')).len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    let fits = from.family() != to.family() || to.length == MAX || length <= to.length as usize;
    ensure!(fits, 2628, "String or binary data would be truncated.");
    convert(value, from, to, None)
}

/// A value as text that loses nothing.
pub fn display(value: &Value, ty: Type) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Variant(inner) => return display(&inner.1, inner.0),
        Value::Int(number) => number.to_string(),
        Value::Float(number) if ty.kind == Kind::Real => (*number as f32).to_string(),
        Value::Float(number) => number.to_string(),
        Value::Decimal(..) => value.exact().map(|(units, scale)| decimal_text(units, scale))?,
        Value::Text(text) => text.to_string(),
        Value::Bytes(bytes) => format!("0x{}", hex(bytes)),
        Value::Guid(bytes) => {
            let digits = hex(&GUID_TEXT_ORDER.map(|at| bytes[at]));
            [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
        }
        Value::Moment(ticks, offset) => temporal::format(*ticks, *offset, ty, Some(121)).ok()?,
    })
}

const GUID_TEXT_ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];

fn clash(from: Type, to: Type) -> SqlError {
    error!(529, "Explicit conversion from data type {} to {} is not allowed.", from.name(), to.name())
}

fn overflow(from: Type, to: Type) -> SqlError {
    error!(8115, "Arithmetic overflow error converting {} to data type {}.", from.name(), to.name())
}

/// Moves units to another scale, rounding half away from zero.
pub fn rescale(units: i128, from: u8, to: u8) -> Option<i128> {
    let factor = 10i128.checked_pow(from.abs_diff(to).into())?;
    if to >= from {
        units.checked_mul(factor)
    } else {
        Some((units.checked_add(units.signum() * (factor / 2))?) / factor)
    }
}

fn decimal_text(units: i128, scale: u8) -> String {
    let digits = format!("{:0>1$}", units.unsigned_abs(), usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    format!("{}{whole}{}{fraction}", if units < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

fn parse_number(text: &str, to: Type) -> Option<Value> {
    match to.kind {
        Kind::Bit if text.eq_ignore_ascii_case("true") => Some(Value::Int(1)),
        Kind::Bit if text.eq_ignore_ascii_case("false") => Some(Value::Int(0)),
        _ if text.is_empty() && !to.is_decimal() => Some(Value::Int(0)),
        _ if to.is_integer() => text.parse().ok().map(Value::Int),
        Kind::Real | Kind::Float => text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float),
        _ => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let units = format!("{whole}{fraction}").parse().ok()?;
            (fraction.len() <= 38).then(|| Value::decimal(units, fraction.len() as u8))
        }
    }
}

fn to_number(value: Value, from: Type, to: Type) -> Result<Value> {
    let value = match &value {
        Value::Text(text) => parse_number(text.trim(), to).ok_or_else(|| {
            let number = if to.is_integer() && to.kind != Kind::BigInt { 245 } else { 8114 };
            error!(
                number,
                "Conversion failed when converting the {} value '{text}' to data type {}.",
                from.name(),
                to.name()
            )
        })?,
        Value::Bytes(bytes) if to.is_integer() => {
            let number = bytes.iter().fold(0i64, |number, byte| number << 8 | i64::from(*byte));
            Value::Int(match to.length {
                1 => number & 0xFF,
                2 => (number as i16).into(),
                4 => (number as i32).into(),
                _ => number,
            })
        }
        Value::Moment(ticks, _) if from.kind == Kind::DateTime => Value::Float((ticks - YEAR_1900) as f64 / DAY as f64),
        _ => value,
    };
    let float = || value.float().ok_or_else(|| clash(from, to));
    let units = match (to.kind, value.exact()) {
        (Kind::Bit, _) => return Ok((float()? != 0.0).into()),
        (Kind::Float, _) => return Ok(Value::Float(float()?)),
        (Kind::Real, _) => {
            let narrow = float()? as f32;
            return if narrow.is_finite() { Ok(Value::Float(narrow.into())) } else { Err(overflow(from, to)) };
        }
        (_, Some((units, scale))) if to.is_integer() && from.is_decimal() => Some(units / 10i128.pow(scale.into())),
        (_, Some((units, scale))) => rescale(units, scale, to.scale),
        _ if to.is_integer() => Some(float()? as i128),
        _ => Some((float()? * 10f64.powi(to.scale.into())).round() as i128),
    };
    let fits = |units: &i128| match to.kind {
        Kind::TinyInt => u8::try_from(*units).is_ok(),
        Kind::SmallInt => i16::try_from(*units).is_ok(),
        Kind::Int | Kind::SmallMoney => i32::try_from(*units).is_ok(),
        Kind::BigInt | Kind::Money => i64::try_from(*units).is_ok(),
        _ => units.unsigned_abs() < 10u128.pow(to.precision.into()),
    };
    let units = units.filter(fits).ok_or_else(|| overflow(from, to))?;
    Ok(if to.is_integer() { Value::Int(units as i64) } else { Value::decimal(units, to.scale) })
}

fn float_text(number: f64, style: Option<i64>) -> String {
    let scientific = |digits: usize| {
        let text = format!("{number:.digits$e}");
        let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
        (mantissa.to_owned(), exponent.parse::<i32>().unwrap_or(0))
    };
    let (mantissa, exponent) = match style {
        Some(1) => scientific(7),
        Some(2 | 126) => scientific(15),
        Some(3) => scientific(16),
        _ => match scientific(5) {
            (mantissa, exponent @ -4..6) => {
                return format!("{mantissa}e{exponent}").parse().unwrap_or(number).to_string();
            }
            (mantissa, exponent) => (mantissa.trim_end_matches('0').trim_end_matches('.').to_owned(), exponent),
        },
    };
    format!("{mantissa}e{exponent:+04}")
}

fn to_text(value: Value, from: Type, to: Type, style: Option<i64>) -> Result<Value> {
    let padded = matches!(to.kind, Kind::Char | Kind::NChar);
    let limit = usize::try_from(to.length).unwrap_or(usize::MAX);
    let text = match &value {
        Value::Text(text) if !padded && text.len() <= limit && (to.is_unicode() || text.is_ascii()) => {
            return Ok(value);
        }
        Value::Bytes(bytes) => match (from.kind, style) {
            (Kind::HierarchyId, _) => hierarchy::text(bytes)?,
            (Kind::Geometry | Kind::Geography, _) => spatial::text(bytes, from.kind, true)?,
            (_, Some(1)) => format!("0x{}", hex(bytes)),
            (_, Some(2)) => hex(bytes),
            _ if to.is_unicode() => encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0.into_owned(),
            _ => to.collation().decode(bytes),
        },
        Value::Float(number) => float_text(*number, style),
        Value::Moment(ticks, offset) => temporal::format(*ticks, *offset, from, style)?,
        Value::Decimal(..) if !from.is_decimal() && !matches!(style, Some(2 | 126)) => {
            decimal_text(value.exact().and_then(|(units, scale)| rescale(units, scale, 2)).unwrap_or(0), 2)
        }
        _ => display(&value, from).unwrap_or_default(),
    };
    if text.len() > limit && (from.family() == Family::Number || from.kind == Kind::Guid) {
        return Err(overflow(from, to));
    }
    let (mut text, length) = if to.is_unicode() {
        let units: Vec<u16> = text.encode_utf16().take(limit).collect();
        (String::from_utf16_lossy(&units), units.len())
    } else {
        let mut bytes = to.collation().encode(&text);
        bytes.truncate(limit);
        (to.collation().decode(&bytes), bytes.len())
    };
    if padded {
        text.push_str(&" ".repeat(limit - length));
    }
    Ok(text.into())
}

fn unhex(digits: &str) -> Option<Vec<u8>> {
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}

fn to_bytes(value: Value, from: Type, to: Type, style: Option<i64>) -> Result<Value> {
    let padded = matches!(to.kind, Kind::Binary | Kind::RowVersion);
    let limit = usize::try_from(to.length).unwrap_or(usize::MAX);
    let mut bytes = match &value {
        Value::Bytes(bytes) if bytes.len() == limit || (!padded && bytes.len() < limit) => return Ok(value),
        Value::Bytes(bytes) => bytes.to_vec(),
        Value::Guid(bytes) => bytes.to_vec(),
        Value::Text(text) if matches!(style, Some(1 | 2)) => {
            let digits = if style == Some(1) { text.strip_prefix("0x") } else { Some(&**text) };
            digits.and_then(unhex).ok_or_else(|| error!(8114, "Error converting data type varchar to varbinary."))?
        }
        Value::Text(text) if from.is_unicode() => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        Value::Text(text) => from.collation().encode(text),
        Value::Int(number) => {
            let own = from.length as usize;
            let width = if padded { limit } else { limit.min(own) };
            let mut bytes = vec![0; width.saturating_sub(own)];
            bytes.extend(&number.to_be_bytes()[8 - own.min(width)..]);
            bytes
        }
        _ => unsupported!("converting {} to bytes", from.name()),
    };
    bytes.resize(if padded { limit } else { limit.min(bytes.len()) }, 0);
    Ok(bytes.into())
}

fn to_moment(value: &Value, from: Type, to: Type) -> Result<Value> {
    let (local, offset) = match (value, value.float()) {
        (Value::Moment(ticks, offset), _) => (ticks + i64::from(*offset) * MINUTE, *offset),
        (Value::Text(text), _) => temporal::parse(text)
            .ok_or_else(|| error!(241, "Conversion failed when converting date and/or time from character string."))?,
        (_, Some(days)) if matches!(to.kind, Kind::DateTime | Kind::SmallDateTime) => {
            (YEAR_1900 + (days.clamp(-4e6, 4e6) * DAY as f64) as i64, 0)
        }
        _ => return Err(clash(from, to)),
    };
    temporal::fit(local, offset, to)
}

fn to_guid(value: &Value, from: Type, to: Type) -> Result<Value> {
    match value {
        Value::Bytes(bytes) => Ok(Value::Guid(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))),
        Value::Text(text) => match unhex(&text.replace(['-', '{', '}'], "")) {
            Some(bytes) if bytes.len() == 16 && text.len() >= 36 => {
                Ok(Value::Guid(GUID_TEXT_ORDER.map(|at| bytes[at])))
            }
            _ => fail!(8169, "Conversion failed when converting from a character string to uniqueidentifier."),
        },
        _ => Err(clash(from, to)),
    }
}
