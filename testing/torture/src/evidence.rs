//! What was committed and what arrived, as read back after a run.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    io::Result,
};

use serde::{Deserialize, de::DeserializeOwned};
use wakeline_sandbox::Postgres;

use crate::rig::Rig;

const TABLES: [&str; 5] = ["plain", "scratch", "keyless", "parted", "tracked"];

/// Every write takes a new `v`, so no two changes are alike.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub struct Row {
    pub id: i32,
    pub v: i64,
    pub note: Option<String>,
    pub extra: Option<i32>,
}

/// With neither row, it is a truncation.
#[derive(Debug, Clone, Deserialize)]
pub struct Change {
    pub table: String,
    /// Names its transaction.
    pub commit: String,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Event {
    pub id: String,
    pub op: char,
    pub reason: Option<String>,
    pub source: Source,
    /// A tracked delete has only the key here.
    pub before: serde_json::Value,
    pub after: Option<Row>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Source {
    pub table: String,
    pub commit_lsn: Option<String>,
}

/// Each table's rows, sorted.
pub type Tables = BTreeMap<String, Vec<Row>>;

#[derive(Clone)]
pub struct Evidence {
    /// From the ledger, in the order in which the changes were made.
    pub committed: Vec<Change>,
    pub tables: Tables,
    pub change_rows: Vec<Change>,
    pub file: Vec<Event>,
    pub webhook: Vec<Event>,
    pub mirror: Tables,
    pub purged_rows: usize,
}

impl Evidence {
    pub(crate) fn gather(rig: &Rig) -> Result<Self> {
        let source = rig.primary();
        let ledger = "SELECT json_build_object('table', name, 'commit', xid::text, 'before', before, 'after', after) \
                      FROM ledger ORDER BY n";
        Ok(Self {
            committed: parse(&source.sql(ledger)?)?,
            tables: tables(source)?,
            change_rows: parse(&source.sql(include_str!("../sql/change_rows.sql"))?)?,
            file: parse(&fs::read_to_string(rig.file())?)?,
            webhook: rig.webhook.receiver.lock().unwrap().events.clone(),
            mirror: tables(&rig.mirror)?,
            purged_rows: serde_json::from_str(&source.sql("SELECT count(*) FROM purged")?)?,
        })
    }

    pub fn summary(&self) -> String {
        let commits: HashSet<_> = self.committed.iter().map(|change| &change.commit).collect();
        let ids: HashSet<_> = self.webhook.iter().map(|event| &event.id).collect();
        format!(
            "{} changes in {} transactions, {} resyncs, {} change rows cleaned up, {} events sent to the webhook again",
            self.committed.len(),
            commits.len(),
            self.file.iter().filter(|event| event.reason.as_deref() == Some("resync")).count(),
            self.purged_rows,
            self.webhook.len() - ids.len()
        )
    }
}

fn parse<T: DeserializeOwned>(lines: &str) -> Result<Vec<T>> {
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

fn tables(server: &Postgres) -> Result<Tables> {
    let rows = |table| parse(&server.sql(&format!("SELECT to_json(t) FROM {table} t ORDER BY id, v"))?);
    TABLES.into_iter().map(|table| Ok((table.to_owned(), rows(table)?))).collect()
}
