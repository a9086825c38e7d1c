//! The result of one check.

use serde::{Deserialize, Serialize};

/// From best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Ok,
    /// The check could not be made.
    Unknown,
    Warning,
    Critical,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// A stable name, such as `log`. With `subject` it identifies a problem from its start to its end.
    pub check: String,
    /// The replica, consumer or table that it is about, if not the whole database.
    pub subject: Option<String>,
    pub severity: Severity,
    pub what: String,
    /// A command, SQL or a grant.
    pub fix: Option<String>,
}

impl Finding {
    pub fn new(severity: Severity, check: &str, what: impl Into<String>) -> Self {
        Self { check: check.to_owned(), subject: None, severity, what: what.into(), fix: None }
    }

    pub fn ok(check: &str, what: impl Into<String>) -> Self {
        Self::new(Severity::Ok, check, what)
    }

    pub fn unknown(check: &str, what: impl Into<String>) -> Self {
        Self::new(Severity::Unknown, check, what)
    }

    pub fn warning(check: &str, what: impl Into<String>) -> Self {
        Self::new(Severity::Warning, check, what)
    }

    pub fn critical(check: &str, what: impl Into<String>) -> Self {
        Self::new(Severity::Critical, check, what)
    }

    pub fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()).filter(|fix| !fix.is_empty()), ..self }
    }
}
