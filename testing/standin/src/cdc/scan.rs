//! Reading the log into change tables. One scan commits whole transactions, or nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::jobs::Settings;
use super::{Commit, Instance, LEADING_COLUMNS};
use crate::error::Result;
use crate::store::{Change, Database, Edit, Lsn, Note, Table, World};
use crate::types::temporal::{SECOND, datetime};
use crate::types::{Kind, Row, Type, Value, store};

/// How many scans and errors the monitoring views keep.
const KEPT: usize = 32;

#[derive(Clone, Default)]
pub struct Scan {
    pub id: i32,
    pub started: i64,
    pub ended: i64,
    pub failed: bool,
    pub first: Lsn,
    pub last: Lsn,
    pub last_time: Option<i64>,
    pub transactions: usize,
    pub commands: usize,
    pub schema_changes: usize,
    pub empty: i32,
}

/// One node's reading of one database's log. A restart or failover forgets it.
#[derive(Clone, Default)]
pub struct Reader {
    /// The session that may read the log. A job's is 0.
    pub holder: Option<i32>,
    pub scans: Vec<Scan>,
    pub total: Scan,
    /// The rows of `sys.dm_cdc_errors`.
    pub errors: Vec<Row>,
    /// When Azure's scheduler next captures and cleans.
    pub due: [i64; 2],
}

impl Reader {
    pub fn release(&mut self, session: i32) {
        self.holder.take_if(|holder| *holder == session);
    }

    fn record(&mut self, mut scan: Scan) {
        scan.empty = i32::from(scan.transactions == 0 && !scan.failed);
        let total = &mut self.total;
        (total.transactions, total.commands) = (total.transactions + scan.transactions, total.commands + scan.commands);
        (total.empty, total.ended, total.last) = (total.empty + scan.empty, scan.ended, total.last.max(scan.last));
        total.last_time = scan.last_time.or(total.last_time);
        match self.scans.last_mut() {
            Some(last) if last.empty > 0 && scan.empty > 0 => (last.empty, last.ended) = (last.empty + 1, scan.ended),
            last => {
                scan.id = last.map_or(1, |last| last.id + 1);
                total.started = if scan.id == 1 { scan.started } else { total.started };
                self.scans.push(scan);
            }
        }
        self.scans.drain(..self.scans.len().saturating_sub(KEPT));
    }
}

/// Scans up to `max_scans` times for a session, and says whether the log was drained.
pub fn cycle(world: &mut World, node: usize, name: &str, session: i32, settings: Settings) -> Result<bool> {
    let data = world.nodes[node].hosted_mut(name)?.data.clone();
    data.enabled_cdc()?;
    world.ensure_writable(node, &data)?;
    let holder = world.nodes[node].hosted_mut(name)?.reader.holder.get_or_insert(session);
    ensure!(*holder == session, 22903, "Another connection is already running 'sp_replcmds' for Change Data Capture.");
    for _ in 0..settings.max_scans {
        let mut scan = Scan { started: world.now(), ..Scan::default() };
        let outcome = scan_once(world, node, name, settings.max_transactions as usize, &mut scan);
        let (now, count) = (world.now(), scan.transactions);
        let reader = &mut world.nodes[node].hosted_mut(name)?.reader;
        let scan = if outcome.is_ok() { scan } else { Scan { failed: true, started: scan.started, ..Scan::default() } };
        reader.record(Scan { ended: now, ..scan });
        if let Err(error) = &outcome {
            let (id, zero) = (reader.scans.last().map(|scan| scan.id), Lsn::default().text());
            let message = String::from_iter(error.message.chars().take(1024));
            reader.errors.push(row![
                id,
                7,
                datetime(now),
                error.number,
                error.severity,
                1,
                message,
                &zero,
                &zero,
                &zero
            ]);
            reader.errors.drain(..reader.errors.len().saturating_sub(KEPT));
        }
        outcome?;
        if count < settings.max_transactions as usize {
            return Ok(true);
        }
    }
    Ok(false)
}

fn scan_once(world: &mut World, node: usize, name: &str, limit: usize, scan: &mut Scan) -> Result<()> {
    world.nodes[node].injected("capture")?;
    let mut data = Database::clone(&world.nodes[node].hosted_mut(name)?.data);
    let (hardened, hardened_offset) = world.hardened(node, &data);
    let unread = data.enabled_cdc()?.unread.iter().take_while(|commit| commit.lsn <= hardened);
    let commits: Vec<_> = unread.take(limit).cloned().collect();
    let (mut rows, mut mapping) = (BTreeMap::new(), Vec::new());
    for commit in &commits {
        Writer { world, data: &mut data, rows: &mut rows, commit, scan }.transaction()?;
        let id = commit.first.0[4..].to_vec();
        mapping.push(row![commit.lsn, datetime(commit.began), datetime(commit.ended), id, commit.first, Value::Null]);
        (scan.last, scan.last_time) = (commit.lsn, Some(commit.ended));
    }
    (scan.first, scan.transactions) = (commits.first().map_or(Lsn::default(), |commit| commit.first), commits.len());
    let newest = data.mapping().and_then(|table| table.rows.last()?[2].ticks());
    let is_stale = newest.is_none_or(|time| scan.started - time > 300 * SECOND);
    if commits.is_empty() && is_stale && data.max_lsn() < Some(hardened) {
        mapping.push(row![
            hardened,
            datetime(scan.started),
            datetime(scan.started),
            vec![0],
            Lsn::default(),
            Value::Null
        ]);
    }
    let cdc = data.cdc_mut()?;
    let before = cdc.scanned;
    cdc.unread.trim(|commit| commit.lsn <= scan.last);
    cdc.start_instances(scan.last);
    cdc.scanned = cdc.unread.get((0, 0)).map_or(u64::MAX, |commit| commit.offset).min(hardened_offset).max(before);
    if mapping.is_empty() && cdc.scanned == before {
        return Ok(());
    }
    rows.insert(cdc.mapping, mapping.into_iter().map(|row| Change { old: None, new: Some(row) }).collect());
    let count = rows.values().map(Vec::len).sum::<usize>() as u64;
    for (table, changes) in rows {
        data.table_mut(table)?.apply(&changes)?;
    }
    if count > 0 {
        ensure!(
            !data.log.full || world.log_has_room(node, name),
            9002,
            "The transaction log for database '{name}' is full."
        );
        data.log = world.nodes[node].hosted_mut(name)?.data.log.clone();
        data.log.append(count + 2, 200 + count * 20);
    }
    world.alter(node, name, |stored| {
        *stored = data;
        Ok(())
    })
}

impl World {
    fn log_has_room(&mut self, node: usize, name: &str) -> bool {
        self.reserve_log(node, name, 0).is_ok()
    }
}

/// Turns one transaction into change rows, gathered by change table.
struct Writer<'a> {
    world: &'a World,
    data: &'a mut Database,
    rows: &'a mut BTreeMap<i32, Vec<Change>>,
    commit: &'a Commit,
    scan: &'a mut Scan,
}

/// One change row's operation, `__$seqval`, `__$command_id` and change.
type Step<'a> = (i32, Lsn, i32, &'a Change);

impl Writer<'_> {
    fn transaction(&mut self) -> Result<()> {
        let (instances, commit) = (self.data.enabled_cdc()?.instances.clone(), self.commit);
        let (mut record, mut commands, mut enabled) = (commit.first, BTreeMap::new(), Vec::new());
        for edit in &commit.edits {
            let live =
                |instance: &&Arc<Instance>| instance.born < Some(commit.lsn) || enabled.contains(&instance.table);
            let own: Vec<_> =
                instances.iter().filter(|instance| Some(instance.source) == edit.table()).filter(live).collect();
            match edit {
                Edit::Rows { table, changes, .. } => {
                    let counter = if self.world.switch("command_id_spans_tables") { 0 } else { table.id };
                    let steps = self.steps(table, changes, &mut record, commands.entry(counter).or_insert(0));
                    own.into_iter().for_each(|instance| self.write(instance, table, &steps));
                    self.scan.commands += steps.len();
                }
                Edit::Define { note: Note::Enabled(table), .. } => enabled.push(*table),
                Edit::Define { note: Note::Ddl(text, retyped), .. } => {
                    own.into_iter().try_for_each(|instance| self.ddl(instance, text, *retyped))?;
                }
                Edit::Define { .. } => {}
            }
        }
        Ok(())
    }

    /// A statement that changes a key is logged as all its deletes, then all its inserts.
    fn steps<'c>(&self, table: &Table, changes: &'c [Change], record: &mut Lsn, command: &mut i32) -> Vec<Step<'c>> {
        let splits = |index: &&crate::store::Index| {
            index.primary || index.id == 1 || (index.unique && self.world.switch("unique_update_is_split"))
        };
        let keys: Vec<usize> = table.indexes.iter().filter(splits).flat_map(|index| table.places(index)).collect();
        let shares = self.world.switch("update_images_share_command_id");
        let (mut steps, mut inserts) = (Vec::with_capacity(changes.len()), Vec::new());
        for change in changes {
            (*record, *command) = (record.after(1), *command + 1);
            match (&change.old, &change.new) {
                (Some(old), Some(new)) if keys.iter().all(|place| old[*place] == new[*place]) => {
                    steps.push((3, *record, *command, change));
                    *command += i32::from(!shares);
                    steps.push((4, *record, *command, change));
                }
                (Some(_), new) => {
                    steps.push((1, *record, *command, change));
                    inserts.extend(new.as_ref().map(|_| (*record, change)));
                }
                (None, _) => steps.push((2, *record, *command, change)),
            }
        }
        for (record, change) in inserts {
            *command += 1;
            steps.push((2, record, *command, change));
        }
        steps
    }

    fn write(&mut self, instance: &Instance, table: &Table, steps: &[Step]) {
        let place = |id: i32| table.columns.iter().position(|column| column.id == id && column.computed.is_none());
        let places: Vec<_> = instance.columns.iter().map(|column| place(column.id)).collect();
        let length = (places.len() + usize::from(self.world.switch("mask_has_spare_byte"))).div_ceil(8);
        let mask = |changed: &dyn Fn(Option<usize>) -> bool| {
            let mut mask = vec![0u8; length];
            for (bit, _) in places.iter().enumerate().filter(|(_, place)| changed(**place)) {
                mask[length - 1 - bit / 8] |= 1 << (bit % 8);
            }
            mask
        };
        let (lsn, full, rows) =
            (Value::from(self.commit.lsn), Value::from(mask(&|_| true)), self.rows.entry(instance.table).or_default());
        let (keeps_unchanged, hides_xml) =
            (self.world.switch("unchanged_update_is_captured"), self.world.switch("xml_is_like_max"));
        for &(operation, record, command, change) in steps {
            let Some(image) = (if operation % 2 == 1 { &change.old } else { &change.new }) else { continue };
            let changed = |place: usize| {
                change.old.as_ref().zip(change.new.as_ref()).is_none_or(|(old, new)| old[place] != new[place])
            };
            let mask = if operation < 3 { full.clone() } else { mask(&|place| place.is_some_and(changed)).into() };
            if !keeps_unchanged && mask.bytes().is_some_and(|mask| mask.iter().all(|byte| *byte == 0)) {
                continue;
            }
            let recorded = |place: &usize| {
                let ty = table.columns[*place].ty;
                let unchanged_is_left_out = ty.is_max() || (hides_xml && ty.kind == Kind::Xml);
                match operation {
                    1 | 3 if ty.is_legacy_lob() => false,
                    3 if unchanged_is_left_out => changed(*place),
                    _ => true,
                }
            };
            let values =
                places.iter().map(|place| place.filter(recorded).map_or(Value::Null, |place| image[place].clone()));
            let leading = [lsn.clone(), Value::Null, record.into(), operation.into(), mask];
            rows.push(Change {
                old: None,
                new: Some(leading.into_iter().chain(values).chain([command.into(), Value::Null]).collect()),
            });
        }
    }

    /// Records DDL. A new type is given to the change table too, and stops capture if an old row does not fit it.
    fn ddl(&mut self, instance: &Instance, text: &str, retyped: Option<(i32, Type)>) -> Result<()> {
        let target =
            retyped.and_then(|(id, ty)| Some((instance.columns.iter().position(|column| column.id == id)?, ty)));
        if let Some((ordinal, ty)) = target {
            let (table, place) = (self.data.table_mut(instance.table)?, LEADING_COLUMNS + ordinal);
            table.apply(&self.rows.remove(&instance.table).unwrap_or_default())?;
            let from = std::mem::replace(&mut Arc::make_mut(&mut table.columns)[place].ty, ty);
            table.rebuild(|row| {
                let mut values = row.to_vec();
                values[place] = store(row[place].clone(), from, ty)?;
                Ok(Some(values.into()))
            })?;
            let own = |other: &Instance| other.table == instance.table;
            self.data.cdc_mut()?.change_instances(own, |own| own.columns[ordinal].type_name = ty.name());
        }
        let (lsn, time) = (self.commit.lsn, datetime(self.commit.ended));
        self.data.cdc_mut()?.history.push(row![instance.source, instance.table, target.is_some(), text, lsn, time]);
        self.scan.schema_changes += 1;
        Ok(())
    }
}
