//! Chooses what a pipeline delivers of each batch.

use std::sync::Arc;

use wakeline_core::{Batch, Change, Entry, Op, Row};

use crate::PipelineSettings;

pub(crate) struct Shaper {
    skip_contexts: Vec<String>,
}

impl Shaper {
    pub fn new(settings: &PipelineSettings) -> Self {
        Self { skip_contexts: settings.skip_contexts.clone() }
    }

    fn keeps(&self, change: &Change<'_>) -> bool {
        let is_skipped = change.commit.context.as_ref().is_some_and(|context| self.skip_contexts.contains(context));
        !is_skipped || matches!(change.op, Op::Truncate | Op::Resync)
    }

    /// The result lists the same tables in the same order.
    pub fn apply(&self, batch: Arc<Batch>) -> Arc<Batch> {
        if self.skip_contexts.is_empty() || batch.changes().all(|change| self.keeps(&change)) {
            return batch;
        }
        let mut shaped = Batch::default();
        for table in batch.tables() {
            shaped.add_table(table);
        }
        for change in batch.changes().filter(|change| self.keeps(change)) {
            if shaped.last_commit() != Some(change.commit) {
                shaped.push_commit(change.commit.clone());
            }
            let mut copy = |row: Row<'_>| {
                let id = shaped.start_row();
                for column in 0..change.table.columns.len() {
                    shaped.push_value(row.value(column));
                    if row.is_changed(column) {
                        shaped.mark_changed(id, column);
                    }
                }
                id
            };
            let (before, after) = (change.before.map(&mut copy), change.after.map(&mut copy));
            let Change { op, table_index: table, sequence, knows_changed, .. } = change;
            shaped.push(Entry { op, table, sequence, before, after, knows_changed });
        }
        Arc::new(shaped)
    }
}
