//! Places in a database's history.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// The place of a commit. Positions compare only within one feed of one database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Position {
    /// A PostgreSQL LSN: `0/1BAF048`.
    Wal(u64),
    /// A SQL Server LSN: `0000003d:00000558:0046`.
    Lsn([u8; 10]),
    /// A Change Tracking version: `42`.
    Version(i64),
}

/// Where a reader has got to, in a form that it can resume from after any length of time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Every change committed at or before this position lies behind the bookmark.
    pub position: Position,
    /// The engine's own: which history and instances this came from, and any place inside the next transaction.
    pub detail: serde_json::Value,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wal(lsn) => write!(f, "{:X}/{:X}", lsn >> 32, lsn & 0xFFFF_FFFF),
            Self::Lsn(bytes) => {
                let lsn = bytes.iter().fold(0u128, |lsn, &byte| lsn << 8 | u128::from(byte));
                write!(f, "{:08x}:{:08x}:{:04x}", lsn >> 48, lsn >> 16 & 0xFFFF_FFFF, lsn & 0xFFFF)
            }
            Self::Version(version) => write!(f, "{version}"),
        }
    }
}

impl FromStr for Position {
    type Err = Error;

    /// Reads what `Display` writes, and a SQL Server LSN as SSMS shows it (`0x0000003D000005580046`).
    fn from_str(text: &str) -> Result<Self, Error> {
        let wal = || {
            let (high, low) = text.split_once('/')?;
            let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
            Some(Self::Wal(half(high)? << 32 | half(low)?))
        };
        let lsn = || {
            let grouped = text.split(':').map(str::len).eq([8, 8, 4]).then(|| text.replace(':', ""));
            let digits = grouped.as_deref().or(text.strip_prefix("0x")).filter(|digits| digits.len() == 20)?;
            Some(Self::Lsn(u128::from_str_radix(digits, 16).ok()?.to_be_bytes()[6..].try_into().ok()?))
        };
        wal().or_else(lsn).or_else(|| text.parse().ok().map(Self::Version)).ok_or_else(|| {
            Error::usage(format!("{text:?} is not a position"))
                .with_fix("write it like 0/1BAF048, 0000003d:00000558:0046 or 42")
        })
    }
}

impl From<Position> for String {
    fn from(position: Position) -> Self {
        position.to_string()
    }
}

impl TryFrom<String> for Position {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_positions_survive_printing() {
        let examples = ["0/1BAF048", "FFFFFFFF/0", "0000003d:00000558:0046", "0x0000003D000005580046", "42"];
        wakeline_fuzz::text("positions", &examples, |text| {
            text.parse::<Position>().inspect(|position| assert_eq!(position.to_string().parse(), Ok(*position))).is_ok()
        });
    }

    #[test]
    fn positions_read_back_what_they_print() {
        for text in ["0/1BAF048", "FFFFFFFF/0", "0000003d:00000558:0046", "42"] {
            assert_eq!(text.parse::<Position>().unwrap().to_string(), text);
        }
        assert_eq!("0x0000003D000005580046".parse::<Position>().unwrap().to_string(), "0000003d:00000558:0046");
        for text in ["", "1/", "2027/01/02", "12:30:00", "0x12"] {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }
}
