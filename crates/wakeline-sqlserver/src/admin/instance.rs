//! Capture instances that are about to be made or dropped.

use wakeline_core::{Plan, TableSettings};

use super::Planner;
use crate::{
    catalog::{Catalog, Column, Instance, Pattern, Table, column_name, same_name},
    driver::Param,
    lsn::Lsn,
    platform::Facts,
    sql::{self, fill, quote},
};

const MAX_NAME: usize = 100;
const MAX_KEY_COLUMNS: usize = 14;

pub struct Blueprint<'a> {
    pub table: &'a Table,
    pub name: String,
    /// The user chose the name, so it is not changed to make it unique.
    is_named: bool,
    role: Option<String>,
    pub filegroup: Option<String>,
    index: Option<String>,
    net_changes: bool,
    allows_switch: bool,
    pub columns: Vec<&'a Column>,
    /// The user listed the columns, so later ones stay out too.
    pub is_fixed: bool,
    pub replaces: Option<&'a Instance>,
    /// The table has two instances, and will still have when this one is made.
    pub is_third: bool,
}

/// The columns that a user listed, in the table's order.
pub fn columns<'a>(plan: &mut Plan, catalog: &Catalog, table: &'a Table, names: &[String]) -> Vec<&'a Column> {
    let is = |column: &Column, name: &String| same_name(&column.name, &column_name(name), &catalog.facts);
    for name in names.iter().filter(|name| !table.columns.iter().any(|column| is(column, name))) {
        plan.problem(format!("{} has no column {name}", table.name), "correct `columns`");
    }
    table.columns.iter().filter(|column| names.iter().any(|name| is(column, name))).collect()
}

impl<'a> Blueprint<'a> {
    pub fn first(plan: &mut Plan, catalog: &Catalog, table: &'a Table, wishes: &TableSettings) -> Self {
        let name = &table.name;
        let listed = wishes.columns.as_ref().map(|names| columns(plan, catalog, table, names));
        let columns = listed.unwrap_or_else(|| table.columns.iter().collect());
        let index = wishes
            .index
            .as_ref()
            .and_then(|index| table.keys.iter().find(|key| same_name(&key.name, index, &catalog.facts)));
        let key = index.or(table.key(None));
        let key_columns = || key.iter().flat_map(|key| &key.column_ids).filter_map(|&id| table.column(id));
        if let Some(wished) = &wishes.index
            && (index.is_none() || key_columns().any(|column| column.is_nullable))
        {
            plan.problem(
                format!("{name} has no usable index {wished}"),
                "name a unique index that is enabled, unfiltered, and whose columns are NOT NULL",
            );
        }
        for column in key_columns().filter(|column| columns.iter().all(|it| it.column_id != column.column_id)) {
            plan.problem(format!("the columns listed for {name} leave out {}, part of its key", column.name), "add it");
        }
        let can_net = (1..=MAX_KEY_COLUMNS).contains(&key_columns().count());
        if wishes.net_changes == Some(true) && !can_net {
            plan.problem(
                format!("net changes of {name} need a key of at most {MAX_KEY_COLUMNS} columns"),
                "add a primary key, name a unique `index`, or set net_changes = false",
            );
        }
        if key.is_none() || key_columns().any(|column| column.is_computed) {
            plan.notes.push(format!("{name} has no key that CDC records, so its events have none."));
        }
        for column in columns.iter().filter(|column| column.is_computed) {
            plan.notes
                .push(format!("CDC does not record the computed column {} of {name}, so it is left out.", column.name));
        }
        Self {
            table,
            name: wishes.instance.clone().unwrap_or_else(|| format!("{}_{}", name.schema, name.table)),
            is_named: wishes.instance.is_some(),
            role: wishes.role.clone(),
            filegroup: wishes.filegroup.clone(),
            index: index.map(|key| key.name.clone()),
            net_changes: wishes.net_changes.unwrap_or(can_net),
            // Switched rows would leave no change rows.
            allows_switch: false,
            columns,
            is_fixed: wishes.columns.is_some(),
            replaces: None,
            is_third: table.instances.len() > 1,
        }
    }

    /// An instance like `old`, with the columns that the table has now.
    pub fn successor(table: &'a Table, old: &'a Instance) -> Self {
        let left_out = table.drift(old).left_out;
        let key = table.key_of(old);
        Self {
            table,
            name: next_name(&old.name),
            is_named: false,
            role: old.role_name.clone(),
            filegroup: old.filegroup_name.clone(),
            index: key.filter(|key| !key.is_primary).map(|key| key.name.clone()),
            net_changes: old.supports_net_changes && key.is_some(),
            allows_switch: old.partition_switch && !old.is_own(),
            columns: table
                .columns
                .iter()
                .filter(|column| left_out.iter().all(|it| it.column_id != column.column_id))
                .collect(),
            is_fixed: old.record.as_ref().is_some_and(|record| record.last_column_id == Some(i32::MAX)),
            replaces: Some(old),
            is_third: table.instances.len() > 1,
        }
    }

    pub fn with_columns(self, columns: Vec<&'a Column>) -> Self {
        Self { columns, is_fixed: true, ..self }
    }

    /// Settles on a name that neither the database nor `others` have, and checks that the table has room.
    pub fn claim_name(&mut self, plan: &mut Plan, catalog: &Catalog, others: &[Blueprint<'_>]) {
        let existing =
            catalog.tables.iter().flat_map(|table| &table.instances).chain(&catalog.hidden).map(|it| &it.name);
        let taken: Vec<_> = existing.chain(others.iter().map(|other| &other.name)).collect();
        let is_unfit = |name: &str| {
            name.encode_utf16().count() > MAX_NAME
                || taken.iter().any(|taken| same_name(taken, name.trim_end(), &catalog.facts))
        };
        while !self.is_named && is_unfit(&self.name) {
            self.name = next_name(&self.name);
        }
        if is_unfit(&self.name) || self.name.trim().is_empty() {
            plan.problem(
                format!("the instance name {:?} is taken, empty or longer than {MAX_NAME} characters", self.name),
                "choose another",
            );
        }
        if self.is_third {
            plan.problem(
                format!(
                    "{} needs another capture instance, and has the two that SQL Server allows: {}",
                    self.table.name,
                    sql::list(self.table.instances.iter().map(|it| &it.name), " and ")
                ),
                format!(
                    "once the older is not needed, run `wakeline evolve {} --drop-old`",
                    Pattern::of(&self.table.name)
                ),
            );
        }
    }

    /// What `enable_table.sql` takes, other than its column list and `@last_column_id`.
    pub fn params(&self) -> Vec<(&'static str, Param)> {
        let mut params = subject(self.table, &self.name);
        params.extend([
            ("@role", self.role.clone().into()),
            ("@net_changes", self.net_changes.into()),
            ("@index", self.index.clone().into()),
            ("@filegroup", self.filegroup.clone().into()),
            ("@allow_switch", self.allows_switch.into()),
            ("@replaced_id", self.replaces.map(|old| old.object_id).into()),
            ("@replaced_lsn", None::<Lsn>.into()),
        ]);
        params
    }

    pub(super) fn enable(&self, planner: &mut Planner) {
        let (table, mut params) = (self.table, self.params());
        // A successor lists its columns, so that it gains none that was not tested for values.
        let is_whole = self.replaces.is_none() && !self.is_fixed;
        let list = (!is_whole).then(|| sql::list(self.columns.iter().map(|column| quote(&column.name)), ","));
        let last = if self.is_fixed { Some(i32::MAX) } else { table.columns.last().map(|column| column.column_id) };
        params.extend([("@columns", list.into()), ("@last_column_id", last.into())]);
        let summary = format!("Capture {} as {}", table.name, self.name);
        let Some(old) = self.replaces else {
            let warning =
                format!("SQL Server will refuse TRUNCATE, column renames and partition switches on {}.", table.name);
            return planner.step(
                summary,
                sql!("admin/enable_table"),
                &params,
                table.instances.is_empty().then_some(warning),
            );
        };
        let added: Vec<_> =
            self.columns.iter().filter(|it| !it.is_computed && !old.captures(it)).map(|it| it.column_id).collect();
        let parts = [
            ("enable", sql!("admin/enable_table").trim_end()),
            ("table", &table.quoted()),
            ("tests", &table.or_not_null(&added)),
        ];
        planner.step(format!("{summary}, after {}", old.name), &fill(sql!("admin/succeed"), &parts), &params, None);
    }
}

fn subject(table: &Table, instance: &str) -> Vec<(&'static str, Param)> {
    let name = &table.name;
    vec![
        ("@schema", name.schema.as_str().into()),
        ("@table", name.table.as_str().into()),
        ("@instance", instance.into()),
    ]
}

/// A name without its `_v2`, cut to leave room for another, and that number.
fn stem(name: &str) -> (String, u16) {
    let numbered = name.rsplit_once("_v").and_then(|(stem, number)| Some((stem, number.parse().ok()?)));
    let (stem, number) = numbered.unwrap_or((name, 1));
    let mut stem = stem.to_owned();
    while stem.encode_utf16().count() > MAX_NAME - 7 {
        stem.pop();
    }
    (stem, number)
}

/// `dbo_T` becomes `dbo_T_v2`, and that `dbo_T_v3`.
fn next_name(name: &str) -> String {
    let (stem, number) = stem(name);
    format!("{stem}_v{}", u32::from(number) + 1)
}

pub fn descends_from(instance: &Instance, name: &str, facts: &Facts) -> bool {
    let ((own, own_number), (other, number)) = (stem(&instance.name), stem(name));
    instance.record.as_ref().is_some_and(|record| record.replaced_id.is_some())
        && same_name(&own, &other, facts)
        && own_number > number
}

/// If Wakeline may not drop the instance: that, and how to allow it.
pub fn foreign(table: &Table, instance: &Instance) -> Option<(String, String)> {
    let fix = format!(
        "drop it with sys.sp_cdc_disable_table, or hand it over: set instance = {:?} for {} and run `wakeline apply`",
        instance.name,
        Pattern::of(&table.name)
    );
    instance.record.is_none().then(|| (format!("capture instance {} is not Wakeline's to drop", instance.name), fix))
}

pub(super) fn drop(planner: &mut Planner, table: &Table, instance: &Instance, warning: Option<String>) {
    let summary = format!("Drop capture instance {} of {}", instance.name, table.name);
    planner.step(summary, sql!("admin/disable_table"), &subject(table, &instance.name), warning);
}
