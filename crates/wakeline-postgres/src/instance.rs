//! A captured or tracked table, as schema `wakeline` describes it.

use std::collections::HashMap;

use serde::Deserialize;
use wakeline_core::{Feed, Result};

use crate::{
    connection::Connection,
    lsn::{Cursor, Lsn},
    sql::quote,
    values::Codec,
};

/// The columns that come before the data, in every change row that Wakeline writes or reads.
pub const META_COLUMNS: &str = "__$start_lsn, __$command_id, __$operation, __$seqval, __$update_mask";

pub const DELETE: i32 = 1;
pub const INSERT: i32 = 2;
pub const BEFORE_UPDATE: i32 = 3;
pub const AFTER_UPDATE: i32 = 4;

#[derive(Debug, Deserialize)]
pub struct Instance {
    pub id: i32,
    pub feed: Feed,
    pub version: i32,
    /// Quoted and qualified.
    pub change_table: String,
    pub is_live: bool,
    pub all_columns: bool,
    pub has_masks: bool,
    pub columns: Vec<InstanceColumn>,
    /// The tables that feed it, and whether each is known to have had rows.
    pub leaves: HashMap<u32, bool>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct InstanceColumn {
    pub name: String,
    /// Its name in the change table. Tracking stores only keys.
    pub stored_as: Option<String>,
    /// Its place in masks: the ordinal for capture, the column number for tracking.
    pub bit: usize,
    pub type_id: u32,
    pub source_type: String,
    pub stored_type: String,
    /// The OID of the stored type's element, if that is an array.
    pub element: Option<u32>,
    pub has_binary_form: bool,
    pub key_ordinal: Option<usize>,
    /// It has values from `first` up to, but not at, `end`.
    pub first: Cursor,
    pub end: Option<Cursor>,
}

impl Instance {
    /// Loads those of `ids` that exist, or all.
    pub async fn load(connection: &mut Connection, ids: Option<&[i32]>) -> Result<Vec<Self>> {
        Ok(connection.rows(sql!("instances"), params![ids]).await?)
    }

    /// The data columns of the change table.
    pub fn stored(&self) -> impl Iterator<Item = &InstanceColumn> {
        self.columns.iter().filter(|column| column.stored_as.is_some())
    }

    pub fn live(&self) -> impl Iterator<Item = &InstanceColumn> {
        self.columns.iter().filter(|column| column.end.is_none())
    }

    pub fn has_binary_form(&self) -> bool {
        self.stored().all(|column| column.has_binary_form || column.end.is_some())
    }
}

impl InstanceColumn {
    pub fn codec(&self) -> Codec {
        Codec::of(&self.stored_type)
    }

    pub fn quoted_in_change_table(&self) -> String {
        quote(self.stored_as.as_deref().unwrap_or(&self.name))
    }
}

/// The key's columns, as indexes into `columns`.
pub fn key_of<'a>(columns: impl IntoIterator<Item = &'a InstanceColumn>) -> Vec<usize> {
    let mut key: Vec<_> =
        columns.into_iter().zip(0..).filter_map(|(column, index)| Some((column.key_ordinal?, index))).collect();
    key.sort_unstable();
    key.into_iter().map(|(_, index)| index).collect()
}

/// A captured transaction: one row of `wakeline.transactions`.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Transaction {
    pub commit_lsn: Lsn,
    /// Microseconds since 1970.
    pub commit_time: i64,
    pub xid: u32,
    pub bytes: usize,
    pub widest: usize,
    pub commands: i32,
    pub instances: Vec<i32>,
    pub context: Option<String>,
}
