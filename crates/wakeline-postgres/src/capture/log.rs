//! Reading the log, in whichever of two ways suits the moment.
//!
//! The replication protocol has the lowest latency, but the server makes a system call for each
//! message. The SQL function decodes a backlog about three times as fast, and is the only safe way
//! where `synchronous_standby_names` could take our connection for a standby.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::BufMut;
use futures::FutureExt;
use serde::Deserialize;
use tokio::sync::watch;
use wakeline_core::{Error, Result};

use super::{Job, copy::Format, decoder::Decoder, pgoutput::Envelope};
use crate::{
    connection::{Connection, Failure, Frame, Host, Pool, Purpose},
    lsn::Lsn,
    sql::{fill, literal},
    wire::Input,
};

const SMALLEST_WINDOW: u64 = 16 << 20;
/// The server spools a window's changes to a temporary file.
const LARGEST_WINDOW: u64 = 1 << 30;
const POLL_PAUSE: Duration = Duration::from_millis(20);
/// Under steady load, commits are this far apart: each costs the server as much as a hundred rows.
const COMMIT_INTERVAL: Duration = Duration::from_millis(20);
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
/// How often the stream asks for a keepalive, so that an idle one is still heard from.
const PULSE_INTERVAL: Duration = Duration::from_secs(4);
const CONFIRM_INTERVAL: Duration = Duration::from_secs(5);
/// Log with nothing to capture is released once there is this much. Storing the position makes less, so idleness stays idle.
const IDLE_BYTES: u64 = 16 << 10;
const IDLE_INTERVAL: Duration = Duration::from_secs(3);

/// The two ends of the log that the slot holds.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct Extent {
    /// Every call of the SQL function reads again from here, which a long transaction pins.
    pub restart_lsn: Option<Lsn>,
    pub flush_lsn: Lsn,
}

pub struct LogReader<'a> {
    pub decoder: Decoder<'a>,
    pool: &'a Pool,
    host: &'a Host,
    job: &'a Job,
    /// Refreshed every second.
    extent: watch::Receiver<Extent>,
    /// Set when the server could not spool a window.
    pub must_stream: bool,
    /// Set when the log holds a change that can never be read.
    pub impassable: Option<String>,
    /// Set by each message from the log, and cleared by whoever watches for silence.
    pub heard: Arc<AtomicBool>,
    batches: u32,
    idle_since: Instant,
    commit_due: Instant,
}

impl<'a> LogReader<'a> {
    pub fn new(
        decoder: Decoder<'a>,
        pool: &'a Pool,
        host: &'a Host,
        job: &'a Job,
        extent: watch::Receiver<Extent>,
    ) -> Self {
        Self {
            decoder,
            pool,
            host,
            job,
            extent,
            must_stream: false,
            impassable: None,
            heard: Arc::default(),
            batches: 0,
            idle_since: Instant::now(),
            commit_due: Instant::now(),
        }
    }

    /// Returns only when a job that is not continuous has had its turn.
    pub async fn run(&mut self) -> Result<()> {
        let mut connection = None;
        loop {
            let extent = self.measure().await?;
            if self.job.may_stream() && !self.has_backlog(extent) {
                connection = None;
                self.stream().await?;
                continue;
            }
            let started = Instant::now();
            let has_turn_left =
                extent.flush_lsn <= self.decoder.position || self.drain(&mut connection, extent).await?;
            self.release_idle_log().await?;
            if !(has_turn_left && self.job.continuous) {
                return Ok(());
            }
            if !self.job.may_stream() {
                self.batches = 0;
                let pause = started.elapsed().clamp(POLL_PAUSE, Duration::from_millis(500));
                tokio::time::sleep(pause.max(Duration::from_secs(self.job.pollinginterval))).await;
            }
        }
    }

    async fn measure(&mut self) -> Result<Extent> {
        Ok(self.decoder.store.idle_connection().await?.row(sql!("capture/extent"), &[]).await?)
    }

    fn reread_bytes(&self, extent: Extent, from: Lsn) -> u64 {
        extent.restart_lsn.map_or(0, |restart| from.bytes_after(restart))
    }

    fn has_backlog(&self, extent: Extent) -> bool {
        let position = self.decoder.position;
        !self.must_stream
            && extent.flush_lsn.bytes_after(position) > SMALLEST_WINDOW.max(self.reread_bytes(extent, position) / 2)
    }

    async fn connect(&self, purpose: Purpose) -> Result<Connection> {
        Ok(Connection::open(&self.pool.settings, self.host, &self.pool.database, purpose).await?)
    }

    fn is_binary(&self) -> &'static str {
        if self.decoder.store.format == Format::Binary { "true" } else { "false" }
    }

    /// Stores a position that has only passed other tables' log, so that the slot can let go of it.
    async fn release_idle_log(&mut self) -> Result<()> {
        let passed = self.decoder.position.bytes_after(self.decoder.store.stored);
        // The slot's low end moves only when it is confirmed beyond a later record.
        let is_held = self.reread_bytes(*self.extent.borrow(), self.decoder.position) > SMALLEST_WINDOW;
        if self.idle_since.elapsed() >= IDLE_INTERVAL && (passed > IDLE_BYTES || passed > 0 && is_held) {
            self.idle_since = Instant::now();
            self.decoder.store_position().await?;
        }
        Ok(())
    }

    /// Follows the replication stream until a backlog makes the other way faster.
    async fn stream(&mut self) -> Result<()> {
        let mut connection = self.connect(Purpose::Replication).await?;
        // A slow write must not time the stream out. Whoever takes over ends a dead process's connections.
        connection.script("SET wal_sender_timeout = 0").await?;
        let stored = self.decoder.store.stored.to_string();
        self.decoder.store.idle_connection().await?.execute("SELECT wakeline.await_slot()", &[]).await?;
        connection.send(&fill(
            sql!("capture/stream"),
            &[("slot", &self.job.slot), ("from", &stored), ("binary", self.is_binary())],
        ))?;
        connection.frame().await?;
        // Only now can nobody else move the slot.
        self.decoder.store.idle_connection().await?.execute("SELECT wakeline.require_continuity()", &[]).await?;

        let (mut status_due, mut confirmed) = (Instant::now(), Lsn(0));
        let mut pulse_due = Instant::now() + PULSE_INTERVAL;
        loop {
            let frame = match tokio::task::unconstrained(connection.frame()).now_or_never() {
                Some(frame) => Some(frame),
                None => self.await_frame(&mut connection).await?,
            };
            let mut wants_reply = false;
            match frame.transpose().map_err(|failure| self.note(failure))? {
                Some(Frame { tag: b'd', body }) => match Envelope::open(&body)? {
                    Envelope::Data { lsn, message } => {
                        self.heard.store(true, Ordering::Relaxed);
                        self.decoder.decode(lsn, message).await?;
                    }
                    Envelope::Keepalive { lsn, wants_reply: wanted } => {
                        // It says nothing for a write that is still unanswered.
                        self.heard.fetch_or(!self.decoder.store.is_in_flight(), Ordering::Relaxed);
                        self.decoder.reach(lsn);
                        wants_reply = wanted;
                    }
                },
                Some(_) => return Err(Error::transient("the server ended the replication stream")),
                None => {}
            }
            if wants_reply || self.decoder.is_between_transactions() && Instant::now() >= status_due {
                status_due = Instant::now() + STATUS_INTERVAL;
                self.release_idle_log().await?;
                let is_pulse = Instant::now() >= pulse_due;
                if is_pulse {
                    pulse_due = Instant::now() + PULSE_INTERVAL;
                }
                if wants_reply || is_pulse || confirmed != self.decoder.store.stored {
                    confirmed = self.decoder.store.stored;
                    connection.send_copy(&standby_status(confirmed, is_pulse)).await?;
                    connection.flush().await?;
                }
                let extent = *self.extent.borrow();
                if self.decoder.is_between_transactions() && self.has_backlog(extent) {
                    return self.decoder.flush().await;
                }
            }
        }
    }

    /// Hands on what has been decoded, and waits a while for more.
    async fn await_frame(&mut self, connection: &mut Connection) -> Result<Option<Result<Frame, Failure>>> {
        let mut wake = Instant::now() + STATUS_INTERVAL;
        let is_between = self.decoder.is_between_transactions();
        let store = &mut self.decoder.store;
        if let Some(end) = store.pending_end().filter(|_| is_between) {
            // A commit that waits for a standby may yet be lost, so there only the change tables can tell.
            if !self.job.has_synchronous_standby {
                store.preview();
            }
            if !store.is_in_flight() && Instant::now() >= self.commit_due {
                self.commit_due = Instant::now() + COMMIT_INTERVAL;
                store.commit(end).await?;
            } else if !store.is_in_flight() {
                wake = self.commit_due;
            }
        }
        Ok(tokio::select! {
            frame = connection.frame() => Some(frame),
            settled = store.settle(), if store.is_in_flight() => settled.map(|()| None)?,
            () = tokio::time::sleep_until(wake.into()) => None,
        })
    }

    /// Reads up to the end of `extent` through the SQL function. Returns false if the job's turn ended first.
    ///
    /// A call decodes its whole window before it returns a row. So while one window is stored, the
    /// next is decoded on a temporary copy of the slot, if the server has one to spare. A window is
    /// twice as long as the log that its call must read again, which keeps the total work linear.
    async fn drain(&mut self, spare: &mut Option<Connection>, mut extent: Extent) -> Result<bool> {
        let target = extent.flush_lsn;
        let mut ahead: Option<(Connection, Lsn)> = None;
        let mut confirmed_at = Instant::now();
        while self.decoder.position < target {
            let end_from = |from: Lsn| {
                let length = (2 * self.reread_bytes(extent, from)).clamp(SMALLEST_WINDOW, LARGEST_WINDOW);
                // A short last window would read everything again for little.
                if target.bytes_after(from) < length + length / 2 { target } else { Lsn(from.0 + length) }
            };
            let is_copy = ahead.is_some();
            let (mut connection, end) = match ahead.take() {
                Some(window) => window,
                None => {
                    let mut connection = match spare.take() {
                        Some(connection) => connection,
                        None => self.connect(Purpose::Capture).await?,
                    };
                    let end = end_from(self.decoder.position);
                    connection.execute("SELECT wakeline.await_slot()", &[]).await?;
                    self.request(&mut connection, &self.job.slot, self.decoder.store.stored, end).await?;
                    (connection, end)
                }
            };
            if end < target && !self.job.is_paced() {
                let mut scout = self.connect(Purpose::Capture).await?;
                if let Ok(slot) = scout.value::<String>(sql!("capture/copy_slot"), &[]).await {
                    self.request(&mut scout, &slot, end, end_from(end)).await?;
                    ahead = Some((scout, end_from(end)));
                }
            }
            self.decoder.store.is_hurried = !self.job.is_paced();
            if !self.consume(&mut connection).await? {
                return Ok(false);
            }
            self.decoder.store.is_hurried = false;
            self.decoder.reach(end);
            if end < target || self.decoder.store.has_unflushed {
                self.decoder.store_position().await?;
            }
            if end < target && (ahead.is_none() || confirmed_at.elapsed() >= CONFIRM_INTERVAL) {
                confirmed_at = Instant::now();
                connection.execute("SELECT wakeline.confirm()", &[]).await?;
                extent = self.measure().await?;
            }
            *spare = (!is_copy).then_some(connection);
        }
        self.decoder.flush().await?;
        Ok(true)
    }

    async fn request(&self, connection: &mut Connection, slot: &str, from: Lsn, end: Lsn) -> Result<()> {
        let pieces = [
            ("slot", &*literal(slot)),
            ("from", &from.to_string()),
            ("end", &end.to_string()),
            ("binary", self.is_binary()),
        ];
        connection.send(&fill(sql!("capture/peek"), &pieces))?;
        Ok(connection.flush().await?)
    }

    async fn consume(&mut self, connection: &mut Connection) -> Result<bool> {
        while let Some(row) = connection.copied_row().await.map_err(|failure| self.note(failure))? {
            self.heard.store(true, Ordering::Relaxed);
            let mut input = Input(&row);
            input.take(2)?;
            let (lsn, data) = (Lsn(input.value()?.u64()?), input.value()?.0);
            self.batches += u32::from(self.decoder.decode(lsn, data).await?);
            if self.job.is_paced() && self.batches >= self.job.maxscans {
                self.batches = 0;
                self.decoder.flush().await?;
                if !self.job.continuous {
                    return Ok(false);
                }
                tokio::time::sleep(Duration::from_secs(self.job.pollinginterval)).await;
            }
        }
        connection.finish().await?;
        Ok(true)
    }

    /// Learns from the server's failure to decode.
    fn note(&mut self, failure: Failure) -> Error {
        // The stream needs no temporary file, so it can go on where `temp_file_limit` or the disk stops a window.
        self.must_stream |= failure.is("53");
        // A change of over 1 GB, or text with no UTF-8 form, fails in the same way every time.
        if ["54000", "22P05", "22021"].iter().any(|code| failure.is(code)) {
            self.impassable = Some(format!("the server cannot decode a change: {}", failure.error.message));
        }
        failure.into()
    }
}

fn standby_status(confirmed: Lsn, wants_reply: bool) -> Vec<u8> {
    let mut status = vec![b'r'];
    let now = jiff::Timestamp::now().as_microsecond() - crate::values::EPOCH_MICROS;
    [confirmed.0, confirmed.0, confirmed.0, now as u64].into_iter().for_each(|field| status.put_u64(field));
    status.push(wants_reply.into());
    status
}
