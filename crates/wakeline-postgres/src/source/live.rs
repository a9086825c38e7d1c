//! A source table as it is now, which snapshots and tracked changes read.

use serde::Deserialize;
use wakeline_core::Result;

use crate::{
    connection::Connection,
    instance::{InstanceColumn, key_of},
    sql::{literal, quote},
};

#[derive(Debug, Deserialize)]
pub struct LiveTable {
    /// Quoted, and with `ONLY` unless it is partitioned.
    pub from: String,
    /// Those that the instance has, or will have once capture gets here.
    pub columns: Vec<InstanceColumn>,
    /// Holds the operators of the key's types.
    search_path: String,
    /// An estimate, out-of-line values included.
    pub row_bytes: u64,
    /// Of its largest partition.
    pub pages: u64,
    /// Changes when a rewrite moves rows.
    pub files: String,
}

impl LiveTable {
    /// `None` if it has been dropped.
    pub async fn read(connection: &mut Connection, instance: i32) -> Result<Option<Self>> {
        Ok(connection.rows(sql!("source/live_table"), params![instance]).await?.pop())
    }

    pub fn key(&self) -> Vec<&InstanceColumn> {
        key_of(&self.columns).into_iter().map(|index| &self.columns[index]).collect()
    }

    /// Goes before a query of the table, in its transaction.
    pub fn preamble(&self) -> String {
        format!("SELECT set_config('search_path', {}, true);", literal(&self.search_path))
    }
}

impl InstanceColumn {
    /// Its value in the table called `alias`, in the form that its codec reads.
    pub fn read_from(&self, alias: &str, name: &str) -> String {
        self.codec().expression(&format!("{alias}.{}", quote(name)), &self.stored_type)
    }
}
