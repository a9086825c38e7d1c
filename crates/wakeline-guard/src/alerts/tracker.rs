//! Turns a run of reports into the starts and ends of problems. No I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wakeline_core::health::{Finding, Severity};

use crate::Report;

/// A change must last this many ticks, so that a blip, or a figure at its threshold, wakes nobody.
const CONFIRM: u32 = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    /// The same for a problem's start and end, and from every guard with the same configuration.
    pub key: String,
    pub resolved: bool,
    pub at: Timestamp,
    pub server: String,
    pub database: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
}

impl Event {
    pub fn place(&self) -> String {
        self.database.as_ref().map_or(self.server.clone(), |database| format!("{}/{database}", self.server))
    }

    pub fn headline(&self) -> String {
        let Finding { check, subject, severity, what, .. } = &self.finding;
        let state = if self.resolved { "resolved" } else { severity.as_str() };
        let subject = subject.as_ref().map(|subject| format!(" {subject}")).unwrap_or_default();
        format!("[{state}] {}: {check}{subject}: {what}", self.place())
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tracker {
    open: BTreeMap<String, Event>,
    /// For how many ticks in a row each problem has differed from what was last said of it.
    #[serde(skip)]
    differing: BTreeMap<String, u32>,
}

impl Tracker {
    /// A warning that turns critical starts again under the same key, since that calls for more haste.
    pub fn update(&mut self, report: &Report, at_once: bool) -> Vec<Event> {
        let at = report.at.unwrap_or_default();
        let mut present = BTreeMap::new();
        for (server, database, finding) in report.findings().filter(|(.., found)| found.severity >= Severity::Warning) {
            let database = database.map(|database| database.name.clone());
            let parts = [Some(&server.name), database.as_ref(), Some(&finding.check), finding.subject.as_ref()];
            let key = parts.map(|part| part.map_or("", String::as_str)).join("/");
            let (server, finding) = (server.name.clone(), finding.clone());
            present.entry(key.clone()).or_insert(Event { key, resolved: false, at, server, database, finding });
        }
        let ended = self.open.values().filter(|open| !present.contains_key(&open.key) && was_checked(report, open));
        let mut changes: Vec<_> = ended.map(|open| Event { resolved: true, at, ..open.clone() }).collect();
        changes.extend(present.into_values().filter(|event| {
            self.open.get(&event.key).is_none_or(|open| event.finding.severity > open.finding.severity)
        }));

        let before = std::mem::take(&mut self.differing);
        changes.retain(|event| {
            let ticks = before.get(&event.key).unwrap_or(&0) + 1;
            let confirmed = at_once || ticks >= CONFIRM;
            match (confirmed, event.resolved) {
                (false, _) => drop(self.differing.insert(event.key.clone(), ticks)),
                (true, false) => drop(self.open.insert(event.key.clone(), event.clone())),
                (true, true) => drop(self.open.remove(&event.key)),
            }
            confirmed
        });
        changes
    }
}

/// A problem has not ended merely because its database can no longer be seen.
fn was_checked(report: &Report, open: &Event) -> bool {
    let Some((server, name)) = report.servers.iter().find(|it| it.name == open.server).zip(open.database.as_ref())
    else {
        return true;
    };
    match server.databases.iter().find(|database| database.name == *name) {
        Some(database) => database.facts.as_ref().is_some_and(|facts| facts.primary.is_some()),
        None => server.findings.is_empty(),
    }
}
