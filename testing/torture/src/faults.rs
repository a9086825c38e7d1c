//! The faults. Each is over when `inject` returns.

use std::{io::Result, iter, thread, time::Duration};

use rand::{Rng, rngs::StdRng, seq::SliceRandom};

use crate::{proxy::Proxy, rig::Rig, webhook::Mood};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    KillInBacklog,
    ServerCrash,
    Promotion,
    CutConnections,
    SilentConnections,
    FullSink,
    FullCheckpoint,
    WebhookOutage,
    MirrorCrash,
    Cleanup,
}

/// Each fault, and how often it comes in a round.
const ROUND: [(Fault, usize); 11] = [
    (Fault::Kill, 10),
    (Fault::KillInBacklog, 1),
    (Fault::ServerCrash, 3),
    (Fault::Promotion, 1),
    (Fault::CutConnections, 6),
    (Fault::SilentConnections, 4),
    (Fault::FullSink, 3),
    (Fault::FullCheckpoint, 3),
    (Fault::WebhookOutage, 3),
    (Fault::MirrorCrash, 2),
    (Fault::Cleanup, 4),
];

impl Fault {
    /// Shuffled rounds, the first of which has each fault once.
    pub(crate) fn schedule(rig: &Rig, mut random: StdRng) -> impl Iterator<Item = Self> {
        let has_standby = rig.nodes.len() > 1;
        let rounds = iter::once(1).chain(iter::repeat(usize::MAX)).flat_map(move |most| {
            let mut round: Vec<_> =
                ROUND.into_iter().flat_map(|(fault, times)| iter::repeat_n(fault, times.min(most))).collect();
            round.shuffle(&mut random);
            round
        });
        rounds.filter(move |&fault| has_standby || fault != Self::Promotion)
    }

    pub(crate) fn inject(self, rig: &Rig, random: &mut StdRng) -> Result<()> {
        thread::sleep(Duration::from_millis(random.random_range(0..200)));
        let (length, heads) = (Duration::from_millis(random.random_range(100..600)), random.random::<bool>());
        // Which of the connections a fault meets: all, or about half.
        let chosen = random.random::<u64>() | if random.random() { u64::MAX } else { 0 };
        let links = rig.proxies.iter().flat_map(Proxy::links).zip((0..64).cycle());
        let links: Vec<_> = links.filter(|(_, bit)| chosen >> bit & 1 == 1).map(|(link, _)| link).collect();
        let restart = || rig.wakeline.kill().and_then(|()| rig.wakeline.start());
        // Half the time, the process dies with its write half done.
        let suffer = |length| {
            thread::sleep(length);
            if heads { restart() } else { Ok(()) }
        };
        match self {
            Self::Kill => restart()?,
            Self::KillInBacklog => {
                rig.wakeline.kill()?;
                rig.primary().sql(include_str!("../sql/backlog.sql"))?;
                rig.wakeline.start()?;
                thread::sleep(length * 2);
                restart()?;
            }
            Self::ServerCrash => rig.primary().crash().and_then(|()| rig.primary().start())?,
            Self::MirrorCrash => rig.mirror.crash().and_then(|()| rig.mirror.start())?,
            Self::Promotion => promote(rig)?,
            Self::CutConnections => links.iter().for_each(|link| link.cut()),
            Self::SilentConnections => {
                links.iter().for_each(|link| link.set_silent(true));
                thread::sleep(length);
                if heads {
                    // Wakeline connects again while the server still has its old sessions, whose last requests come late.
                    links.iter().for_each(|link| link.cut());
                    thread::sleep(length);
                }
                links.iter().for_each(|link| link.set_silent(false));
            }
            Self::FullSink => rig.sink_disk.while_full(rig.file_length(), &rig.wakeline, || suffer(length))?,
            // A checkpoint is written about once a second.
            Self::FullCheckpoint => rig.checkpoint_disk.while_full(0, &rig.wakeline, || suffer(length * 3))?,
            Self::WebhookOutage => {
                rig.webhook.receiver.lock().unwrap().mood = if heads { Mood::Unavailable } else { Mood::HangsUp };
                thread::sleep(length);
                rig.webhook.receiver.lock().unwrap().mood = Mood::Accepts;
            }
            Self::Cleanup => {
                // It can lose a deadlock with a cleanup that is under way.
                rig.wait_for("history to expire", || rig.primary().sql(include_str!("../sql/expire.sql")).is_ok())?;
                // Readers that start again from their checkpoints need the oldest history.
                if heads {
                    restart()?;
                }
            }
        }
        Ok(())
    }
}

/// Ends the primary under load. The standby has every commit that anyone saw, but may lack their change rows.
fn promote(rig: &Rig) -> Result<()> {
    let (old, new) = (rig.primary(), rig.standby());
    let is_ready = || new.sql(include_str!("../sql/standby_is_ready.sql")).is_ok_and(|answer| answer == "t");
    rig.wait_for("the guard to make the standby ready", is_ready)?;
    // A crash makes commits visible that were still waiting for the standby.
    new.catch_up(old)?;
    // An asynchronous standby is sure of every commit only after a clean shutdown.
    if old.sql("SHOW synchronous_standby_names")?.is_empty() {
        old.stop()?
    } else {
        old.crash()?
    }
    new.promote()?;
    rig.swap_roles();
    // After a clean shutdown there is nothing to rewind, so a server keeps the slot of its former standby.
    new.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_type = 'physical'")?;
    old.rewind(new)
}
