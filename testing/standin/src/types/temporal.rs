//! Dates and times, as ticks of 100 ns since 0001-01-01.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

use super::{Kind, Type, Value};
use crate::error::Result;

pub const SECOND: i64 = 10_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const YEAR_1900: i64 = 693_595 * DAY;
pub const YEAR_1970: i64 = 719_162 * DAY;
const YEAR_1753: i64 = 639_905 * DAY;
pub const YEAR_10000: i64 = 3_652_059 * DAY;
const ORIGIN: DateTime = DateTime::constant(1, 1, 1, 0, 0, 0, 0);

pub fn civil(ticks: i64) -> DateTime {
    ORIGIN.saturating_add(SignedDuration::new(ticks / SECOND, (ticks % SECOND * 100) as i32))
}

pub fn ticks(moment: DateTime) -> i64 {
    (moment.duration_since(ORIGIN).as_nanos() / 100) as i64
}

/// The 300ths of a second that `datetime` counts in.
pub fn three_hundredths(ticks_of_day: i64) -> i64 {
    (ticks_of_day * 3 + 50_000) / 100_000
}

pub fn from_three_hundredths(count: i64) -> i64 {
    (count * 100_000 + 1) / 3
}

/// A local time as a `datetime` value.
pub fn datetime(local: i64) -> Value {
    Value::Moment(local - local % DAY + from_three_hundredths(three_hundredths(local % DAY)), 0)
}

/// Rounds a local time to what the type can hold.
pub fn fit(local: i64, offset: i16, ty: Type) -> Result<Value> {
    let round = |unit: i64| (local + unit / 2) / unit * unit;
    let unit = 10i64.pow(7 - u32::from(ty.scale));
    let (fitted, range) = match ty.kind {
        Kind::Date => (local - local % DAY, 0..YEAR_10000),
        Kind::Time => (YEAR_1900 + round(unit) % DAY, 0..YEAR_10000),
        Kind::SmallDateTime => (round(MINUTE), YEAR_1900..YEAR_1900 + 65_536 * DAY),
        Kind::DateTime => (datetime(local).ticks().unwrap_or(local), YEAR_1753..YEAR_10000),
        _ if local < YEAR_10000 => (round(unit).min(YEAR_10000 - unit), 0..YEAR_10000),
        _ => (local, 0..YEAR_10000),
    };
    let offset = if ty.kind == Kind::DateTimeOffset { offset } else { 0 };
    let utc = fitted - i64::from(offset) * MINUTE;
    let valid = local >= 0 && range.contains(&fitted) && range.contains(&utc);
    ensure!(valid, 242, "The conversion to a {} data type resulted in an out-of-range value.", ty.name());
    Ok(Value::Moment(utc, offset))
}

pub fn parse_offset(text: &str) -> Option<i16> {
    let (hours, minutes) = text.get(1..)?.split_once(':')?;
    let size = i16::from(hours.parse::<u8>().ok()?) * 60 + i16::from(minutes.parse::<u8>().ok()?);
    (size <= 14 * 60).then_some(if text.starts_with('-') { -size } else { size })
}

/// Reads ISO 8601 and `yyyymmdd` forms as a local time and an offset.
pub fn parse(text: &str) -> Option<(i64, i16)> {
    let text = text.trim();
    let (day, time) = match text.split_once(['T', ' ']) {
        Some((day, time)) if !day.contains(':') => (day, time.trim()),
        _ if text.contains(':') || text.is_empty() => ("19000101", text),
        _ => (text, ""),
    };
    let digits = day.replace(['-', '/'], "");
    let (year, month, day) = (digits.get(..4)?, digits.get(4..6)?, digits.get(6..)?);
    let day = Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()?;
    let (time, offset) = match time.find(['+', '-']) {
        Some(at) => (time[..at].trim(), parse_offset(&time[at..])?),
        None => (time.trim_end_matches('Z'), 0),
    };
    let (clock, fraction) = time.split_once('.').unwrap_or((time, ""));
    let mut local = ticks(day.into()) + (format!("{fraction:0<8}").get(..8)?.parse::<i64>().ok()? + 5) / 10;
    for (part, (unit, limit)) in clock.split_terminator(':').zip([(HOUR, 24), (MINUTE, 60), (SECOND, 60)]) {
        local += part.parse::<i64>().ok().filter(|number| *number < limit)? * unit;
    }
    Some((local, offset))
}

/// Writes a value in one of `CONVERT`'s styles.
pub fn format(utc: i64, offset: i16, ty: Type, style: Option<i64>) -> Result<String> {
    let old = matches!(ty.kind, Kind::DateTime | Kind::SmallDateTime);
    let offset = if style == Some(127) { 0 } else { offset };
    let local = utc + i64::from(offset) * MINUTE;
    let moment = civil(local);
    let fraction = match usize::from(ty.scale) {
        _ if old => format!(".{:03}", (local % SECOND + 5_000) / 10_000),
        0 => String::new(),
        scale => format!(".{:07}", local % SECOND)[..=scale].to_owned(),
    };
    let (separator, fraction) = match style.unwrap_or(if old { 0 } else { 121 }) {
        0 | 100 => return Ok(moment.strftime("%b %e %Y %l:%M%p").to_string()),
        23 => return Ok(moment.strftime("%Y-%m-%d").to_string()),
        112 => return Ok(moment.strftime("%Y%m%d").to_string()),
        8 | 108 => return Ok(moment.strftime("%H:%M:%S").to_string()),
        20 | 120 => (" ", ""),
        21 | 121 => (" ", fraction.as_str()),
        126 | 127 => ("T", if local % SECOND == 0 { "" } else { fraction.as_str() }),
        other => unsupported!("date style {other}"),
    };
    let (day, clock) = (moment.strftime("%Y-%m-%d"), moment.strftime("%H:%M:%S"));
    Ok(match ty.kind {
        Kind::Date => day.to_string(),
        Kind::Time => format!("{clock}{fraction}"),
        Kind::DateTimeOffset if style == Some(127) => format!("{day}T{clock}{fraction}Z"),
        Kind::DateTimeOffset => {
            let (gap, sign) = (separator.trim_matches('T'), if offset < 0 { '-' } else { '+' });
            format!("{day}{separator}{clock}{fraction}{gap}{sign}{:02}:{:02}", offset.abs() / 60, offset.abs() % 60)
        }
        _ => format!("{day}{separator}{clock}{fraction}"),
    })
}
