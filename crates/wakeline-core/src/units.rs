//! Durations and sizes, as people write and read them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de};

use crate::{Error, Result};

/// Reads `90s`, `72h`, `3 days` or `1w 2d`, in any letter case. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let span = text.trim().to_lowercase().parse::<Span>().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()).ok_or_else(|| {
        Error::usage(format!("{text:?} is not a duration")).with_fix("write it like 30s, 15m, 72h or 3d")
    })
}

/// For `#[serde(deserialize_with)]`, on a `Duration` or an optional one.
pub fn deserialize_duration<'de, D: Deserializer<'de>, T: From<Duration>>(from: D) -> Result<T, D::Error> {
    parse_duration(&String::deserialize(from)?).map(T::from).map_err(de::Error::custom)
}

/// The two largest units: `45s`, `3m 20s`, `14d 2h`.
pub fn format_seconds(seconds: f64) -> String {
    let seconds = seconds.round() as u64;
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm'), (1, 's')];
    match units.windows(2).find(|pair| seconds >= pair[0].0) {
        Some(&[(large, name), (small, next)]) => match seconds % large / small {
            0 => format!("{}{name}", seconds / large),
            rest => format!("{}{name} {rest}{next}", seconds / large),
        },
        _ => format!("{seconds}s"),
    }
}

/// In powers of 1024, with the names that both engines use: `512 B`, `1.5 GB`.
pub fn format_bytes(bytes: u64) -> String {
    match (bytes.max(1).ilog2() / 10).min(4) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}B", bytes as f64 / 1024f64.powi(power as i32), &"kMGT"[power as usize - 1..][..1]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for text in ["3d", "3 days", "72h", " 3 Days ", "4320m", "2d 24h"] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(259_200), "{text}");
        }
        for text in ["", "3", "-1h", "1 month", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_are_short() {
        assert_eq!(
            [0.2, 45.0, 200.0, 3_600.0, 1_216_900.0].map(format_seconds),
            ["0s", "45s", "3m 20s", "1h", "14d 2h"]
        );
        assert_eq!([0, 512, 1024, 3 << 29].map(format_bytes), ["0 B", "512 B", "1.0 kB", "1.5 GB"]);
    }
}
