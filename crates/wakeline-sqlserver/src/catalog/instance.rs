//! Capture instances: which of a table's two to read, and how the table has drifted from it.

use std::collections::HashMap;

use jiff::{SignedDuration, civil::DateTime};
use serde::Deserialize;
use wakeline_core::Result;

use super::{Column, Key, Table, by_object, id_list};
use crate::{
    driver::Connection,
    lsn::Lsn,
    sql::{fill, quote},
};

#[derive(Debug, Deserialize)]
pub struct Instance {
    /// The change table. With `create_date` it identifies the instance, which the name does not.
    pub object_id: i32,
    pub create_date: DateTime,
    pub source_object_id: i32,
    pub name: String,
    /// Every change from here on is kept. It can be NULL until capture reaches a new instance.
    pub start_lsn: Option<Lsn>,
    pub start_time: Option<DateTime>,
    pub supports_net_changes: bool,
    pub role_name: Option<String>,
    pub index_name: Option<String>,
    pub filegroup_name: Option<String>,
    pub partition_switch: bool,
    /// `None` for an instance that is someone else's.
    #[serde(skip)]
    pub record: Option<Record>,
    /// Without computed columns, which hold only NULL. This and what follows is filled by `describe`.
    #[serde(skip)]
    pub columns: Vec<Captured>,
    #[serde(skip)]
    pub has_command_id: bool,
    #[serde(skip)]
    pub ddl: Vec<Ddl>,
}

/// A row of `wakeline.instances`.
#[derive(Debug, Clone, Deserialize)]
pub struct Record {
    object_id: i32,
    create_date: DateTime,
    pub is_own: bool,
    pub last_column_id: Option<i32>,
    start_lsn: Option<Lsn>,
    pub began_empty: bool,
    pub replaced_id: Option<i32>,
    pub replaced_lsn: Option<Lsn>,
}

#[derive(Debug)]
pub struct Captured {
    /// With the change table's type, and the source table's column id.
    pub column: Column,
    /// Its bit in the update mask.
    pub ordinal: usize,
}

#[derive(Debug, Deserialize)]
pub struct Ddl {
    object_id: i32,
    pub lsn: Lsn,
    pub converts: Option<bool>,
    command: Option<String>,
}

impl Ddl {
    /// Whether it moved rows in or out, which leaves no change rows.
    pub fn switches(&self) -> bool {
        let command = self.command.as_deref().unwrap_or_default().to_lowercase();
        let words: Vec<_> = command.split_whitespace().collect();
        words.windows(2).any(|pair| pair[0].ends_with("switch") && matches!(pair[1], "to" | "partition"))
    }

    fn mentions(&self, column: &Column) -> bool {
        let command = self.command.as_deref().unwrap_or_default().to_lowercase();
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut found = command.match_indices(&column.name.to_lowercase()).collect::<Vec<_>>().into_iter();
        command.contains("add")
            && (command.contains(&quote(&column.name).to_lowercase())
                || found.any(|(at, name)| {
                    !command[..at].ends_with(is_word) && !command[at + name.len()..].starts_with(is_word)
                }))
    }
}

impl Instance {
    pub(super) async fn list(connection: &mut Connection, has_store: bool) -> Result<Vec<Self>> {
        let mut instances: Vec<Self> = connection.rows(sql!("catalog/instances"), &[]).await?;
        if has_store {
            let records: Vec<Record> = connection.rows(sql!("store/instances"), &[]).await?;
            let mut records: HashMap<_, _> =
                records.into_iter().map(|record| ((record.object_id, record.create_date), record)).collect();
            instances.iter_mut().for_each(|instance| instance.record = records.remove(&instance.identity()));
        }
        Ok(instances)
    }

    /// `stored` has the columns of the change tables.
    pub(super) async fn describe(
        connection: &mut Connection,
        instances: Vec<&mut Self>,
        mut stored: HashMap<i32, Vec<Column>>,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Row {
            object_id: i32,
            name: String,
            column_id: Option<i32>,
            ordinal: usize,
            is_computed: Option<bool>,
        }
        if instances.is_empty() {
            return Ok(());
        }
        let objects = id_list(instances.iter().map(|instance| instance.object_id));
        let mut results = connection.query(&fill(sql!("catalog/captured"), &[("objects", &objects)]), &[]).await?;
        let mut captured = by_object(results.rows()?, |row: &Row| row.object_id);
        let mut ddl = by_object(results.rows()?, |ddl: &Ddl| ddl.object_id);
        for instance in instances {
            let stored = stored.remove(&instance.object_id).unwrap_or_default();
            let rows = captured.remove(&instance.object_id).unwrap_or_default();
            let columns = rows.into_iter().filter(|row| row.is_computed != Some(true)).filter_map(|row| {
                let column = stored.iter().find(|column| column.name == row.name)?.clone();
                Some(Captured {
                    column: Column { column_id: row.column_id.unwrap_or(-1), ..column },
                    ordinal: row.ordinal,
                })
            });
            instance.columns = columns.collect();
            instance.has_command_id = stored.iter().any(|column| column.name == "__$command_id");
            instance.ddl = ddl.remove(&instance.object_id).unwrap_or_default();
        }
        Ok(())
    }

    pub fn identity(&self) -> (i32, DateTime) {
        (self.object_id, self.create_date)
    }

    pub fn change_table(&self) -> String {
        format!("cdc.{}", quote(&format!("{}_CT", self.name)))
    }

    pub fn is_own(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.is_own)
    }

    pub fn replaces(&self, other: &Self) -> bool {
        self.record.as_ref().is_some_and(|record| record.replaced_id == Some(other.object_id))
    }

    pub fn captures(&self, column: &Column) -> bool {
        self.columns.iter().any(|captured| captured.column.column_id == column.column_id)
    }

    /// Whether `start_lsn` is still where the instance began. Cleanup moves it only to the LSN of a commit,
    /// and no sooner than a minute, the shortest retention, after the first.
    pub fn is_untrimmed(&self) -> bool {
        match self.record.as_ref().and_then(|record| record.start_lsn) {
            Some(began) => self.start_lsn == Some(began),
            None => {
                self.start_time.is_none_or(|time| time.duration_since(self.create_date) < SignedDuration::from_secs(5))
            }
        }
    }
}

/// How a table differs from the instance that Wakeline reads.
#[derive(Default)]
pub struct Drift<'a> {
    pub added: Vec<&'a Column>,
    pub dropped: Vec<&'a Column>,
    /// As in the table, and as in the change table.
    pub retyped: Vec<(&'a Column, &'a Column)>,
    /// Not captured, on purpose.
    pub left_out: Vec<&'a Column>,
}

impl Drift<'_> {
    pub fn lines(&self) -> Vec<String> {
        let added = self.added.iter().map(|column| format!("column {} was added", column.name));
        let dropped = self.dropped.iter().map(|column| format!("column {} was dropped", column.name));
        let retyped = self.retyped.iter().map(|(now, stored)| {
            format!(
                "column {} is now {}, and its change table holds {}",
                now.name,
                now.declaration(),
                stored.declaration()
            )
        });
        added.chain(dropped).chain(retyped).collect()
    }
}

impl Table {
    /// The instances to read, oldest first. Of two, the second counts only if it succeeds the first:
    /// otherwise one of them is someone else's, with columns of their choosing.
    pub fn lineage(&self) -> &[Instance] {
        let [old, new] = &self.instances[..] else { return &self.instances };
        let loses_nothing = || self.columns.iter().all(|column| !old.captures(column) || new.captures(column));
        match (&old.record, &new.record) {
            _ if new.replaces(old) => &self.instances,
            (_, Some(_)) => &self.instances[1..],
            (None, None) if loses_nothing() => &self.instances,
            (_, None) => &self.instances[..1],
        }
    }

    /// The instance that readers end up on.
    pub fn current(&self) -> Option<&Instance> {
        self.lineage().last()
    }

    pub fn key_of(&self, instance: &Instance) -> Option<&Key> {
        self.key(instance.index_name.as_deref())
    }

    pub fn drift<'a>(&'a self, instance: &'a Instance) -> Drift<'a> {
        let mut drift = Drift::default();
        let last_captured = instance.columns.iter().map(|captured| captured.column.column_id).max();
        for column in self.columns.iter().filter(|column| !column.is_computed && !instance.captures(column)) {
            // Column ids only grow. Where nothing was recorded, the DDL history tells a new column from one left out.
            let is_new = match instance.record.as_ref().and_then(|record| record.last_column_id) {
                Some(last) => column.column_id > last,
                None => Some(column.column_id) > last_captured && instance.ddl.iter().any(|ddl| ddl.mentions(column)),
            };
            if is_new { &mut drift.added } else { &mut drift.left_out }.push(column);
        }
        for Captured { column: stored, .. } in &instance.columns {
            match self.column(stored.column_id) {
                None => drift.dropped.push(stored),
                Some(now) if now.declaration() != stored.declaration() => drift.retyped.push((now, stored)),
                Some(_) => {}
            }
        }
        drift
    }
}
