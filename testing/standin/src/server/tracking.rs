//! Change Tracking: one version for each transaction, and the keys that it changed.

use std::sync::Arc;

use crate::error::Result;
use crate::query::{Context, Function, Relation, Typed, evaluate};
use crate::store::{Change, Database, Edit, Sorted, Table, World};
use crate::syntax::{ast::Name, fields};
use crate::types::temporal::MINUTE;
use crate::types::{Field, Row, Type, Value};

#[derive(Clone, Default)]
pub struct Tracking {
    pub version: i64,
    pub retention: i64,
    /// 1 for minutes, 2 for hours, 3 for days.
    pub unit: u8,
    pub cleans: bool,
    /// Each retained version, and when it was committed in UTC.
    pub commits: Sorted<(i64, i64)>,
}

struct Entry {
    version: i64,
    operation: char,
    key: Vec<Value>,
    /// The columns that an update assigned; `None` is all.
    columns: Option<Vec<i32>>,
    context: Value,
}

#[derive(Clone)]
pub struct TrackedTable {
    /// The id of its internal table.
    pub side_table: i32,
    pub tracks_columns: bool,
    pub begin_version: i64,
    pub cleanup_version: Option<i64>,
    entries: Sorted<Arc<Entry>>,
}

impl TrackedTable {
    pub fn enable(cx: Context, table: &Table, tracks_columns: bool) -> Result<Self> {
        let (name, database) = (&table.name, &cx.database.name);
        let Some(tracking) = &cx.database.tracking else {
            fail!(1718, "Change tracking must be enabled on database '{database}' first.")
        };
        ensure!(
            table.primary_key().is_some(),
            4997,
            "Cannot enable change tracking on table '{name}': it requires a primary key."
        );
        ensure!(table.tracking.is_none(), 4996, "Change tracking is already enabled for table '{name}'.");
        let (side_table, begin_version) = (cx.world.new_object_id(), tracking.version);
        Ok(Self { side_table, tracks_columns, begin_version, cleanup_version: None, entries: Sorted::default() })
    }

    pub fn min_valid_version(&self) -> i64 {
        self.begin_version.max(self.cleanup_version.unwrap_or(0))
    }
}

impl Tracking {
    fn minutes(&self) -> i64 {
        self.retention * [1, 60, 1440][usize::from(self.unit - 1)]
    }
}

fn key_places(table: &Table) -> Vec<usize> {
    table.primary_key().map(|index| table.places(index)).unwrap_or_default()
}

impl Database {
    /// Records a committed transaction's changes to tracked tables.
    pub fn track(&mut self, edits: &[Edit], utc: i64) {
        let Some(tracking) = &mut self.tracking else { return };
        let version = tracking.version + 1;
        for edit in edits {
            let Edit::Rows { table, changes, assigned, context } = edit else { continue };
            let stored = self.tables.get_mut(&table.id).filter(|stored| stored.tracking.is_some());
            let Some(tracked) = stored.and_then(|stored| Arc::make_mut(stored).tracking.as_mut()) else { continue };
            let places = key_places(table);
            let partial = tracked.tracks_columns && assigned.len() < table.columns.len() - places.len();
            let stays = |change: &Change| {
                change
                    .old
                    .as_ref()
                    .zip(change.new.as_ref())
                    .is_some_and(|(old, new)| table.compare(&places, old, new).is_eq())
            };
            let deletes =
                changes.iter().filter(|change| !stays(change)).filter_map(|change| Some(('D', change.old.as_ref()?)));
            let writes =
                changes.iter().filter_map(|change| Some((if stays(change) { 'U' } else { 'I' }, change.new.as_ref()?)));
            for (operation, row) in deletes.chain(writes) {
                let (key, columns) = (
                    places.iter().map(|place| row[*place].clone()).collect(),
                    (partial && operation == 'U').then(|| assigned.clone()),
                );
                tracked.entries.push(Arc::new(Entry { version, operation, key, columns, context: context.clone() }));
            }
            if std::mem::replace(&mut tracking.version, version) < version {
                tracking.commits.push((version, utc));
            }
        }
    }

    /// Makes a truncated table look as if tracking had just been enabled.
    pub fn restart_tracking(&mut self, table: i32, takes_version: bool) -> Result<()> {
        let is_tracked = self.tables[&table].tracking.is_some();
        let Some(tracking) = self.tracking.as_mut().filter(|_| is_tracked) else { return Ok(()) };
        tracking.version += i64::from(takes_version);
        let version = tracking.version;
        self.table_mut(table)?
            .tracking
            .iter_mut()
            .for_each(|own| (own.begin_version, own.entries) = (version, Sorted::default()));
        Ok(())
    }
}

impl World {
    /// Forgets the versions that are older than the retention period.
    pub fn clean_tracking(&mut self, node: usize, name: &str) -> Result<()> {
        let (now, data) = (self.utc(), &self.nodes[node].hosted_mut(name)?.data);
        let Some(tracking) = data.tracking.as_ref().filter(|tracking| tracking.cleans) else { return Ok(()) };
        let expired = tracking.commits.iter().take_while(|commit| commit.1 < now - tracking.minutes() * MINUTE);
        let Some(last) = expired.last().map(|commit| commit.0) else { return Ok(()) };
        self.alter(node, name, |data| {
            data.tracking.iter_mut().for_each(|tracking| tracking.commits.trim(|commit| commit.0 <= last));
            for tracked in data.tables.values_mut().filter_map(|table| Arc::make_mut(table).tracking.as_mut()) {
                tracked.entries.trim(|entry| entry.version <= last);
                tracked.cleanup_version = Some(last);
            }
            Ok(())
        })
    }
}

fn may_view(cx: Context, table: &Table) -> bool {
    ["SELECT", "VIEW CHANGE TRACKING"].iter().all(|permission| cx.may(permission, &table.schema, table.id))
}

pub static FUNCTIONS: &[Function] = &[
    Function::new(&["change_tracking_current_version"], "", Type::BIGINT, |cx, _| {
        cx.session.fix_snapshot();
        Some(cx.database.tracking.as_ref()?.version.into())
    }),
    Function::new(&["change_tracking_min_valid_version"], "i", Type::BIGINT, |cx, a| {
        cx.session.fix_snapshot();
        let table = cx.database.tables.get(&(a[0].int()? as i32)).filter(|table| may_view(cx, table))?;
        Some(table.tracking.as_ref()?.min_valid_version().into())
    }),
    Function::new(&["change_tracking_is_column_in_mask"], "iB", Type::BIT, |cx, a| {
        let id = (a[0].int()? as i32).to_le_bytes();
        let listed = |mask: &[u8]| mask.chunks(4).skip(1).any(|own| own == id);
        Some(a[1].bytes().map_or(cx.world.switch("null_mask_has_every_column"), listed).into())
    }),
];

/// A tracked table that the session may read, with its key's columns.
fn open<'a>(cx: Context<'a>, name: &Name) -> Result<(&'a Table, &'a TrackedTable, Vec<Field>)> {
    let (cx, table) = cx.table(name)?;
    let tracked =
        table.tracking.as_ref().ok_or_else(|| error!(22105, "Change tracking is not enabled on table '{name}'."))?;
    let is_secondary = cx.world.is_primary(cx.session.node, &cx.database.name) == Some(false);
    ensure!(
        !is_secondary,
        22117,
        "For databases that are members of a secondary availability replica, change tracking is not supported."
    );
    ensure!(may_view(cx, table), 229, "The VIEW CHANGE TRACKING permission was denied on the object '{name}'.");
    cx.session.note_read(cx, table.id, &[])?;
    let all = table.fields();
    Ok((table, tracked, key_places(table).into_iter().map(|place| all[place].clone()).collect()))
}

fn compare_keys(key: &[Field], a: &[Value], b: &[Value]) -> std::cmp::Ordering {
    let orders = key.iter().zip(a).zip(b).map(|((field, a), b)| a.compare(b, field.ty.collation()));
    orders.fold(std::cmp::Ordering::Equal, std::cmp::Ordering::then)
}

/// `CHANGETABLE(CHANGES …)`. A version that is too old gives what is left, and no error.
pub fn changes<'a>(cx: Context<'a>, name: &Name, after: Typed<'a>) -> Result<Relation<'a>> {
    let (_, tracked, key) = open(cx, name)?;
    let leading = "SYS_CHANGE_VERSION bigint, SYS_CHANGE_CREATION_VERSION bigint, SYS_CHANGE_OPERATION nchar(1),
        SYS_CHANGE_COLUMNS varbinary(4100), SYS_CHANGE_CONTEXT varbinary(128)";
    Ok(Relation::computed([fields(leading), key.clone()].concat(), move || {
        let after = after.get()?.int();
        let start = tracked.entries.seek(|entry| Some(entry.version) <= after);
        let mut entries: Vec<_> = tracked.entries.range(start, tracked.entries.end()).collect();
        entries.sort_by(|a, b| compare_keys(&key, &a.key, &b.key));
        let net = |history: &[&Arc<Entry>]| {
            let last = history.last()?;
            let operation = match (history[0].operation, last.operation) {
                ('I', 'D') if !cx.world.switch("tracking_reports_transient_rows") => return None,
                (_, 'D') => "D",
                ('I', _) => "I",
                _ => "U",
            };
            let columns = history.iter().map(|entry| entry.columns.clone()).collect::<Option<Vec<_>>>();
            let mask =
                columns.map(|ids| Vec::from_iter([0].into_iter().chain(ids.concat()).flat_map(i32::to_le_bytes)));
            let created = history.iter().rfind(|entry| entry.operation == 'I').map(|entry| entry.version);
            Some(Row::from([&row![last.version, created, operation, mask, &last.context][..], &last.key].concat()))
        };
        Ok(entries.chunk_by(|a, b| compare_keys(&key, &a.key, &b.key).is_eq()).filter_map(net).collect())
    }))
}

/// `CHANGETABLE(VERSION …)`.
pub fn row_version<'a>(
    cx: Context<'a>,
    name: &Name,
    columns: &[String],
    values: Vec<Typed<'a>>,
) -> Result<Relation<'a>> {
    let (table, tracked, key) = open(cx, name)?;
    let value_of = |field: &Field| {
        let given = columns.iter().zip(&values).find(|(column, _)| crate::types::same(column, &field.name));
        given
            .map(|(_, value)| value.clone().to(field.ty))
            .ok_or_else(|| error!(22110, "The columns must be those of the primary key."))
    };
    let (values, places) = (key.iter().map(value_of).collect::<Result<Vec<_>>>()?, key_places(table));
    Ok(Relation::computed(
        [fields("SYS_CHANGE_VERSION bigint, SYS_CHANGE_CONTEXT varbinary(128)"), key.clone()].concat(),
        move || {
            let wanted = evaluate(&values)?;
            let exists = table.rows.iter().any(|row| {
                compare_keys(&key, &Vec::from_iter(places.iter().map(|at| row[*at].clone())), &wanted).is_eq()
            });
            let last = tracked.entries.iter().rfind(|entry| compare_keys(&key, &entry.key, &wanted).is_eq());
            let leading = row![last.map(|entry| entry.version), last.map(|entry| &entry.context)];
            Ok(Vec::from_iter(exists.then(|| [&leading[..], &wanted].concat().into())))
        },
    ))
}
