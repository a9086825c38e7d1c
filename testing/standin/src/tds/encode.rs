//! Types and values to bytes. Every column travels in its nullable form.

use super::packet::Put;
use crate::types::temporal::{self, DAY, MINUTE, YEAR_1900};
use crate::types::{Family, Kind, MAX, Type, Value};

/// Large values are sent in pieces of this size, so that clients meet more than one.
const PIECE: usize = 8000;

fn token(ty: Type) -> u8 {
    match ty.kind {
        Kind::Untyped | Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::BigInt => 0x26,
        Kind::Real | Kind::Float => 0x6D,
        Kind::SmallMoney | Kind::Money => 0x6E,
        Kind::SmallDateTime | Kind::DateTime => 0x6F,
        Kind::RowVersion => 0xAD,
        _ => ty.system_type_id() as u8,
    }
}

pub fn type_info(out: &mut Vec<u8>, ty: Type) {
    out.push(token(ty));
    match ty.kind {
        Kind::Date => {}
        Kind::Time | Kind::DateTime2 | Kind::DateTimeOffset => out.push(ty.scale),
        Kind::Decimal | Kind::Numeric => out.extend([17, ty.precision, ty.scale]),
        Kind::Text | Kind::Image => out.number(i32::MAX, 4),
        Kind::NText => out.number(i32::MAX - 1, 4),
        Kind::Variant => out.number(8009, 4),
        Kind::Xml => out.push(0),
        Kind::HierarchyId | Kind::Geometry | Kind::Geography => {
            out.number(ty.length, 2);
            for part in ["master", "sys", ty.name()] {
                out.text(part, 1);
            }
            let class = [(Kind::HierarchyId, "HierarchyId"), (Kind::Geometry, "Geometry")];
            let class = class.iter().find(|class| class.0 == ty.kind).map_or("Geography", |class| class.1);
            out.text(&format!("Microsoft.SqlServer.Types.Sql{class}, Microsoft.SqlServer.Types, Version=11.0.0.0"), 2);
        }
        _ if matches!(ty.family(), Family::Text | Family::Bytes) => out.number(ty.max_length(), 2),
        _ => out.push(ty.length as u8),
    }
    if ty.family() == Family::Text {
        out.extend(ty.collation().wire());
    }
}

/// A value with its length. `text_size` cuts large values, as `SET TEXTSIZE` does.
pub fn value(out: &mut Vec<u8>, ty: Type, value: &Value, text_size: Option<usize>) {
    if ty.length == MAX || ty.is_clr() {
        return large(out, ty, value, text_size);
    }
    match (ty.family(), value) {
        (Family::Text | Family::Bytes, Value::Null) => out.number(-1, 2),
        (Family::Text | Family::Bytes, _) => out.sized(2, |out| content(out, ty, value)),
        _ => out.sized(if ty.kind == Kind::Variant { 4 } else { 1 }, |out| content(out, ty, value)),
    }
}

fn large(out: &mut Vec<u8>, ty: Type, value: &Value, text_size: Option<usize>) {
    if value.is_null() {
        return if ty.is_legacy_lob() { out.push(0) } else { out.number(-1, 8) };
    }
    let mut bytes = Vec::new();
    content(&mut bytes, ty, value);
    if let Some(size) = text_size.filter(|_| ty.is_max() || ty.is_legacy_lob()) {
        bytes.truncate(if ty.is_unicode() { size & !1 } else { size });
    }
    if ty.is_legacy_lob() {
        out.push(16);
        out.extend([0x64; 24]);
        return out.sized(4, |out| out.extend(bytes));
    }
    // The server streams XML without knowing its length.
    out.number(if ty.kind == Kind::Xml { -2 } else { bytes.len() as i64 }, 8);
    for piece in bytes.chunks(PIECE) {
        out.sized(4, |out| out.extend_from_slice(piece));
    }
    out.number(0, 4);
}

fn content(out: &mut Vec<u8>, ty: Type, value: &Value) {
    match value {
        Value::Null => {}
        Value::Int(number) => out.number(*number, ty.length as usize),
        Value::Float(number) if ty.kind == Kind::Real => out.extend((*number as f32).to_le_bytes()),
        Value::Float(number) => out.extend(number.to_le_bytes()),
        Value::Decimal(..) => {
            let (units, _) = value.exact().unwrap_or_default();
            if ty.is_decimal() {
                out.push(u8::from(units >= 0));
                return out.number(units.abs(), ty.max_length() as usize - 1);
            }
            if ty.kind == Kind::Money {
                out.number(units >> 32, 4);
            }
            out.number(units, 4);
        }
        Value::Text(text) if ty.is_unicode() => out.utf16(text),
        Value::Text(text) if text.is_ascii() => out.extend_from_slice(text.as_bytes()),
        Value::Text(text) => out.extend(ty.collation().encode(text)),
        Value::Bytes(bytes) => out.extend_from_slice(bytes),
        Value::Guid(bytes) => out.extend_from_slice(bytes),
        Value::Moment(ticks, offset) => moment(out, ty, *ticks, *offset),
        Value::Variant(inner) => {
            let ty = if inner.0.kind == Kind::RowVersion { Type::sized(Kind::Binary, 8) } else { inner.0 };
            out.push(if ty.kind == Kind::Bit { 0x32 } else { ty.system_type_id() as u8 });
            out.sized(1, |out| match ty.kind {
                Kind::Time | Kind::DateTime2 | Kind::DateTimeOffset => out.push(ty.scale),
                Kind::Decimal | Kind::Numeric => out.extend([ty.precision, ty.scale]),
                kind if kind <= Kind::NVarChar => {
                    out.extend(ty.collation().wire().into_iter().filter(|_| ty.family() == Family::Text));
                    out.number(ty.max_length(), 2);
                }
                _ => {}
            });
            content(out, ty, &inner.1);
        }
    }
}

fn moment(out: &mut Vec<u8>, ty: Type, ticks: i64, offset: i16) {
    let (day, time) = (ticks / DAY, ticks % DAY);
    if matches!(ty.kind, Kind::DateTime | Kind::SmallDateTime) {
        let half = ty.length as usize / 2;
        out.number(day - YEAR_1900 / DAY, half);
        return out.number(if half == 2 { time / MINUTE } else { temporal::three_hundredths(time) }, half);
    }
    if ty.kind != Kind::Date {
        out.number(time / 10i64.pow(7 - u32::from(ty.scale)), Type { kind: Kind::Time, ..ty }.max_length() as usize);
    }
    if ty.kind != Kind::Time {
        out.number(day, 3);
    }
    if ty.kind == Kind::DateTimeOffset {
        out.number(offset, 2);
    }
}
