//! Errors and messages, numbered as SQL Server numbers them.

use std::fmt;

/// The number of every refusal that comes from the stand-in's own limits. SQL Server has no such error.
pub const UNSUPPORTED: i32 = 49999;

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub struct SqlError {
    pub number: i32,
    pub severity: u8,
    pub state: u8,
    pub message: String,
    pub(crate) reach: Reach,
}

/// How much an uncaught error ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    /// Nothing, not even under `XACT_ABORT`: `RAISERROR`.
    Report,
    Statement,
    /// The procedure or dynamic batch, whose own `TRY` cannot catch it: a compilation error.
    Scope,
    /// The batch: `THROW`.
    Batch,
    /// The batch and its transaction.
    Transaction,
    /// The request, past any `TRY`: the client cancelled or left.
    Request,
}

impl SqlError {
    pub(crate) fn new(number: i32, message: impl Into<String>) -> Self {
        let reach = match number {
            102..=209 | 213 | 264 | 313 | 4104 | 4121 | 4145 | 8120 | 8155 | 22105 | 40515 => Reach::Scope,
            241 | 245 | 1205 | 3952 | 3960 | 8114 | 8169 | 9002 => Reach::Transaction,
            // `sp_rename` raises these itself.
            15248 | 15335 => Reach::Report,
            _ => Reach::Statement,
        };
        let severity = match number {
            102..=199 => 15,
            229 | 230 | 262 | 916 | 2601 | 2627 | 18456 => 14,
            1205 => 13,
            4060 => 11,
            9002 => 17,
            _ => 16,
        };
        Self { number, severity, state: if number == 313 { 3 } else { 1 }, message: message.into(), reach }
    }

    pub(crate) fn info(number: i32, message: impl Into<String>) -> Self {
        Self { severity: 10, reach: Reach::Report, ..Self::new(number, message) }
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        Self { reach: Reach::Request, ..Self::new(UNSUPPORTED, format!("The stand-in does not support {what}.")) }
    }

    pub(crate) fn cancelled() -> Self {
        Self { reach: Reach::Request, ..Self::new(0, "The request was cancelled.") }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Msg {}: {}", self.number, self.message)
    }
}

impl std::error::Error for SqlError {}

/// Makes a numbered error.
macro_rules! error {
    ($number:expr, $($text:tt)+) => { $crate::error::SqlError::new($number, format!($($text)+)) };
}

/// Returns a numbered error.
macro_rules! fail {
    ($number:expr, $($text:tt)+) => { return Err(error!($number, $($text)+)) };
}

/// Returns a numbered error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $number:expr, $($text:tt)+) => { if !$condition { fail!($number, $($text)+) } };
}

/// Refuses something that the stand-in does not model.
macro_rules! unsupported {
    ($($text:tt)+) => { return Err($crate::error::SqlError::unsupported(format_args!($($text)+))) };
}

/// Makes a row from anything that converts to values.
macro_rules! row {
    ($($value:expr),* $(,)?) => { $crate::types::Row::from([$($crate::types::Value::from($value)),*]) };
}
