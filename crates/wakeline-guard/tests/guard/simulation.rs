//! Seeded runs of the pure decisions against a model, through failovers, crashes and refusals.

use jiff::SignedDuration;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use wakeline_core::{Feed, Position, health::*};
use wakeline_guard::{
    GuardSettings, Trend,
    decide::{Backoff, Request, decide, share_boosts},
    diagnose,
};

use crate::world::{DAY, World};

const TICK: i64 = 60;

#[derive(Default)]
struct Guard {
    settings: GuardSettings,
    backoff: Backoff,
}

impl Guard {
    /// One tick, which dies after `lives` actions. Returns the names of those that it tried.
    fn tick(&mut self, world: &mut World, request: Option<Request>, mut lives: usize) -> Vec<&'static str> {
        let request = request.unwrap_or_else(|| share_boosts(&[Some(&world.observe())], &self.settings)[0]);
        self.backoff.tick(&decide(&world.observe(), &self.settings, request));
        let mut tried = Vec::new();
        for _ in 0..5 {
            for chain in decide(&world.observe(), &self.settings, request) {
                for repair in &chain {
                    if lives == 0 {
                        self.backoff = Backoff::default();
                        return tried;
                    } else if !self.backoff.allows(repair) {
                        break;
                    }
                    lives -= 1;
                    tried.push(repair.action.name());
                    let error = world.act(&repair.node, &repair.action).err();
                    self.backoff.attempted(repair, error.clone());
                    if error.is_some() {
                        break;
                    }
                }
            }
        }
        tried
    }

    fn run(&mut self, world: &mut World, ticks: i64) -> Vec<&'static str> {
        let tick = |_| {
            world.pass(TICK);
            let tried = self.tick(world, None, usize::MAX);
            world.clean_up();
            tried
        };
        (0..ticks).flat_map(tick).collect()
    }

    fn alerts(&self, world: &World) -> Vec<Finding> {
        let facts = world.observe();
        let forecast = Trend::default().forecast(facts.now, facts.primary.as_ref().unwrap(), &self.settings);
        let pending = decide(&facts, &self.settings, Request::Upkeep);
        let mut findings = diagnose(&facts, &forecast, &pending, &self.backoff, |it| it.name().into(), &self.settings);
        findings.retain(|finding| finding.severity >= Severity::Warning);
        findings
    }
}

fn tuning(random: &mut StdRng) -> Tuning {
    let capture = CaptureTuning {
        maxtrans: random.random_range(100..40_000),
        maxscans: random.random_range(1..200),
        continuous: true,
        pollinginterval: random.random_range(1..60),
    };
    let cleanup = CleanupTuning { retention: *[DAY, 3 * DAY, 30 * DAY].choose(random).unwrap(), threshold: 5000 };
    Tuning { capture: Some(capture), cleanup: Some(cleanup) }
}

fn some_tuning(random: &mut StdRng) -> Tuning {
    let Tuning { capture, cleanup } = tuning(random);
    Tuning {
        capture: capture.filter(|_| random.random_bool(0.6)),
        cleanup: cleanup.filter(|_| random.random_bool(0.6)),
    }
}

fn healthy(tuning: Tuning) -> World {
    let jobs = Jobs { tuning, capture_enabled: true, cleanup_enabled: true, activity: Activity::Running };
    World { jobs: [jobs, Jobs::default(), Jobs::default()], running_with: tuning.capture, ..World::default() }
}

/// Any state at all, including those that only a person with SQL could bring about.
fn any_world(random: &mut StdRng) -> World {
    let mut world = World { now: 100 * DAY, primary: random.random_range(0..3), ..World::default() };
    for jobs in &mut world.jobs {
        jobs.tuning = some_tuning(random);
        jobs.cleanup_enabled = jobs.tuning.cleanup.is_some() && random.random();
        jobs.capture_enabled = jobs.tuning.capture.is_some() && random.random();
        if jobs.tuning.capture.is_some() && random.random() {
            jobs.activity = Activity::Running;
        }
    }
    let own = world.jobs[world.primary];
    world.running_with = own.tuning.capture.filter(|_| own.activity == Activity::Running);
    let (now, saved) = (world.time(), some_tuning(random));
    world.memo = Memo {
        saved,
        applied_on: [None, Some("n1"), Some("n2"), Some("gone")].choose(random).unwrap().map(str::to_owned),
        boosted_since: random.random_bool(0.3).then_some(now),
        held_retention: saved.cleanup.filter(|_| random.random_bool(0.3)).map(|cleanup| cleanup.retention + 9 * DAY),
        paused_until: random.random_bool(0.2).then(|| now + SignedDuration::from_hours(random.random_range(-5..48))),
        ..Memo::default()
    };
    world.captured = world.now - [0, 5, 600, 14 * DAY].choose(random).unwrap();
    world.consumer = random.random_bool(0.5).then(|| world.captured - random.random_range(0..5 * DAY));
    world.consumer_reads = random.random_bool(0.7);
    (world.agent_down, world.replica_down) = (random.random_bool(0.1), random.random_bool(0.1));
    let actions =
        ["save_settings", "start_capture", "stop_capture", "create_capture_job", "set_cleanup_settings", "quiet_jobs"];
    world.refused = actions.choose(random).copied().filter(|_| random.random_bool(0.2));
    world
}

#[test]
fn any_state_ends_in_health_or_a_clear_alert_and_never_flaps() {
    let (mut well, mut alerted) = (0, 0);
    for seed in 0..200 {
        let mut world = any_world(&mut StdRng::seed_from_u64(seed));
        let mut guard = Guard::default();
        let mut tried = guard.run(&mut world, 24 * 48);
        let late = guard.run(&mut world, 128);
        tried.extend(&late);

        // Nothing goes to and fro, and what is refused is tried on few of the 1280 ticks.
        for action in ["set_capture_settings", "stop_capture", "start_capture", "quiet_jobs", "enable_cleanup_job"] {
            let times = tried.iter().filter(|name| **name == action).count();
            let allowed = if world.refused == Some(action) { 60 } else { 3 };
            assert!(times <= allowed, "seed {seed}: {action} {times} times");
        }
        let alerts = guard.alerts(&world);
        if alerts.is_empty() {
            well += 1;
            let jobs = world.jobs[world.primary];
            assert!(jobs.capture_enabled && jobs.cleanup_enabled && world.captured == world.now, "seed {seed}");
            assert_eq!(world.running_with, world.memo.saved.capture, "seed {seed}");
            assert_eq!(world.jobs.iter().filter(|jobs| jobs.capture_enabled || jobs.cleanup_enabled).count(), 1);
            if world.consumer.is_none() || world.consumer_reads {
                assert_eq!(jobs.tuning, world.memo.saved, "seed {seed}");
                assert!(late.iter().all(|name| *name == "save_settings"), "seed {seed}: still doing {late:?}");
            }
        } else {
            alerted += 1;
            let dead_consumer = world.consumer.is_some() && !world.consumer_reads;
            let cause = world.agent_down || world.replica_down || world.refused.is_some() || dead_consumer;
            assert!(cause || world.memo.saved.cleanup.is_none(), "seed {seed}: {alerts:?}");
            assert!(alerts.iter().any(|alert| alert.fix.is_some()), "seed {seed}: {alerts:?}");
        }
    }
    assert!(well > 60 && alerted > 40, "{well} ended well and {alerted} in an alert");
}

#[test]
fn crashes_and_failovers_lose_no_setting_and_no_unread_change() {
    for seed in 0..150 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut wanted = tuning(random);
        wanted.cleanup.as_mut().unwrap().retention = *[DAY, 3 * DAY].choose(random).unwrap();
        let mut world = World { consumer: Some(0), consumer_reads: true, ..healthy(wanted) };
        // Jobs from long ago, with a retention that would delete nearly everything.
        world.jobs[1].tuning =
            Tuning { cleanup: Some(CleanupTuning { retention: 10, threshold: 1 }), ..tuning(random) };
        let mut guards = [Guard::default(), Guard::default()];
        guards[0].run(&mut world, 1);

        for _ in 0..24 * 12 {
            world.pass(TICK);
            let mut request = None;
            match random.random_range(0..60) {
                0..3 => world.fail_over(random.random_range(0..3)),
                3 => world.replica_down ^= true,
                4 => world.consumer_reads ^= true,
                5 => (world.jobs[world.primary].activity, world.running_with) = (Activity::Stopped, None),
                6 => {
                    request =
                        Some(Request::Pause(world.time() + SignedDuration::from_hours(random.random_range(1..90))))
                }
                7 => request = Some(Request::Boost),
                _ => {}
            }
            guards[0].tick(&mut world, request, random.random_range(0..6));
            if random.random_bool(0.2) {
                world.fail_over(random.random_range(0..3));
                guards[0].tick(&mut world, None, random.random_range(0..4));
            }
            guards[1].tick(&mut world, None, usize::MAX);
            world.clean_up();
            assert!(world.purged <= world.consumer.unwrap(), "seed {seed}: unread changes were deleted");
            assert_eq!(world.memo.saved, wanted, "seed {seed}");
        }
        (world.replica_down, world.consumer_reads) = (false, true);
        guards[1].run(&mut world, 24 * 14);
        assert_eq!((world.jobs[world.primary].tuning, world.running_with), (wanted, wanted.capture), "seed {seed}");
        assert_eq!(guards[1].alerts(&world), [], "seed {seed}");
    }
}

fn three_days() -> Tuning {
    let capture = CaptureTuning { maxtrans: 700, maxscans: 7, continuous: true, pollinginterval: 7 };
    Tuning { capture: Some(capture), cleanup: Some(CleanupTuning { retention: 3 * DAY, threshold: 5000 }) }
}

#[test]
fn a_backlog_is_kept_for_its_retention_from_when_it_was_captured() {
    let mut world = World { now: 14 * DAY, running_with: None, ..healthy(three_days()) };
    world.jobs[0].activity = Activity::Stopped;
    let mut guard = Guard::default();
    guard.run(&mut world, 3 * 24);
    assert_eq!((world.captured, world.purged), (world.now, 0));
    guard.run(&mut world, 12);
    assert_eq!((world.purged, world.jobs[0].tuning), (world.now - 3 * DAY, three_days()));
}

#[test]
fn a_dead_consumer_is_waited_for_up_to_the_limit_with_a_warning_days_before() {
    let mut world = World { consumer: Some(0), ..healthy(three_days()) };
    let mut guard = Guard::default();
    guard.run(&mut world, 14 * 24);
    let alerts = guard.alerts(&world);
    assert_eq!((&*alerts[0].check, &*alerts[0].what), ("consumer", "its unread changes expire in 3d"));
    guard.run(&mut world, 3 * 24);
    assert_eq!(world.purged, 0);
    guard.run(&mut world, 24);
    assert_eq!((world.purged, guard.alerts(&world)[0].severity), (DAY, Severity::Critical));
}

#[test]
fn edits_are_adopted_except_during_a_boost() {
    let (mut world, mut guard) = (healthy(three_days()), Guard::default());
    guard.run(&mut world, 1);
    let edit = |world: &mut World, maxtrans| world.jobs[0].tuning.capture.as_mut().unwrap().maxtrans = maxtrans;
    edit(&mut world, 900);
    assert_eq!(guard.run(&mut world, 1), ["save_settings"]);
    world.captured -= 10 * DAY;
    guard.run(&mut world, 1);
    edit(&mut world, 2000);
    assert_eq!(guard.run(&mut world, 1), [""; 0]);
    guard.run(&mut world, 10);
    assert_eq!(world.running_with.unwrap().maxtrans, 900);
}

#[test]
fn with_nothing_saved_the_longest_retention_wins_and_with_none_cleanup_stays_off() {
    let mut world = healthy(three_days());
    world.jobs[1].tuning.cleanup = Some(CleanupTuning { retention: 30 * DAY, threshold: 5000 });
    world.fail_over(2);
    Guard::default().run(&mut world, 1);
    assert!(world.jobs[2].tuning.cleanup.unwrap().retention >= 30 * DAY);

    let (mut world, mut guard) = (World::default(), Guard::default());
    guard.run(&mut world, 4);
    assert_eq!((world.jobs[0].activity, world.jobs[0].tuning.cleanup), (Activity::Running, None));
    assert_eq!(guard.alerts(&world)[0].check, "retention");
}

#[test]
fn each_node_boosts_its_worst_database_first_and_one_at_a_time() {
    let behind = |node, days| {
        let mut world = World { now: days * DAY, ..healthy(three_days()) };
        world.primary = node;
        world.observe()
    };
    let mut all = [behind(0, 1), behind(0, 5), behind(1, 2), behind(1, 0)];
    let share = |all: &[Facts; 4]| share_boosts(&all.each_ref().map(Some), &GuardSettings::default());
    assert_eq!(share(&all), [Request::Upkeep, Request::Boost, Request::Boost, Request::Upkeep]);
    all[0].primary.as_mut().unwrap().memo.boosted_since = Some(all[0].now);
    assert_eq!(share(&all), [Request::Upkeep, Request::Upkeep, Request::Boost, Request::Upkeep]);
}

#[test]
fn tracking_retention_is_raised_for_a_slow_consumer_and_put_back() {
    let mut primary = Primary { driver: Driver::None, tracking_retention: Some(2 * DAY), ..Primary::default() };
    let mut settle = |age_days: Option<f64>| {
        let age_seconds = age_days.map(|days| days * 86_400.0);
        primary.consumers =
            vec![Unread { name: "app".into(), feed: Feed::Track, position: Position::Version(1), age_seconds }];
        for _ in 0..4 {
            let facts = Facts { primary: Some(primary.clone()), ..Facts::default() };
            for repair in decide(&facts, &GuardSettings::default(), Request::Upkeep).concat() {
                match repair.action {
                    Action::Remember(memo) => primary.memo = *memo,
                    Action::SetTrackingRetention(minutes) => primary.tracking_retention = Some(minutes),
                    other => panic!("{other:?}"),
                }
            }
        }
        (primary.tracking_retention.unwrap() / DAY, primary.memo.tracking_hold.is_some())
    };
    let steps = [Some(1.0), Some(1.6), Some(4.0), Some(40.0), None].map(&mut settle);
    assert_eq!(steps, [(2, false), (4, true), (6, true), (16, true), (2, false)]);
}

/// Every combination of a standby's slot, its stored position and what it is capable of.
#[test]
fn any_standby_ends_ready_or_without_a_slot_that_holds_wal() {
    let at = |lsn| Some(Position::Wal(lsn));
    let slots = [None, Some((10, false)), Some((50, false)), Some((90, false)), Some((10, true))];
    for (slot, possible) in slots.into_iter().flat_map(|slot| [(slot, true), (slot, false)]) {
        let slot = slot.map(|(lsn, lost)| Slot { position: at(lsn), lost });
        let mut slots = StandbySlots { possible, slot, stored: at(50), stale_failover_slot: true };
        let mut made = 0;
        for _ in 0..8 {
            let progress = Progress { position: slots.stored, caught_up: true, ..Progress::default() };
            let memo = Memo { applied_on: Some(String::new()), ..Memo::default() };
            let primary = Some(Primary { driver: Driver::None, progress, memo, ..Primary::default() });
            let facts = Facts {
                primary,
                standbys: vec![Standby { slots: Some(slots), ..Standby::default() }],
                ..Facts::default()
            };
            for repair in decide(&facts, &GuardSettings::default(), Request::Upkeep).concat() {
                made += 1;
                match repair.action {
                    Action::CreateSlot => slots.slot = Some(Slot { position: at(100), lost: false }),
                    Action::DropSlot => slots.slot = None,
                    Action::DropFailoverSlot => slots.stale_failover_slot = false,
                    Action::AdvanceSlot => slots.slot.as_mut().unwrap().position = slots.stored,
                    Action::StoreBeyond(_) => slots.stored = at(120),
                    other => panic!("{other:?}"),
                }
            }
        }
        assert_eq!(slots.slot, possible.then_some(Slot { position: slots.stored, lost: false }));
        assert!(made <= 5 && !slots.stale_failover_slot);
    }
}
