//! Works off a backlog on request: make room in the log, boost, wait, restore, and give the room back.
//!
//! It keeps no state of its own. The boost is in the database's memo and the temporary file in its
//! catalog, so running it again, from anywhere, carries on from whatever a crash or a failover left.

use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wakeline_core::{
    Error, Result,
    health::{Action, Driver, Primary},
    units::format_bytes,
};

use crate::{
    Estimate, Estimator, GuardSettings, Patient, Preview, Watched,
    decide::{Repair, Request},
    keeper::{self, Keeper},
};

/// How long a lost primary is waited for.
const FAILOVER_WAIT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct CatchUp {
    pub spill: Option<Spill>,
    /// Where to back the log up afterwards. Without it, the site's own backup is waited for.
    pub log_backup: Option<String>,
    /// In bytes.
    pub shrink_to: Option<u64>,
    /// The time between two looks.
    pub poll: Duration,
}

/// A temporary log file. Paths are the server's, and sizes in bytes.
#[derive(Debug, Clone)]
pub struct Spill {
    pub path: String,
    pub size: u64,
    pub growth: u64,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub enum Stage {
    Capturing(Estimate),
    Waiting { reason: String },
}

impl CatchUp {
    /// What would be done first, and what once capture has caught up.
    pub fn preview(&self, patient: &Patient, settings: &GuardSettings) -> Result<Preview> {
        let primary = self.check(patient)?;
        let mut steps = patient.describe(&self.make_room(primary));
        let spilled = primary.log.spill_file.is_some() || !steps.is_empty();
        steps.extend(patient.preview(settings, Request::Boost));
        let last = [self.backup(primary), spilled.then(|| removal(primary)), self.shrink(primary)];
        steps.extend(patient.describe(last.iter().flatten()));
        Ok(steps)
    }

    fn check<'a>(&self, patient: &'a Patient) -> Result<&'a Primary> {
        patient.require_rights()?;
        let primary = patient.primary()?;
        let touches_files = self.spill.is_some() || self.log_backup.is_some() || self.shrink_to.is_some();
        if touches_files && matches!(primary.driver, Driver::Engine | Driver::Scheduler) {
            Err(Error::usage("this server's log files cannot be managed from outside")
                .with_fix("leave out --spill-log, --log-backup and --shrink-to"))
        } else if primary.memo.paused_until.is_some_and(|until| until > patient.facts.now) {
            Err(Error::failed("capture is paused").with_fix("wakeline resume"))
        } else if primary.driver == Driver::None {
            Err(Error::failed("no table here has CDC, so there is no backlog"))
        } else {
            Ok(primary)
        }
    }

    /// Returns the primary as it stands at the end. On `stop` it puts the settings back, and fails.
    pub async fn run(
        &self,
        watched: &Watched,
        settings: &GuardSettings,
        stop: &CancellationToken,
        mut show: impl FnMut(Stage) + Send,
    ) -> Result<Primary> {
        let mut patient = Patient::find(watched).await?;
        self.check(&patient)?;
        let mut run = Run { keeper: Keeper::default(), estimator: Estimator::default(), started: Instant::now() };
        let work = async {
            while let Err(error) = self.work(&mut patient, &mut run, settings, &mut show).await {
                if !error.is_transient() {
                    return Err(error);
                }
                show(Stage::Waiting { reason: error.message });
                self.find_again(watched, &mut patient).await?;
            }
            Ok(())
        };
        match stop.run_until_cancelled(work).await {
            Some(result) => result.and_then(|()| patient.primary().cloned()),
            None => {
                drop(patient);
                Patient::find(watched).await?.ask(settings, Request::EndBoost).await?;
                Err(Error::failed("stopped before the end; capture's settings are back as they were")
                    .with_fix("run catch-up again to carry on"))
            }
        }
    }

    async fn find_again(&self, watched: &Watched, patient: &mut Patient) -> Result<()> {
        // Its lock, if it still has one, would shut out its successor.
        patient.ward.unlock().await.ok();
        let since = Instant::now();
        loop {
            sleep(self.poll).await;
            match Patient::find(watched).await {
                Err(error) if error.is_transient() && since.elapsed() < FAILOVER_WAIT => {}
                found => return found.map(|found| *patient = found),
            }
        }
    }

    async fn work(
        &self,
        patient: &mut Patient,
        run: &mut Run,
        settings: &GuardSettings,
        show: &mut (impl FnMut(Stage) + Send),
    ) -> Result<()> {
        // A full log refuses the memo and the journal too, so room comes first.
        if let Some(repair) = self.make_room(patient.primary()?) {
            patient.perform(&mut run.keeper, &repair).await?;
        }
        let mut request = Request::Boost;
        loop {
            let facts = keeper::observe(patient.ward.as_mut()).await?;
            // Under load it may not stay caught up from one look to the next, and once is enough.
            if facts.primary.as_ref().is_some_and(|primary| primary.progress.caught_up) {
                request = Request::EndBoost;
            }
            patient.facts = run.keeper.repair(patient.ward.as_mut(), facts, settings, request).await?;
            if let Some(error) = patient.first_failure(&run.keeper, settings, request) {
                let full = patient.primary()?.log.space.is_some_and(|space| space.room == Some(0));
                // A repair also fails when the primary is lost in the middle of it, which this look reveals.
                keeper::observe(patient.ward.as_mut()).await?;
                return Err(if full { error.with_fix("the log is full: add --spill-log PATH") } else { error });
            }
            let primary = patient.primary()?;
            show(Stage::Capturing(run.estimator.update(run.started.elapsed().as_secs_f64(), primary)));
            let restored = primary.memo.boosted_since.is_none() && primary.memo.applied_on.is_some();
            if restored && (request == Request::EndBoost || primary.progress.caught_up) {
                return self.give_room_back(patient, &mut run.keeper, show).await;
            } else if primary.driver != Driver::Scheduler || primary.obstacle.is_some() {
                // Under a scheduler each look drives a scan, and a pause would only slow them.
                sleep(self.poll).await;
            }
        }
    }

    fn make_room(&self, primary: &Primary) -> Option<Repair> {
        let Spill { path, size, growth } = self.spill.clone()?;
        let what = format!("add the temporary log file {path} of {}", format_bytes(size));
        let action = Action::AddSpillFile { path, size, growth };
        let repair = Repair::new(&primary.node, action, what, "capture needs room in the log for its own writes");
        (primary.log.spill_file.is_none() && !primary.progress.caught_up).then_some(repair)
    }

    fn backup(&self, primary: &Primary) -> Option<Repair> {
        let path = self.log_backup.clone().filter(|_| primary.log.needs_backup)?;
        let what = format!("back the log up to {path}");
        Some(Repair::new(&primary.node, Action::FreeLog(Some(path)), what, "capture has read it"))
    }

    fn shrink(&self, primary: &Primary) -> Option<Repair> {
        let size = self.shrink_to.filter(|size| primary.log.file_bytes > Some(*size))?;
        let what = format!("shrink the log to {}", format_bytes(size));
        Some(Repair::new(&primary.node, Action::ShrinkLog(size), what, "it was asked for"))
    }

    async fn free_log(&self, patient: &mut Patient, keeper: &mut Keeper) -> Result<()> {
        let primary = patient.primary()?;
        let repair = self.backup(primary).unwrap_or_else(|| Repair::routine(&primary.node, Action::FreeLog(None)));
        patient.perform(keeper, &repair).await?;
        patient.facts = keeper::observe(patient.ward.as_mut()).await?;
        Ok(())
    }

    async fn give_room_back(
        &self,
        patient: &mut Patient,
        keeper: &mut Keeper,
        show: &mut (impl FnMut(Stage) + Send),
    ) -> Result<()> {
        let primary = patient.primary()?;
        if primary.log.spill_file.is_none() && self.shrink_to.is_none() && self.log_backup.is_none() {
            return Ok(());
        }
        // A file can go, or shrink, only once the log's active part has left it. That takes a backup, or several.
        let (mut pause, mut shrinks) = (self.poll, 0);
        loop {
            self.free_log(patient, keeper).await?;
            let primary = patient.primary()?.clone();
            let awaits_backup = primary.log.needs_backup && self.log_backup.is_none();
            let uses_more_than =
                |size: Option<u64>| primary.log.space.zip(size).is_some_and(|(space, size)| space.used > size);
            let mut waiting = None;
            // The server would let the file go as soon as the rest just fits, and the log would be full again.
            if primary.log.spill_file.is_some() && uses_more_than(primary.log.file_bytes.map(|size| size / 2)) {
                waiting = Some("over half of the log is still in use".to_owned());
            } else if primary.log.spill_file.is_some() {
                match keeper.attempt(patient.ward.as_mut(), &removal(&primary), patient.facts.now).await {
                    Err(error) if error.is_transient() => waiting = Some(error.message),
                    result => result?,
                }
            }
            if waiting.is_none() && awaits_backup && uses_more_than(self.shrink_to) {
                waiting = Some("more of the log is in use than the size asked for".to_owned());
            } else if let Some(repair) = self.shrink(&primary).filter(|_| waiting.is_none()) {
                patient.perform(keeper, &repair).await?;
                shrinks += 1;
            }
            patient.facts = keeper::observe(patient.ward.as_mut()).await?;
            match waiting {
                Some(reason) if awaits_backup => show(Stage::Waiting { reason: format!("for a log backup: {reason}") }),
                Some(reason) => show(Stage::Waiting { reason }),
                // The server shrinks by whole segments, so the size asked for may never be reached.
                None if shrinks < 3 && self.shrink(patient.primary()?).is_some() => {}
                None => return Ok(()),
            }
            sleep(pause).await;
            pause = (pause * 2).min(self.poll * 120);
        }
    }
}

/// What outlasts a failover in the middle.
struct Run {
    keeper: Keeper,
    estimator: Estimator,
    started: Instant,
}

fn removal(primary: &Primary) -> Repair {
    Repair::new(&primary.node, Action::RemoveSpillFile, "remove the temporary log file", "capture has caught up")
}
