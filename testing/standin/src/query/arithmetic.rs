//! Operators on numbers, text and bytes, with SQL Server's result types.

use super::Typed;
use crate::error::Result;
use crate::types::temporal::{self, YEAR_1900};
use crate::types::{Family, Kind, MAX, Type, Value, convert, rescale};

pub fn arithmetic<'a>(operator: char, left: Typed<'a>, right: Typed<'a>) -> Result<Typed<'a>> {
    let common = left.ty.common(right.ty);
    let own_or_common = |side: Typed<'a>| {
        let stays = side.ty.family() == common.family() && common.family() != Family::Moment;
        if stays { side } else { side.to(common) }
    };
    let (left, right) = (own_or_common(left), own_or_common(right));
    let (a, b, bitwise) = (left.ty, right.ty, matches!(operator, '&' | '|' | '^'));
    let ty = match common.kind {
        Kind::Untyped => Type::INT,
        Kind::Bit if bitwise => common,
        kind if kind <= Kind::NVarChar && operator == '+' => {
            let limit = if common.is_unicode() { 4000 } else { 8000 };
            let kind = match common.family() {
                Family::Bytes => Kind::VarBinary,
                _ if common.is_unicode() => Kind::NVarChar,
                _ => Kind::VarChar,
            };
            Type { kind, length: if common.length == MAX { MAX } else { limit.min(a.length + b.length) }, ..common }
        }
        Kind::Decimal | Kind::Numeric if !bitwise => decimal_result(operator, a, b),
        Kind::DateTime | Kind::SmallDateTime if matches!(operator, '+' | '-') => common,
        kind if kind != Kind::Bit && common.family() == Family::Number && (common.is_integer() || !bitwise) => common,
        _ => fail!(8117, "Operand data type {} is invalid for the '{operator}' operator.", common.name()),
    };
    Ok(Typed::new(ty, move || {
        let value = match (left.get()?, right.get()?) {
            (Value::Null, _) | (_, Value::Null) => Value::Null,
            (Value::Text(a), Value::Text(b)) => format!("{a}{b}").into(),
            (Value::Bytes(a), Value::Bytes(b)) => [a, b].concat().into(),
            (Value::Moment(a, _), Value::Moment(b, _)) => {
                temporal::fit(a + (b - YEAR_1900) * if operator == '+' { 1 } else { -1 }, 0, ty)?
            }
            (a, b) => {
                ensure!(
                    !matches!(operator, '/' | '%') || b.float() != Some(0.0),
                    8134,
                    "Divide by zero error encountered."
                );
                let number = match a.exact().zip(b.exact()) {
                    Some((a, b)) => exact(operator, a, b, ty.scale),
                    None => a.float().zip(b.float()).and_then(|(a, b)| approximate(operator, a, b)),
                };
                number.ok_or_else(|| {
                    error!(8115, "Arithmetic overflow error converting expression to data type {}.", ty.name())
                })?
            }
        };
        convert(value, ty, ty, None)
    }))
}

fn decimal_result(operator: char, a: Type, b: Type) -> Type {
    let (whole_a, whole_b) = (a.precision - a.scale, b.precision - b.scale);
    let (whole, scale) = match operator {
        '*' => (whole_a + whole_b + 1, a.scale + b.scale),
        '/' => (whole_a + b.scale, (a.scale + b.precision + 1).max(6)),
        '%' => (whole_a.min(whole_b), a.scale.max(b.scale)),
        _ => (whole_a.max(whole_b) + 1, a.scale.max(b.scale)),
    };
    let scale = match operator {
        '*' | '/' => scale.min(38u8.saturating_sub(whole).max(6)),
        _ => scale.min(38 - whole_a.max(whole_b)),
    };
    Type::decimal((whole + scale).min(38), scale)
}

fn exact(operator: char, a: (i128, u8), b: (i128, u8), scale: u8) -> Option<Value> {
    let wide = a.1.max(b.1);
    let aligned = || rescale(a.0, a.1, wide).zip(rescale(b.0, b.1, wide));
    let (units, own) = match operator {
        '*' => (a.0.checked_mul(b.0)?, a.1 + b.1),
        '/' => (rescale(a.0, a.1, scale + b.1)? / b.0, scale),
        '+' => (aligned().and_then(|(a, b)| a.checked_add(b))?, wide),
        '-' => (aligned().and_then(|(a, b)| a.checked_sub(b))?, wide),
        '%' => (aligned().map(|(a, b)| a % b)?, wide),
        '&' => (a.0 & b.0, 0),
        '|' => (a.0 | b.0, 0),
        _ => (a.0 ^ b.0, 0),
    };
    Some(Value::decimal(units, own))
}

fn approximate(operator: char, a: f64, b: f64) -> Option<Value> {
    let number = match operator {
        '+' => a + b,
        '-' => a - b,
        '*' => a * b,
        '/' => a / b,
        _ => a % b,
    };
    number.is_finite().then_some(Value::Float(number))
}
