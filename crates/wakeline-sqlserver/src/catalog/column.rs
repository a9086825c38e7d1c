//! Columns, and how each SQL Server type is selected, described and compared.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use wakeline_core::{ColumnType, Error, Result, TableName};

use crate::{driver::Param, sql::quote};

#[derive(Debug, Clone, Deserialize)]
pub struct Column {
    pub object_id: i32,
    pub column_id: i32,
    pub name: String,
    /// The system type, for an alias too.
    pub type_name: String,
    pub max_length: i32,
    pub precision: u8,
    pub scale: u8,
    pub collation_name: Option<String>,
    pub is_nullable: bool,
    pub is_computed: bool,
    pub is_column_set: bool,
}

impl Column {
    /// The type as `CREATE TABLE` writes it. A `rowversion` is the `binary(8)` of its change table.
    pub fn declaration(&self) -> String {
        let Self { type_name: name, max_length, precision, scale, .. } = self;
        match name.as_str() {
            "varchar" | "nvarchar" | "varbinary" if *max_length < 0 => format!("{name}(max)"),
            "char" | "varchar" | "binary" | "varbinary" => format!("{name}({max_length})"),
            "nchar" | "nvarchar" => format!("{name}({})", max_length / 2),
            "decimal" | "numeric" => format!("{name}({precision},{scale})"),
            "time" | "datetime2" | "datetimeoffset" => format!("{name}({scale})"),
            "timestamp" => "binary(8)".into(),
            _ => name.clone(),
        }
    }

    pub fn kind(&self) -> ColumnType {
        match self.type_name.as_str() {
            "bit" => ColumnType::Bool,
            "tinyint" | "smallint" => ColumnType::Int16,
            "int" => ColumnType::Int32,
            "bigint" => ColumnType::Int64,
            "real" => ColumnType::Float32,
            "float" => ColumnType::Float64,
            "decimal" | "numeric" | "money" | "smallmoney" => ColumnType::Decimal,
            "date" => ColumnType::Date,
            "time" => ColumnType::Time,
            "datetime" | "smalldatetime" | "datetime2" => ColumnType::Timestamp,
            "datetimeoffset" => ColumnType::TimestampTz,
            "uniqueidentifier" => ColumnType::Uuid,
            "binary" | "varbinary" | "image" | "timestamp" => ColumnType::Bytes,
            "json" => ColumnType::Json,
            _ => ColumnType::Text,
        }
    }

    /// The same for two types if converting between them cannot change a value's text.
    pub fn class(&self) -> String {
        match self.type_name.as_str() {
            "tinyint" | "smallint" | "int" | "bigint" => "integer".into(),
            "decimal" | "numeric" | "money" | "smallmoney" => format!("decimal {}", self.scale),
            "varchar" => format!("varchar {}", self.collation_name.as_deref().unwrap_or_default()),
            "nvarchar" | "varbinary" => self.type_name.clone(),
            _ => self.declaration(),
        }
    }

    /// A type whose old values CDC never records.
    pub fn is_legacy_large(&self) -> bool {
        matches!(self.type_name.as_str(), "text" | "ntext" | "image")
    }

    pub fn is_large(&self) -> bool {
        self.max_length < 0 || self.is_legacy_large()
    }

    /// The expression that reads it. CLR types would arrive as opaque bytes, so the server makes their text.
    pub fn select(&self, alias: &str) -> String {
        let column = format!("{alias}.{}", quote(&self.name));
        match self.type_name.as_str() {
            "hierarchyid" => format!("{column}.ToString()"),
            "geometry" | "geography" => {
                format!("N'SRID=' + CAST({column}.STSrid AS nvarchar(12)) + N';' + {column}.ToString()")
            }
            _ => column,
        }
    }

    /// Turns canonical text back into a value of the column's own type, so that the server compares it
    /// by its own rules and can seek. Returns the expression and the value of parameter `name`.
    pub fn bind(&self, name: &str, text: &str) -> Result<(String, Param)> {
        if self.kind() == ColumnType::Bytes {
            let bytes = BASE64_STANDARD.decode(text);
            let bytes =
                bytes.map_err(|_| Error::usage(format!("a value of column {} must be in base64", self.name)))?;
            return Ok((name.into(), Param::Bytes(bytes)));
        }
        let expression = match (self.type_name.as_str(), &self.collation_name) {
            ("char" | "varchar", Some(collation)) => format!("CAST({name} COLLATE {collation} AS varchar(8000))"),
            ("nchar" | "nvarchar" | "sql_variant", _) => name.into(),
            _ => format!("CAST({name} AS {})", self.declaration()),
        };
        Ok((expression, text.into()))
    }
}

/// Describes rows of `columns` to the relay. A key that is not wholly among them is no key.
pub fn layout(name: &TableName, columns: &[Column], key: Option<&super::Key>) -> Arc<wakeline_core::Table> {
    let place = |id: &i32| columns.iter().position(|column| column.column_id == *id);
    let describe = |column: &Column| wakeline_core::Column {
        name: column.name.clone(),
        kind: column.kind(),
        source_type: column.declaration(),
    };
    Arc::new(wakeline_core::Table {
        name: name.clone(),
        columns: columns.iter().map(describe).collect(),
        key: key.and_then(|key| key.column_ids.iter().map(place).collect()).unwrap_or_default(),
    })
}
