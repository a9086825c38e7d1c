//! Writers of the canonical text that [`ColumnType`] defines, and of its JSON form.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::ColumnType;

#[inline]
pub fn write_int(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub fn write_bool(out: &mut Vec<u8>, value: bool) {
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

pub fn write_float<F: zmij::Float + Into<f64> + Copy>(out: &mut Vec<u8>, value: F) {
    match value.into() {
        f64::INFINITY => out.extend_from_slice(b"Infinity"),
        f64::NEG_INFINITY => out.extend_from_slice(b"-Infinity"),
        _ => out.extend_from_slice(zmij::Buffer::new().format(value).as_bytes()),
    }
}

pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("room was made for the encoding");
}

/// The last `N` decimal digits of `value`.
#[inline]
pub fn digits<const N: usize>(mut value: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    digits
}

/// Writes the date that lies `days` after 1970-01-01. As in ISO 8601, 1 BC is year 0, and a year
/// outside 0 to 9999 has a sign. PostgreSQL's dates reach further than any calendar library's.
pub fn write_date(out: &mut Vec<u8>, days: i64) {
    // Count in 400-year eras that start on 1 March, so that the leap day ends the year.
    let days = days + 719_468;
    let (era, day_of_era) = (days.div_euclid(146_097), days.rem_euclid(146_097) as u32);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    let month = (months_since_march + 2) % 12 + 1;
    let year = era * 400 + i64::from(year_of_era) + i64::from(month <= 2);
    match year {
        0..=9999 => out.extend_from_slice(&digits::<4>(year as u32)),
        _ => out.extend_from_slice(format!("{year:+07}").as_bytes()),
    }
    let ([m1, m2], [d1, d2]) = (digits(month), digits(day));
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

/// Writes the time of day, with no trailing zeros in the fraction.
pub fn write_time(out: &mut Vec<u8>, nanoseconds: u64) {
    let (seconds, fraction) = ((nanoseconds / 1_000_000_000) as u32, (nanoseconds % 1_000_000_000) as u32);
    let ([h1, h2], [m1, m2], [s1, s2]) = (digits(seconds / 3600), digits(seconds / 60 % 60), digits(seconds % 60));
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    let fraction = digits::<9>(fraction);
    if let Some(last) = fraction.iter().rposition(|&digit| digit != b'0') {
        out.push(b'.');
        out.extend_from_slice(&fraction[..=last]);
    }
}

pub fn write_timestamp(out: &mut Vec<u8>, days: i64, nanoseconds: u64) {
    write_date(out, days);
    out.push(b'T');
    write_time(out, nanoseconds);
}

/// Writes a UUID in lower case, from its bytes in the order in which they are printed.
pub fn write_uuid(out: &mut Vec<u8>, bytes: &[u8; 16]) {
    let mut text = [b'-'; 36];
    for (byte, at) in bytes.iter().zip([0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34]) {
        text[at] = HEX[usize::from(byte >> 4)];
        text[at + 1] = HEX[usize::from(byte & 15)];
    }
    out.extend_from_slice(&text);
}

const HEX: &[u8; 16] = b"0123456789abcdef";

/// Writes a value's canonical text as events carry it.
#[inline]
pub fn write_json(out: &mut Vec<u8>, kind: &ColumnType, text: &[u8]) {
    use ColumnType::*;
    match kind {
        Bool | Int16 | Int32 | Int64 | Array(_) => out.extend_from_slice(text),
        Float32 | Float64 if text.last().is_some_and(u8::is_ascii_digit) => out.extend_from_slice(text),
        Json | Text => write_json_string(out, text),
        _ => {
            out.push(b'"');
            out.extend_from_slice(text);
            out.push(b'"');
        }
    }
}

/// Writes UTF-8 text as a JSON string.
pub fn write_json_string(out: &mut Vec<u8>, text: &[u8]) {
    let is_special = |byte: u8| byte < 0x20 || byte == b'"' || byte == b'\\';
    out.push(b'"');
    // This fold has no early exit, which lets the compiler vectorise it.
    if text.iter().fold(false, |found, &byte| found | is_special(byte)) {
        for run in text.split_inclusive(|&byte| is_special(byte)) {
            let Some((&last, plain)) = run.split_last() else { continue };
            out.extend_from_slice(plain);
            match last {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', last]),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                ..0x20 => {
                    out.extend_from_slice(&[b'\\', b'u', b'0', b'0', b'0' + (last >> 4), HEX[usize::from(last & 15)]])
                }
                _ => out.push(last),
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn dates_agree_with_a_calendar_library() {
        for days in (-4_000_000..2_900_000).step_by(997) {
            let expected = jiff::civil::date(1970, 1, 1) + jiff::Span::new().days(days);
            assert_eq!(text(|out| write_date(out, days)), expected.to_string());
        }
        assert_eq!(text(|out| write_date(out, 2_932_897)), "+010000-01-01");
    }

    #[test]
    fn times_drop_trailing_zeros() {
        assert_eq!(text(|out| write_timestamp(out, 0, 3_723_250_000_000)), "1970-01-01T01:02:03.25");
        assert_eq!(text(|out| write_time(out, 86_400_000_000_000)), "24:00:00");
    }

    #[test]
    fn floats_that_json_lacks_become_strings() {
        let json = |value: f32| {
            text(|out| write_json(out, &ColumnType::Float32, text(|out| write_float(out, value)).as_bytes()))
        };
        assert_eq!([0.1, f32::NAN, f32::NEG_INFINITY].map(json), ["0.1", "\"NaN\"", "\"-Infinity\""]);
    }

    #[test]
    fn strings_read_back_as_json() {
        let all: String = (0..=0x17f).filter_map(char::from_u32).collect();
        for string in ["", "plain", "\"", &all] {
            let json = text(|out| write_json_string(out, string.as_bytes()));
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), string);
        }
    }
}
