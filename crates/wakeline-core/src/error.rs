//! One error type, whose kind says what the caller should do next.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Position, TableName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq)]
pub enum ErrorKind {
    /// Bad usage or configuration: nothing was changed, and trying again cannot help.
    Usage,
    /// A lost connection, a failover, a lock timeout: try again after a pause.
    Transient,
    /// Changes are missing between a reader's bookmark and what the source still has.
    Gap(Box<Gap>),
    /// Anything else: it needs a person.
    Failed,
}

/// A stretch of history that cannot be delivered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub cause: String,
    /// The tables that lost changes. Empty means all of them, and that the bookmark is of no further use.
    pub tables: Vec<TableName>,
    /// The last position before the loss, if known.
    pub after: Option<Position>,
    /// Where history is whole again, if known.
    pub until: Option<Position>,
}

/// Its texts reach logs and terminals, so they never hold a secret.
#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// What a person can do about it.
    pub fix: Option<String>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), fix: None }
    }

    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn transient(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Puts `subject` in front of the message.
    pub fn context(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Transient
    }

    pub fn gap(&self) -> Option<&Gap> {
        match &self.kind {
            ErrorKind::Gap(gap) => Some(gap),
            _ => None,
        }
    }
}

impl From<Gap> for Error {
    fn from(gap: Gap) -> Self {
        let tables: Vec<_> = gap.tables.iter().map(TableName::to_string).collect();
        let subject = if tables.is_empty() { "history".to_owned() } else { tables.join(", ") };
        let message = format!("gap in {subject}: {}", gap.cause);
        Self::new(ErrorKind::Gap(Box::new(gap)), message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n  fix: {fix}"))
    }
}

impl std::error::Error for Error {}
