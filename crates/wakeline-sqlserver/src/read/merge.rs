//! Merges tables into one stream in commit order, over one connection and in bounded memory.
//!
//! Reading goes in rounds, each up to a position that is complete for every table. Invariant: a table that
//! still has changes in the round has its next one in `heads`, so the least of those is the next of all,
//! and every commit before it has been delivered whole.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;
use wakeline_core::{Batch, Bookmark, Commit, Entry, Op, Page, Position, Reader, Result, Table};

/// What all tables together may hold between the server and the next page.
const BUFFER_BYTES: usize = 8 << 20;
const MIN_BUFFER_BYTES: usize = 32 << 10;
/// Polls come quickly after a change, and slow down while nothing happens.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// Where a change lies in its table's feed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Place {
    /// The commit's LSN or version.
    pub commit: u128,
    /// Orders the changes of different tables within a commit.
    pub seqval: u128,
    pub command: Option<i32>,
    pub operation: u8,
}

/// Consecutive changes of one table.
pub struct Run {
    pub batch: Batch,
    pub places: Vec<Place>,
}

/// What one query gave.
#[derive(Default)]
pub struct Fill {
    pub runs: VecDeque<Run>,
    /// The table has nothing more in this round.
    pub is_last: bool,
}

/// One kind of feed. Its tables are numbered.
#[async_trait]
pub trait Rounds: Send {
    /// Checks that nothing was lost, and returns the tables that have changes. `None` if there is nothing to do.
    async fn open(&mut self) -> Result<Option<Vec<usize>>>;

    /// Reads about `bytes` more of a table, in batches of `batch_size`, and checks again that nothing was lost.
    async fn fill(&mut self, table: usize, bytes: usize, batch_size: usize) -> Result<Fill>;

    fn delivered(&mut self, table: usize, place: Place, commit: &Commit);

    /// Notes that every commit before `next` was delivered. Returns whether a reader could resume here.
    fn reached(&mut self, next: u128) -> bool;

    /// Ends a round that was delivered whole, adding any `Op::Resync`. Returns whether it went up to the head.
    async fn close(&mut self, batch: &mut Batch) -> Result<bool>;

    fn bookmark(&self) -> Bookmark;
}

pub struct Merge<R> {
    rounds: R,
    batch_size: usize,
    /// For each table of the open round: its number, its buffer, and the next change in the first run.
    lanes: Vec<(usize, Fill, usize)>,
    heads: BinaryHeap<Reverse<(u128, u128, usize)>>,
    /// The last page had no bookmark, so the next one ends as soon as it can have one.
    owes_bookmark: bool,
    pause: Duration,
    polled_at: Instant,
}

impl<R: Rounds> Merge<R> {
    pub fn new(rounds: R, batch_size: usize) -> Self {
        let (lanes, heads, polled_at) = (Vec::new(), BinaryHeap::new(), Instant::now());
        Self { rounds, batch_size: batch_size.max(1), lanes, heads, owes_bookmark: false, pause: MIN_PAUSE, polled_at }
    }

    async fn refill(&mut self, lane: usize) -> Result<()> {
        let bytes = (BUFFER_BYTES / self.lanes.len()).max(MIN_BUFFER_BYTES);
        let (table, fill, _) = &mut self.lanes[lane];
        while fill.runs.is_empty() && !fill.is_last {
            *fill = self.rounds.fill(*table, bytes, self.batch_size).await?;
            fill.runs.retain(|run| !run.places.is_empty());
        }
        self.enqueue(lane);
        Ok(())
    }

    fn enqueue(&mut self, lane: usize) {
        let (_, fill, next) = &self.lanes[lane];
        self.heads
            .extend(fill.runs.front().map(|run| Reverse((run.places[*next].commit, run.places[*next].seqval, lane))));
    }

    fn next_commit(&self) -> Option<u128> {
        self.heads.peek().map(|Reverse((commit, ..))| *commit)
    }

    async fn take(&mut self) -> Result<Batch> {
        let mut batch = Batch::default();
        while let Some(Reverse((commit, _, lane))) = self.heads.pop() {
            let rival = self.next_commit();
            let (table, fill, next) = &mut self.lanes[lane];
            let Run { batch: run, places } = fill.runs.front_mut().expect("a head has a run");
            // A run that nothing interleaves with becomes the page as it is, without a copy.
            let is_whole = *next == 0
                && batch.is_empty()
                && !self.owes_bookmark
                && rival.is_none_or(|rival| places[places.len() - 1].commit < rival);
            if is_whole {
                (batch, *next) = (std::mem::take(run), places.len());
            } else {
                batch.push_change(&run.change(*next));
                *next += 1;
            }
            self.rounds.delivered(*table, places[*next - 1], batch.change(batch.len() - 1).commit);
            if *next == places.len() {
                fill.runs.pop_front();
                *next = 0;
                self.refill(lane).await?;
            } else {
                self.enqueue(lane);
            }
            if is_whole || batch.is_full(self.batch_size) || self.owes_bookmark && self.next_commit() != Some(commit) {
                break;
            }
        }
        Ok(batch)
    }
}

#[async_trait]
impl<R: Rounds> Reader for Merge<R> {
    async fn next(&mut self) -> Result<Page> {
        let is_new_round = self.heads.is_empty();
        if is_new_round {
            self.polled_at = Instant::now();
            let Some(tables) = self.rounds.open().await? else {
                self.pause = (self.pause * 2).min(MAX_PAUSE);
                return Ok(Page { batch: Arc::default(), bookmark: Some(self.rounds.bookmark()), at_head: true });
            };
            self.pause = MIN_PAUSE;
            self.lanes = tables.into_iter().map(|table| (table, Fill::default(), 0)).collect();
            for lane in 0..self.lanes.len() {
                self.refill(lane).await?;
            }
        }
        let mut batch = self.take().await?;
        let (can_resume, at_head) = match self.next_commit() {
            Some(next) => (self.rounds.reached(next), false),
            // The head that an earlier call saw may have moved since.
            None => (true, self.rounds.close(&mut batch).await? && is_new_round),
        };
        self.owes_bookmark = !can_resume;
        Ok(Page { batch: Arc::new(batch), bookmark: can_resume.then(|| self.rounds.bookmark()), at_head })
    }

    async fn wait(&mut self) {
        tokio::time::sleep_until(self.polled_at + self.pause).await;
    }
}

/// Asks for a new snapshot of `table`.
pub fn push_resync(batch: &mut Batch, table: &Arc<Table>, position: Position, time: Timestamp) {
    let table = batch.add_table(table);
    batch.push_commit(Commit { position, time, stamp: 0, context: None });
    batch.push(Entry { op: Op::Resync, table, sequence: Some(0), before: None, after: None, knows_changed: false });
}
