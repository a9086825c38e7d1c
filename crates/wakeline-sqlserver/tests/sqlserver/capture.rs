//! Reading change tables and snapshots.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use wakeline_core::{Feed, JobState, Op, Start, TableName};
use wakeline_standin::StandIn;

use crate::harness::*;

#[tokio::test]
async fn changes_come_in_commit_order_across_tables() {
    let shop = Shop::captured(&format!("{ORDERS}; CREATE TABLE dbo.lines (id int PRIMARY KEY)")).await;
    let mut follower = shop.follow(Feed::Capture).await;
    shop.write(
        "BEGIN TRAN; INSERT orders VALUES (1, N'new'); INSERT lines VALUES (10); INSERT orders VALUES (2, NULL); COMMIT;
         UPDATE orders SET status = N'paid' WHERE id = 1; DELETE lines; UPDATE orders SET id = 1001 WHERE id = 2",
    );
    let events = follower.read().await;
    assert_eq!(outline(&events), "Insert 1, Insert 10, Insert 2, Update 1, Delete 10, Delete 2, Insert 1001");
    assert_eq!(
        (&events[3].before, &events[3].after),
        (&json!({"id": 1, "status": "new"}), &json!({"id": 1, "status": "paid"}))
    );
    assert_eq!(events[3].changed, Some(vec!["status".into()]));
    assert_eq!(follower.read().await, []);
}

#[tokio::test]
async fn a_crash_inside_a_transaction_loses_and_repeats_nothing() {
    let shop = Shop::captured(&format!("{ORDERS}; CREATE TABLE dbo.lines (id int PRIMARY KEY)")).await;
    let mut whole = shop.follow(Feed::Capture).await;
    let mut crashing = whole.clone();
    crashing.request.batch_size = 3;
    shop.write(
        "BEGIN TRAN; INSERT orders SELECT value, N'new' FROM GENERATE_SERIES(1, 10); INSERT lines VALUES (1), (2);
         UPDATE orders SET status = N'paid'; DELETE lines; COMMIT; DELETE orders WHERE id = 1",
    );
    let expected = whole.read().await;
    assert_eq!(expected.len(), 25);
    assert_eq!(crashing.read_crashing().await, expected);
}

#[tokio::test]
async fn rows_survive_a_statement_that_shifts_every_key() {
    let shop = Shop::captured(ORDERS).await;
    let mut follower = shop.follow(Feed::Capture).await;
    shop.write("INSERT orders SELECT value, N'x' FROM GENERATE_SERIES(1, 5); UPDATE orders SET id = id + 1");
    let (mut replayed, mut table) = (BTreeMap::new(), BTreeMap::new());
    replay(&mut replayed, &follower.read().await);
    replay(&mut table, &follower.snapshot().await);
    assert_eq!((replayed.len(), &replayed), (5, &table));
}

/// Each unconfirmed fact is tried both ways, on a workload that touches both feeds, DDL, cleanup and restarts.
#[tokio::test]
async fn replay_equals_the_tables_whichever_way_each_switch_is_set() {
    let switches = StandIn::start().sql("app", "SELECT * FROM standin.switches").unwrap();
    let names: Vec<_> = switches.iter().map(|row| row[0].clone().unwrap()).collect();
    assert!(names.len() > 5);
    // Across these runs any two switches differ at least once, in each direction.
    let bits = names.len().next_power_of_two().ilog2();
    let runs = (0..2 * bits).map(async |run| {
        let is_on = |index: usize| (index >> (run / 2)) & 1 == run as usize % 2;
        let server = names
            .iter()
            .enumerate()
            .fold(StandIn::builder(), |builder, (index, name)| builder.switch(name, is_on(index)));
        workload(server.start(), run.into()).await;
    });
    futures::future::join_all(runs).await;
}

async fn workload(server: StandIn, seed: u64) {
    let schema =
        "CREATE TABLE dbo.a (id int PRIMARY KEY, n int, x xml, big nvarchar(max), c5 int, c6 int, c7 int, c8 int);
                  CREATE TABLE dbo.b (id int PRIMARY KEY, n int)";
    let spec = wakeline_core::SourceSpec { track: track(&["dbo.*"]).track, ..capture(&["dbo.*"]) };
    let shop = Shop::on(server, schema).applied(&spec).await;
    assert!(shop.database.plan_apply(&spec).await.unwrap().steps.is_empty());
    let mut followers = Vec::new();
    for feed in [Feed::Capture, Feed::Track] {
        let mut follower = shop.follow(feed).await;
        follower.request.batch_size = 4;
        followers.push((follower, BTreeMap::new()));
    }
    let mut random = StdRng::seed_from_u64(seed);
    for round in 0..4 {
        let statements = (0..25).map(|_| {
            let (table, id, n) =
                (["a", "b"][random.random_range(0..2)], random.random_range(0..8), random.random_range(0..3));
            match random.random_range(0..6) {
                0 | 1 => format!(
                    "IF NOT EXISTS (SELECT 1 FROM {table} WHERE id = {id}) INSERT {table} (id, n) VALUES ({id}, {n});"
                ),
                2 => format!("UPDATE {table} SET n = {n} WHERE id <= {id};"),
                3 => format!("UPDATE a SET x = N'<v>{n}</v>', big = N'{n}', c8 = {n} WHERE id = {id};"),
                4 => format!("DELETE {table} WHERE id = {id};"),
                _ => format!("UPDATE {table} SET id = 7 - id;"),
            }
        });
        let statements: Vec<_> = statements.collect();
        shop.write(
            &statements.chunks(5).map(|some| format!("BEGIN TRAN; {} COMMIT;\n", some.concat())).collect::<String>(),
        );
        if round == 2 {
            shop.sql("ALTER TABLE b ADD later int\nGO\nUPDATE b SET later = 1");
            shop.run(shop.database.plan_evolve(&Default::default()).await).await;
            shop.write("UPDATE b SET n = 9");
        }
        for (follower, rows) in &mut followers {
            let events = follower.read().await;
            replay(rows, &events);
            let (snapshot, mut table) = (follower.snapshot().await, BTreeMap::new());
            if events.iter().any(|event| event.op == Op::Resync) {
                replay(rows, &snapshot);
            }
            replay(&mut table, &snapshot);
            assert_eq!(*rows, table, "seed {seed}, round {round}, {:?}", follower.request.feed);
        }
    }
    assert_eq!(shop.database.status().await.unwrap().problems, [""; 0]);
}

#[tokio::test]
async fn large_values_are_whole_or_left_out_but_never_falsely_null() {
    let shop = Shop::captured(
        "CREATE TABLE dbo.docs (id int PRIMARY KEY, old text, c3 int, c4 int, c5 int, c6 int, c7 int, c8 int,
                                n int, big varchar(max), twice AS id * 2)",
    )
    .await;
    let mut follower = shop.follow(Feed::Capture).await;
    shop.write(
        "INSERT docs (id, old) VALUES (1, 'kept'); UPDATE docs SET big = REPLICATE(CAST('x' AS varchar(max)), 100000);
         UPDATE docs SET n = 1; UPDATE docs SET big = NULL; UPDATE docs SET old = 'new'; DELETE docs",
    );
    let (events, big) = (follower.read().await, json!("x".repeat(100_000)));
    let changed: Vec<_> = events[1..5].iter().map(|event| event.changed.clone().unwrap().concat()).collect();
    assert_eq!(changed, ["big", "n", "big", "old"]);
    assert_eq!((&events[1].before["big"], &events[1].after["big"]), (&json!(null), &big));
    assert_eq!((&events[2].before["big"], &events[2].before["old"]), (&big, &json!("kept")));
    assert_eq!((&events[3].before["big"], events[3].after.get("big")), (&big, Some(&json!(null))));
    assert_eq!((events[4].before.get("old"), events[5].before.get("old")), (None, None));
    assert_eq!(events[0].after.get("twice"), None);
}

#[tokio::test]
async fn rows_far_larger_than_the_last_ones_are_all_read() {
    let shop = Shop::captured("CREATE TABLE dbo.docs (id int PRIMARY KEY, big varchar(max))").await;
    let mut follower = shop.follow(Feed::Capture).await;
    shop.write("INSERT docs SELECT value, REPLICATE(CAST('x' AS varchar(max)), 1100000) FROM GENERATE_SERIES(1, 20)");
    for events in [follower.read().await, follower.snapshot().await] {
        assert!(events.iter().map(|event| event.key.parse::<i32>().unwrap()).eq(1..=20));
    }
}

#[tokio::test]
async fn snapshots_page_by_the_servers_order_of_keys() {
    let shop = Shop::captured(
        "CREATE TABLE dbo.guids (id uniqueidentifier PRIMARY KEY);
         CREATE TABLE dbo.mixed (name varchar(9) COLLATE Cyrillic_General_CI_AS, at datetime, raw binary(4), PRIMARY KEY (name, at, raw));
         CREATE TABLE dbo.heap (n int);
         INSERT guids SELECT NEWID() FROM GENERATE_SERIES(1, 50100);
         INSERT mixed SELECT CASE value % 3 WHEN 0 THEN N'я' WHEN 1 THEN N'Б' ELSE N'а' END,
                             DATEADD(millisecond, value % 7 * 3, '2027-01-02'), CAST(value AS binary(4)) FROM GENERATE_SERIES(1, 3000);
         INSERT heap VALUES (1), (1)",
    )
    .await;
    let mut follower = shop.follow(Feed::Capture).await;
    assert_eq!(follower.chunks(&TableName::new("dbo", "guids")).await.len(), 2);
    let events = follower.snapshot().await;
    let distinct: std::collections::BTreeSet<_> = events.iter().map(|event| (&event.key, event.sequence)).collect();
    assert_eq!((events.len(), distinct.len()), (53_102, 53_102));
}

#[tokio::test]
async fn a_chunk_that_no_longer_fits_the_key_asks_for_a_new_snapshot() {
    let shop = Shop::tracked("CREATE TABLE dbo.t (a int NOT NULL CONSTRAINT pk PRIMARY KEY, b int NOT NULL)").await;
    let (follower, name) = (shop.follow(Feed::Track).await, TableName::new("dbo", "t"));
    let chunks = follower.chunks(&name).await;
    shop.sql("ALTER TABLE t DISABLE CHANGE_TRACKING; ALTER TABLE t DROP CONSTRAINT pk; ALTER TABLE t ADD PRIMARY KEY (b); ALTER TABLE t ENABLE CHANGE_TRACKING");
    assert_eq!(outline(&follower.read_chunk(&name, &chunks[0]).await), "Resync");
}

#[tokio::test]
async fn odd_names_work() {
    let shop = Shop::new(
        "CREATE SCHEMA [my $chema]\nGO\nCREATE TABLE [my $chema].[a]]b'. {c}] ([k]] 1] int PRIMARY KEY, [$v\n--] int)",
    );
    let name = "[MY $chema].\"a]b'. {c}\"";
    let shop = shop.applied(&capture(&[name])).await.applied(&track(&[name])).await;
    let quoted = &shop.database.catalog(None).await.unwrap()[0].quoted;
    let mut followers = [shop.follow(Feed::Capture).await, shop.follow(Feed::Track).await];
    shop.write(&format!("INSERT {quoted} VALUES (1, 2)"));
    for follower in &mut followers {
        assert_eq!(follower.read().await[0].after, json!({"k] 1": 1, "$v\n--": 2}));
        assert_eq!(outline(&follower.snapshot().await), "Read 1");
    }
}

#[tokio::test]
async fn history_is_read_from_a_position_or_a_time_and_by_key() {
    let shop = Shop::captured(ORDERS).await;
    shop.write(
        "INSERT orders VALUES (1, N'a'), (2, N'a'); EXEC standin.advance_clock 3600; UPDATE orders SET status = N'b'",
    );
    let from = async |start| Follower::join(shop.database.clone(), Feed::Capture, start).await;
    let all = from(Start::Earliest).await.read().await;
    assert_eq!(outline(&all), "Insert 1, Insert 2, Update 1, Update 2");
    assert_eq!(from(Start::At(all[2].position)).await.read().await, all[2..]);
    assert_eq!(from(Start::Time(all[2].time - Duration::from_secs(60))).await.read().await, all[2..]);
    assert_eq!(from(Start::Time(Timestamp::UNIX_EPOCH)).await.read().await, all);
    for (column, value, expected) in [("ID", "2", "Insert 2, Update 2"), ("status", "b", "Update 1, Update 2")] {
        let mut follower = from(Start::Earliest).await;
        follower.request.filter = vec![(column.into(), value.into())];
        assert_eq!(outline(&follower.read().await), expected);
    }
}

#[tokio::test]
async fn event_times_are_utc_across_a_change_of_the_servers_clock() {
    for (version, setting) in [(2022, ""), (2016, "&TimeZone=America/New_York")] {
        let server = StandIn::builder().version(version).time_zone("America/New_York").start();
        let database = open(&(server.url("app") + setting));
        let shop = Shop { server, database };
        shop.sql(ORDERS);
        let now = || {
            format!("{}Z", shop.value("SELECT CONVERT(varchar(19), SYSUTCDATETIME(), 126)"))
                .parse::<Timestamp>()
                .unwrap()
        };
        let zone = jiff::tz::TimeZone::get("America/New_York").unwrap();
        let fall = zone
            .following(now() + Duration::from_secs(7200))
            .find(|change| !change.dst().is_dst())
            .unwrap()
            .timestamp();
        shop.sql(&format!("EXEC standin.advance_clock {}", fall.as_second() - now().as_second() - 4000));
        shop.run(shop.database.plan_apply(&capture(&["orders"])).await).await;
        let (mut follower, mut times) = (shop.follow(Feed::Capture).await, Vec::new());
        for id in 0..7 {
            times.push(now());
            shop.write(&format!("INSERT orders VALUES ({id}, NULL)"));
            shop.sql("EXEC standin.advance_clock 1500");
        }
        let events = follower.read().await;
        assert_eq!(events.len(), 7);
        for (event, time) in events.iter().zip(times) {
            assert!((event.time.as_second() - time.as_second()).abs() < 300, "{} is not {time}", event.time);
        }
    }
}

#[tokio::test]
async fn an_idle_poll_is_one_request_however_many_tables_there_are() {
    let schema: String = (0..120).map(|n| format!("CREATE TABLE dbo.t{n} (id int PRIMARY KEY);")).collect();
    let shop = Shop::captured(&schema).await;
    let mut follower = shop.follow(Feed::Capture).await;
    let mut reader = follower.reader().await;
    shop.write("INSERT t119 VALUES (1); INSERT t0 VALUES (2)");
    assert_eq!(outline(&follower.drain(&mut *reader).await.unwrap()), "Insert 1, Insert 2");

    // A second request would meet the fault.
    shop.sql("EXEC standin.inject_error 40501, 1, 'request', 1");
    assert_eq!(follower.drain(&mut *reader).await.unwrap(), []);
    assert!(follower.drain(&mut *reader).await.is_err());
}

#[tokio::test]
async fn a_fence_waits_for_capture_and_says_when_the_job_is_stopped() {
    let shop = Shop::captured(ORDERS).await;
    let mut follower = shop.follow(Feed::Capture).await;
    shop.sql("INSERT orders VALUES (1, NULL)");
    let fence = shop.database.fence(Feed::Capture, PATIENCE).await.unwrap();
    assert!(follower.read().await[0].position <= fence);
    assert_eq!(shop.database.status().await.unwrap().lag_seconds, Some(0.0));

    shop.sql("EXEC standin.advance_clock 5; EXEC sys.sp_cdc_stop_job; EXEC standin.advance_clock 5; INSERT orders VALUES (2, NULL); EXEC standin.advance_clock 900");
    assert_has(
        shop.database.fence(Feed::Capture, Duration::from_millis(100)).await.unwrap_err(),
        "capture job is not running",
    );
    let status = shop.database.status().await.unwrap();
    assert!(status.jobs[0].state == JobState::Stopped && status.lag_seconds > Some(800.0), "{status:?}");
}
