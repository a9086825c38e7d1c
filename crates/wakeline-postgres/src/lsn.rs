//! Places in the write-ahead log.

use std::fmt;

use serde::{Deserialize, Serialize};
use wakeline_core::{Error, Feed, Position};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Position", try_from = "Position")]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn bytes_after(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// A tracking version is the commit LSN as a number.
    pub fn position(self, feed: Feed) -> Position {
        match feed {
            Feed::Capture => Position::Wal(self.0),
            Feed::Track => Position::Version(self.0 as i64),
        }
    }
}

/// A change's place: its transaction's commit LSN, and its command id, which counts from 1 across tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor(pub Lsn, pub i32);

impl Cursor {
    pub fn end_of(lsn: Lsn) -> Self {
        Self(lsn, i32::MAX)
    }

    /// The highest LSN with nothing after this place.
    pub fn completed(self) -> Lsn {
        if self.1 == i32::MAX { self.0 } else { self.0.previous() }
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Position::Wal(self.0).fmt(f)
    }
}

impl From<Lsn> for Position {
    fn from(lsn: Lsn) -> Self {
        Self::Wal(lsn.0)
    }
}

impl TryFrom<Position> for Lsn {
    type Error = Error;

    fn try_from(position: Position) -> Result<Self, Error> {
        match position {
            Position::Wal(lsn) => Ok(Self(lsn)),
            Position::Version(version) => Ok(Self(version.max(0) as u64)),
            Position::Lsn(_) => Err(Error::usage(format!("{position} is a SQL Server position, not a PostgreSQL one"))),
        }
    }
}
