//! Makes the copies, and keeps their columns in line with the source's.
//!
//! Invariant: only a table that the pipeline made, or was told to take over, is ever changed. A copy follows in place
//! only where its rows are sure to stay right. Otherwise it is emptied, and its table gets a new snapshot.

use serde::Deserialize;
use wakeline_core::{Error, MirrorSettings, Table, TableName};

use super::types::{type_of, widest};
use crate::{
    connection::{Connection, Failure},
    sql::{qualified, quote},
};

const LONGEST_NAME: usize = 63;

#[derive(Clone)]
pub struct Copies {
    pub pipeline: String,
    pub settings: MirrorSettings,
}

#[derive(Deserialize)]
pub struct Found {
    is_present: bool,
    is_recorded: bool,
    pub is_ours: bool,
    has_schema: bool,
    /// Why it cannot be taken over.
    obstacle: Option<String>,
    /// The name and type of every column, users' own included.
    pub types: Vec<(String, String)>,
    key_name: Option<String>,
    pub key: Vec<String>,
    /// The source's columns.
    pub columns: Vec<String>,
    dropped: Vec<String>,
}

/// What takes a copy to a table's shape.
#[derive(Default)]
struct Alteration {
    steps: Vec<String>,
    dropped: Vec<String>,
    /// The copy's rows would be wrong, or would not fit.
    spoils_rows: bool,
}

impl Alteration {
    fn plan(found: &Found, table: &Table) -> Self {
        let names: Vec<_> = table.columns.iter().map(|column| &column.name).collect();
        let key: Vec<_> = table.key.iter().map(|&column| names[column].clone()).collect();
        let mut plan = Self::default();
        if found.key != key {
            plan.spoils_rows = true;
            plan.steps.extend(found.key_name.iter().map(|name| format!("DROP CONSTRAINT {}", quote(name))));
            plan.steps.extend(found.key.iter().map(|name| format!("ALTER {} DROP NOT NULL", quote(name))));
        }
        let (kept, dropped): (Vec<_>, Vec<_>) = found.columns.iter().partition(|name| names.contains(name));
        plan.steps.extend(dropped.iter().map(|name| format!("DROP IF EXISTS {}", quote(name))));
        plan.dropped = dropped.iter().map(|&name| name.clone()).collect();
        // Names that changed places have been swapped.
        plan.spoils_rows |= !names.iter().filter(|name| kept.contains(name)).eq(&kept);

        for column in &table.columns {
            let (name, wanted) = (quote(&column.name), type_of(column));
            let present = found.types.iter().find(|(name, _)| *name == column.name).map(|(_, present)| present);
            let is_known = kept.contains(&&column.name);
            // A column that comes as another goes may be that one renamed. One that returns has missed values,
            // and one that a user added or dropped has none of the source's.
            plan.spoils_rows |= !is_known && (!dropped.is_empty() || found.dropped.contains(&column.name));
            plan.spoils_rows |= is_known != present.is_some();
            match present.map(|present| (present, widest(present, &wanted))) {
                None => plan.steps.push(format!("ADD {name} {wanted}")),
                Some((present, _)) if *present == wanted => {}
                Some((present, Some(widest))) if widest == present => {}
                Some((_, Some(_))) => plan.steps.push(format!("ALTER {name} TYPE {wanted}")),
                Some((_, None)) => {
                    plan.spoils_rows = true;
                    plan.steps.push(format!("ALTER {name} TYPE {wanted} USING NULL"));
                }
            }
        }
        if found.key != key && !key.is_empty() {
            let key: Vec<_> = key.iter().map(|name| quote(name)).collect();
            plan.steps.push(format!("ADD PRIMARY KEY ({})", key.join(", ")));
        }
        plan
    }
}

impl Copies {
    fn name_of(&self, source: &TableName) -> TableName {
        TableName::new(self.settings.schema.as_ref().unwrap_or(&source.schema), &source.table)
    }

    /// The copy's quoted name.
    pub fn place(&self, source: &TableName) -> String {
        qualified(&self.name_of(source))
    }

    /// A copy that was altered or dropped under the writer is fitted again when it reopens.
    pub fn explain(table: &TableName, failure: Failure) -> Error {
        let error = match &*failure.code {
            "42P01" | "42703" | "53100" => Error::transient(failure.error.message),
            _ => failure.error,
        };
        error.context(table)
    }

    pub async fn find(&self, connection: &mut Connection, source: &TableName) -> Result<Found, Failure> {
        let (place, schema) = (self.place(source), self.name_of(source).schema);
        connection
            .row(sql!("mirror/describe"), params![self.pipeline, source.schema, source.table, place, schema])
            .await
    }

    async fn record(
        &self,
        connection: &mut Connection,
        source: &TableName,
        columns: &[String],
        dropped: &[String],
    ) -> Result<(), Failure> {
        let (TableName { schema, table }, place) = (source, self.place(source));
        connection.execute(sql!("mirror/record"), params![self.pipeline, schema, table, place, columns, dropped]).await
    }

    pub async fn empty(&self, connection: &mut Connection, source: &TableName) -> Result<(), Failure> {
        let found = self.find(connection, source).await?;
        if !found.is_ours {
            return connection
                .execute(sql!("mirror/forget"), params![self.pipeline, source.schema, source.table])
                .await;
        }
        connection.script(&format!("TRUNCATE ONLY {}", self.place(source))).await?;
        self.record(connection, source, &found.columns, &[]).await
    }

    /// Returns whether the copy has lost rows that only a new snapshot brings back.
    pub async fn fit(&self, connection: &mut Connection, table: &Table) -> Result<bool, Failure> {
        let (name, place) = (self.name_of(&table.name), self.place(&table.name));
        let columns: Vec<_> = table.columns.iter().map(|column| column.name.clone()).collect();
        if let Some(long) = columns.iter().chain([&name.schema, &name.table]).find(|it| it.len() > LONGEST_NAME) {
            let error = Error::usage(format!("{long:?} is longer than PostgreSQL's {LONGEST_NAME} bytes"));
            return Err(error.with_fix("leave it out of the pipeline").into());
        }
        let mut found = self.find(connection, &table.name).await?;
        if !found.is_ours {
            self.claim(connection, &name, &found).await?;
            (found.columns, found.dropped) = Default::default();
        }

        let plan = Alteration::plan(&found, table);
        let is_spoilt = plan.spoils_rows
            && connection.value::<bool>(&format!("SELECT EXISTS (SELECT FROM ONLY {place})"), &[]).await?;
        if is_spoilt {
            connection.script(&format!("TRUNCATE ONLY {place}")).await?;
        }
        // Apart, since one statement runs its steps in an order of its own.
        let statements: String = plan.steps.iter().map(|step| format!("ALTER TABLE {place} {step};")).collect();
        if !statements.is_empty() {
            connection.script(&statements).await?;
        }
        if !found.is_ours || found.columns != columns {
            found.dropped.retain(|name| !columns.contains(name));
            self.record(connection, &table.name, &columns, &[found.dropped, plan.dropped].concat()).await?;
        }
        Ok(is_spoilt || found.is_recorded && !found.is_ours)
    }

    /// Leaves an empty table at `name` that the pipeline may change.
    async fn claim(&self, connection: &mut Connection, name: &TableName, found: &Found) -> Result<(), Failure> {
        let place = qualified(name);
        let elsewhere = "set `schema` under the pipeline's `mirror` to put the copies elsewhere";
        let script = match (found.is_present, &found.obstacle) {
            (false, _) if found.has_schema => format!("CREATE TABLE {place} ()"),
            (false, _) => format!("CREATE SCHEMA {}; CREATE TABLE {place} ()", quote(&name.schema)),
            (true, Some(obstacle)) => {
                return Err(Error::usage(format!("{name} {obstacle}")).with_fix(elsewhere).into());
            }
            (true, None) if self.settings.overwrite => format!("TRUNCATE ONLY {place}"),
            (true, None) => {
                let error = Error::usage(format!("{name} exists, and this pipeline did not make it"));
                return Err(error
                    .with_fix(format!("{elsewhere}, or `overwrite = true` to empty it and take it over"))
                    .into());
            }
        };
        connection.script(&script).await
    }
}
