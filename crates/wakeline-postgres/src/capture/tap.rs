//! What capture has just committed, kept in memory so that a reader at the head need not fetch it back.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tokio::sync::watch;

use crate::{
    lsn::{Cursor, Lsn},
    segment::Segment,
};

const KEPT_BYTES: usize = 8 << 20;
const KEPT_SEGMENTS: usize = 256;

#[derive(Default)]
pub struct Tap {
    recent: watch::Sender<Recent>,
    /// How many calls in this process are running the jobs, or standing by to.
    runners: AtomicUsize,
}

#[derive(Default)]
pub struct Recent {
    /// When the server that capture writes to started; `None` while this process is not capturing.
    server: Option<String>,
    /// The newest commit stored.
    head: Lsn,
    /// Each with the commit that precedes it.
    segments: VecDeque<(Lsn, Arc<Segment>)>,
}

/// What the tap knows of the history after some place.
pub enum Next {
    Segment(Arc<Segment>),
    Nothing,
    Unknown,
}

impl Tap {
    pub fn subscribe(&self) -> watch::Receiver<Recent> {
        self.recent.subscribe()
    }

    pub fn has_runner(&self) -> bool {
        self.runners.load(Ordering::Relaxed) > 0
    }

    /// Counts a runner until the result is dropped.
    pub(super) fn add_runner(&self) -> impl Drop + '_ {
        self.runners.fetch_add(1, Ordering::Relaxed);
        OnDrop(|| _ = self.runners.fetch_sub(1, Ordering::Relaxed))
    }

    /// Vouches for the history of `server` until the result is dropped.
    pub(super) fn open(&self, server: &str, head: Lsn) -> impl Drop + use<'_> {
        self.recent.send_replace(Recent { server: Some(server.to_owned()), head, segments: VecDeque::new() });
        OnDrop(|| _ = self.recent.send_replace(Recent::default()))
    }

    /// Announces a commit, with its rows if they are all in `segment`.
    pub(super) fn publish(&self, head: Lsn, segment: Option<Segment>) {
        self.recent.send_modify(|recent| {
            recent.segments.extend(segment.map(|segment| (recent.head, Arc::new(segment))));
            recent.head = head;
            let mut bytes: usize = recent.segments.iter().map(|(_, segment)| segment.bytes()).sum();
            while bytes > KEPT_BYTES || recent.segments.len() > KEPT_SEGMENTS {
                bytes -= recent.segments.pop_front().map_or(0, |(_, segment)| segment.bytes());
            }
        });
    }
}

impl Recent {
    /// Whether this process is capturing, and has yet to announce the commit at `lsn`.
    pub fn trails(&self, lsn: Lsn) -> bool {
        self.server.is_some() && self.head < lsn
    }

    /// A reader passes the server that it proved its bookmark against: after a failover, the tap is of another history.
    pub fn after(&self, server: &str, cursor: Cursor) -> Next {
        if self.server.as_deref() != Some(server) {
            return Next::Unknown;
        }
        if cursor >= Cursor::end_of(self.head) {
            return Next::Nothing;
        }
        let found = self
            .segments
            .iter()
            .rfind(|(previous, segment)| (Cursor::end_of(*previous)..segment.end).contains(&cursor));
        found.map_or(Next::Unknown, |(_, segment)| Next::Segment(segment.clone()))
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0()
    }
}
