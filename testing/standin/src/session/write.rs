//! `INSERT`, `UPDATE`, `DELETE` and `SELECT INTO`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::{Collector, Plan, Runner, tables};
use crate::error::Result;
use crate::query::{Binder, Context, Relation, Slot, Typed, evaluate};
use crate::store::{Change, Edit, Sorted, Table};
use crate::syntax::ast::{Body, Expr, Join, Name, Query, Source, Write, WriteAction};
use crate::types::{Field, Kind, MAX, Row, Type, Value, same, store};

static LAST_ROW: AtomicI64 = AtomicI64::new(0);

/// Completes and checks the new rows of one table.
pub struct RowMaker<'a> {
    cx: Context<'a>,
    table: &'a Table,
    slot: Slot,
    computed: Vec<(usize, Typed<'a>)>,
    checks: Vec<(&'a str, Typed<'a>)>,
}

impl<'a> RowMaker<'a> {
    pub fn new(cx: Context<'a>, table: &'a Table) -> Result<Self> {
        let mut binder = Binder::new(cx);
        let slot = binder.expose(&table.name, table.fields());
        let computed =
            table.columns.iter().enumerate().filter_map(|(place, column)| Some((place, column.computed.as_ref()?)));
        let computed = computed.map(|(place, value)| Ok((place, binder.scalar(value)?))).collect::<Result<_>>()?;
        let checks = table
            .checks
            .iter()
            .map(|(name, test)| Ok((name.as_str(), binder.condition(test)?)))
            .collect::<Result<_>>()?;
        Ok(Self { cx, table, slot, computed, checks })
    }

    pub fn finish(&self, mut values: Vec<Value>) -> Result<Row> {
        if !self.computed.is_empty() || !self.checks.is_empty() {
            self.slot.replace(Some(values.as_slice().into()));
        }
        for (place, value) in &self.computed {
            values[*place] = value.get()?;
        }
        let table = &self.table.name;
        if let Some((column, _)) =
            self.table.columns.iter().zip(&values).find(|(column, value)| !column.nullable && value.is_null())
        {
            fail!(
                515,
                "Cannot insert the value NULL into column '{}', table '{table}'; column does not allow nulls.",
                column.name
            );
        }
        for (name, test) in &self.checks {
            ensure!(
                test.get()? != Value::Int(0),
                547,
                "The statement conflicted with the CHECK constraint \"{name}\"."
            );
        }
        Ok(values.into())
    }

    /// The value that a column takes when none is given.
    pub fn default(&self, place: usize) -> Result<Typed<'a>> {
        let (column, counter) = (&self.table.columns[place], &self.cx.database.row_version);
        Ok(match (&column.identity, &column.default) {
            (Some((next, step)), _) => Typed::new(Type::BIGINT, || Ok(next.fetch_add(*step, Ordering::Relaxed).into())),
            (_, Some((_, value))) => Binder::new(self.cx).scalar(value)?,
            _ if column.ty.kind == Kind::RowVersion => {
                Typed::new(column.ty, || Ok(counter.fetch_add(1, Ordering::Relaxed).to_be_bytes().as_slice().into()))
            }
            _ => Typed::constant(column.ty, Value::Null),
        })
    }

    fn ensure_assignable(&self, place: usize) -> Result<()> {
        let column = &self.table.columns[place];
        let (name, overridden) = (&column.name, same(&self.cx.session.settings.identity_insert, &self.table.name));
        ensure!(
            column.computed.is_none(),
            271,
            "The column \"{name}\" cannot be modified because it is a computed column."
        );
        ensure!(column.ty.kind != Kind::RowVersion, 273, "Cannot write an explicit value into a timestamp column.");
        ensure!(
            column.identity.is_none() || overridden,
            544,
            "Cannot write an explicit value into identity column '{name}'."
        );
        Ok(())
    }

    /// Converts a value for a column, within `max text repl size` if the column is captured.
    fn fit(&self, place: usize, value: Value, from: Type) -> Result<Value> {
        let column = &self.table.columns[place];
        let value = store(value, from, column.ty)?;
        if column.ty.length == MAX && !column.ty.is_clr() && self.cx.database.captures(self.table.id, Some(column.id)) {
            let limit = self.cx.node().configuration["max text repl size (B)"].1;
            let size = value
                .text()
                .filter(|_| column.ty.is_unicode())
                .map_or(value.size(), |text| text.encode_utf16().count() * 2);
            let fits = limit < 0 || size as i64 <= limit;
            ensure!(fits, 7139, "Length of LOB data ({size}) to be replicated exceeds configured maximum {limit}.");
        }
        Ok(value)
    }

    fn insert(&self, names: &[String], source: &Relation, limit: usize) -> Result<Vec<Change>> {
        let columns = &self.table.columns;
        let listed = |place: &usize| columns[*place].identity.is_none() && columns[*place].computed.is_none();
        let places: Vec<usize> = match names {
            _ if source.fields.is_empty() => Vec::new(),
            [] => (0..columns.len()).filter(listed).collect(),
            _ => names.iter().map(|name| self.table.place(name)).collect::<Result<_>>()?,
        };
        ensure!(
            places.len() == source.fields.len(),
            213,
            "Column name or number of supplied values does not match table definition."
        );
        let given = |place: usize| {
            let at = places.iter().position(|own| *own == place);
            at.filter(|at| columns[place].ty.kind != Kind::RowVersion || source.fields[*at].ty.kind != Kind::Untyped)
        };
        let origins = (0..columns.len()).map(|place| {
            given(place).map_or(Ok(()), |_| self.ensure_assignable(place))?;
            Ok((given(place), self.default(place)?))
        });
        let (origins, mut changes) = (origins.collect::<Result<Vec<_>>>()?, Vec::new());
        (source.run)(&mut |row| {
            let mut values = Vec::with_capacity(columns.len() + 1);
            for (place, (given, default)) in origins.iter().enumerate() {
                values.push(match given {
                    Some(at) => self.fit(place, row[*at].clone(), source.fields[*at].ty)?,
                    None => self.fit(place, default.get()?, default.ty)?,
                });
                if let (Some((next, step @ 1..)), Some(value)) = (&columns[place].identity, values[place].int()) {
                    next.fetch_max(value.saturating_add(*step), Ordering::Relaxed);
                }
            }
            values.push(LAST_ROW.fetch_add(1, Ordering::Relaxed).into());
            changes.push(Change { old: None, new: Some(self.finish(values)?) });
            Ok(changes.len() < limit)
        })?;
        changes.truncate(limit);
        Ok(changes)
    }
}

fn rows_edit(table: &Table, changes: Vec<Change>, assigned: Vec<i32>, context: Value) -> Option<Edit> {
    let table = Arc::new(Table { rows: Sorted::default(), uniques: Vec::new(), tracking: None, ..table.clone() });
    (!changes.is_empty()).then(|| Edit::Rows { table, changes: Arc::new(changes), assigned, context })
}

fn fixed<'a>(fields: Vec<Field>, rows: Vec<Row>) -> Relation<'a> {
    Relation::computed(fields, move || Ok(rows.clone()))
}

fn insert_rows(cx: Context, name: &Name, columns: &[String], source: &Relation) -> Result<Plan> {
    let (home, table) = cx.table(name)?;
    home.require("INSERT", &table.schema, &table.name, table.id)?;
    let changes = RowMaker::new(home, table)?.insert(columns, source, usize::MAX)?;
    Ok(tables::plan_for(home, name, rows_edit(table, changes, Vec::new(), Value::Null)))
}

/// What a statement did, besides its edits.
#[derive(Default)]
struct Outcome {
    count: usize,
    identity: Option<i64>,
    fields: Vec<Field>,
    rows: Vec<Row>,
}

/// The `FROM` clause of an `UPDATE` or `DELETE` with its target in it, and the target's place.
fn with_target(write: &Write) -> (Vec<Join>, usize) {
    let is_target = |join: &Join| match (&join.alias, &join.source) {
        (Some(alias), _) if write.target.schema.is_none() && same(alias, &write.target.object) => true,
        (_, Source::Table(name, _)) => {
            same(&name.object, &write.target.object) && same(name.schema(), write.target.schema())
        }
        _ => false,
    };
    if let Some(at) = write.from.iter().position(is_target) {
        return (write.from.clone(), at);
    }
    let source = Source::Table(write.target.clone(), Vec::new());
    let target = Join { source, alias: None, columns: Vec::new(), outer: false, on: None };
    ([target].into_iter().chain(write.from.iter().cloned()).collect(), 0)
}

/// The rows of `VALUES`, each bound alone so that it converts straight to its columns' types.
fn insert_values<'a>(
    binder: &mut Binder<'a>,
    maker: &RowMaker,
    names: &[String],
    rows: &[Vec<Expr>],
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for row in rows {
        let listed = maker.table.columns.iter().filter(|column| column.identity.is_none() && column.computed.is_none());
        let names: Vec<String> =
            if names.is_empty() { listed.map(|column| column.name.clone()).collect() } else { names.to_vec() };
        ensure!(
            names.len() == row.len(),
            213,
            "Column name or number of supplied values does not match table definition."
        );
        let given = names.into_iter().zip(row.iter().cloned()).filter(|(_, value)| !matches!(value, Expr::Default));
        let (names, values): (Vec<_>, Vec<_>) = given.unzip();
        let values = binder.scalars(&values)?;
        let fields = values.iter().map(|value| Field::new("", value.ty)).collect();
        changes.extend(maker.insert(&names, &fixed(fields, vec![evaluate(&values)?.into()]), 1)?);
    }
    Ok(changes)
}

fn plan(cx: Context, write: &Write, results: &Collector, outcome: &mut Outcome) -> Result<Plan> {
    let (from, target) = with_target(write);
    let Source::Table(name, _) = &from[target].source else { unsupported!("writing through a derived table") };
    let (home, table) = cx.table(name)?;
    let verb = match write.action {
        WriteAction::Update(_) => "UPDATE",
        WriteAction::Delete => "DELETE",
        _ => "INSERT",
    };
    home.require(verb, &table.schema, &table.name, table.id)?;
    let (maker, mut binder) = (RowMaker::new(home, table)?, Binder::new(cx));
    binder.ctes = write.with.clone();
    let top = write.top.as_ref().map(|top| cx.value(top, Type::BIGINT)).transpose()?;
    let (limit, mut assigned) = (top.and_then(|top| top.int()).map_or(usize::MAX, |top| top as usize), Vec::new());
    let changes = match &write.action {
        WriteAction::Insert(names, query) => match &query.body {
            Body::Values(rows) => {
                ensure!(rows.len() <= 1000, 10738, "The number of row value expressions exceeds the maximum of 1000.");
                insert_values(&mut binder, &maker, names, rows)?
            }
            _ => maker.insert(names, &binder.query(query)?, limit)?,
        },
        WriteAction::InsertDefaults => maker.insert(&[], &fixed(Vec::new(), vec![Row::default()]), 1)?,
        WriteAction::InsertResults(names, _) => {
            let sets = results
                .results
                .iter()
                .map(|(fields, rows)| maker.insert(names, &fixed(fields.clone(), rows.clone()), limit));
            sets.collect::<Result<Vec<_>>>()?.concat()
        }
        WriteAction::Update(_) | WriteAction::Delete => {
            let rows = binder.join(&from, write.filter.as_ref())?.into_loop();
            let (slot, mut setters) = (binder.sources()[target].slot.clone(), Vec::new());
            if let WriteAction::Update(assignments) = &write.action {
                for (name, value) in assignments {
                    let place = table.place(name)?;
                    maker.ensure_assignable(place)?;
                    setters.push((
                        place,
                        if let Expr::Default = value { maker.default(place)? } else { binder.scalar(value)? },
                    ));
                    assigned.push(table.columns[place].id);
                }
                if let Some(place) = table.columns.iter().position(|column| column.ty.kind == Kind::RowVersion) {
                    setters.push((place, maker.default(place)?));
                }
            }
            let (mut changes, mut seen) = (Vec::new(), HashSet::new());
            rows(&mut || {
                let row = slot.borrow().clone();
                let Some(old) = row.filter(|row| from.len() == 1 || seen.insert(row.as_ptr())) else { return Ok(true) };
                let mut values = old.to_vec();
                for (place, value) in &setters {
                    values[*place] = maker.fit(*place, value.get()?, value.ty)?;
                }
                changes.push(Change {
                    old: Some(old),
                    new: (verb == "UPDATE").then(|| maker.finish(values)).transpose()?,
                });
                Ok(changes.len() < limit)
            })?;
            changes.truncate(limit);
            changes
        }
    };
    let identity = table.columns.iter().position(|column| column.identity.is_some() && verb == "INSERT");
    let identity = identity.and_then(|place| changes.last()?.new.as_ref()?[place].int());
    let mut binder = Binder::new(cx);
    let (inserted, deleted) = (binder.expose("inserted", table.fields()), binder.expose("deleted", table.fields()));
    let (fields, values) = binder.items(&write.output)?;
    let output = changes.iter().filter(|_| !values.is_empty()).map(|change| {
        inserted.replace(change.new.clone());
        deleted.replace(change.old.clone());
        evaluate(&values).map(Row::from)
    });
    *outcome = Outcome { count: changes.len(), identity, fields, rows: output.collect::<Result<_>>()? };
    let context = write.context.as_ref().map(|tag| cx.value(tag, Type::sized(Kind::VarBinary, 128))).transpose()?;
    Ok(tables::plan_for(home, name, rows_edit(table, changes, assigned, context.into())))
}

impl Runner<'_> {
    pub(super) fn write(&mut self, write: &Write) -> Result<()> {
        let (mut results, mut outcome) = (Collector::default(), Outcome::default());
        if let WriteAction::InsertResults(_, statement) = &write.action {
            Runner { shared: self.shared, session: self.session, out: &mut results }.run_statement(statement)?;
            results.error.take().map_or(Ok(()), Err)?;
        }
        self.change(|cx| plan(cx, write, &results, &mut outcome))?;
        let Outcome { count, identity, fields, rows } = outcome;
        self.session.last_identity = identity.or(self.session.last_identity);
        match &write.output_into {
            Some((name, columns)) => {
                self.change(|cx| insert_rows(cx, name, columns, &fixed(fields.clone(), rows.clone())))?
            }
            None if !fields.is_empty() => return self.send_rows(&fields, rows),
            None => {}
        }
        self.done(count)
    }

    pub(super) fn select_into(&mut self, name: &Name, query: &Query) -> Result<()> {
        let mut count = 0;
        self.change(|cx| {
            let (home, relation) = (cx.within(&name.database)?, Binder::new(cx).query(query)?);
            let mut table = tables::blank(home, name, &relation.fields)?;
            let changes = RowMaker::new(home, &table)?.insert(&[], &relation, usize::MAX)?;
            count = changes.len();
            table.apply(&changes)?;
            Ok(tables::plan_for(home, name, [tables::add(table)]))
        })?;
        self.done(count)
    }
}
