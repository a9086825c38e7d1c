//! Tables and their columns, described the same way for every engine.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A table's name exactly as the catalog spells it, without quotes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// The shape of a table's rows in a batch. It can differ from one batch to the next, after DDL.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The key, as indexes into `columns`. Empty if the table has none.
    pub key: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    /// The engine's own name for the type, such as `numeric(12,2)`.
    pub source_type: String,
}

/// What a column's values look like. Each variant gives their canonical text, which is what a batch holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ColumnType {
    /// `true` or `false`.
    Bool,
    Int16,
    Int32,
    Int64,
    /// The shortest JSON number that reads back exactly, or `NaN`, `Infinity`, `-Infinity`.
    Float32,
    Float64,
    /// Plain digits with the value's own scale, or `NaN`, `Infinity`, `-Infinity`. Money too.
    Decimal,
    /// `2027-01-02`, or `infinity`, `-infinity`.
    Date,
    /// `07:30:00.25`.
    Time,
    /// `2027-01-02T07:30:00.25`, or `infinity`, `-infinity`.
    Timestamp,
    /// The same, ending in `Z` or an offset.
    TimestampTz,
    Uuid,
    /// Base64.
    Bytes,
    /// The server's text of a JSON document. Events carry it as a string.
    Json,
    /// Text, and the server's text for every other type.
    Text,
    /// A JSON array, nested for more dimensions, with elements as events carry them.
    Array(Box<ColumnType>),
}

/// The two ways to follow a table. Each has its own positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Feed {
    /// CDC: every change, before and after.
    Capture,
    /// Change Tracking: which keys changed, and their rows as they are now.
    Track,
}

impl Feed {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Capture => "capture",
            Self::Track => "track",
        }
    }
}
