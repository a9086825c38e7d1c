//! Log sequence numbers.

use serde::{Deserialize, Serialize};
use wakeline_core::{Error, Position};

/// A `binary(10)` as a number, so that its neighbours are one away.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Position", try_from = "Position")]
pub struct Lsn(pub u128);

impl Lsn {
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(0, |lsn, &byte| lsn << 8 | u128::from(byte)))
    }

    pub fn bytes(self) -> [u8; 10] {
        std::array::from_fn(|index| self.0.to_be_bytes()[6 + index])
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl From<Lsn> for Position {
    fn from(lsn: Lsn) -> Self {
        Self::Lsn(lsn.bytes())
    }
}

impl TryFrom<Position> for Lsn {
    type Error = Error;

    fn try_from(position: Position) -> Result<Self, Error> {
        match position {
            Position::Lsn(bytes) => Ok(Self::from_bytes(&bytes)),
            _ => Err(Error::usage(format!("{position} is not a SQL Server LSN"))
                .with_fix("write it like 0000003d:00000558:0046")),
        }
    }
}

impl std::fmt::Display for Lsn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Position::from(*self).fmt(f)
    }
}
