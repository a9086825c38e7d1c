//! Setting a database up and turning it off again, on each platform.

use std::time::Duration;

use wakeline_core::{Feed, JobSettings, JobState, SourceSpec, TableSettings};
use wakeline_standin::{Edition, Platform, StandIn};

use crate::harness::*;

const DAY: Duration = Duration::from_secs(86_400);

fn both() -> SourceSpec {
    let jobs = JobSettings { maxtrans: Some(40_000), threshold: Some(100), ..capture(&[]).jobs };
    SourceSpec { track: track(&["orders"]).track, retention: Some(30 * DAY), jobs, ..capture(&["orders"]) }
}

#[tokio::test]
async fn each_platform_is_set_up_read_and_turned_off() {
    let platforms = [Platform::SqlServer, Platform::AzureSqlDatabase, Platform::ManagedInstance, Platform::Rds];
    let servers = platforms.map(|platform| StandIn::builder().platform(platform));
    let runs = servers.into_iter().chain([StandIn::builder().version(2016)]).map(async |server| {
        let shop = Shop::on(server.start(), ORDERS).applied(&both()).await;
        let again = shop.database.plan_apply(&both()).await.unwrap();
        assert!(again.steps.is_empty() && again.problems.is_empty(), "{again:?}");
        let status = shop.database.status().await.unwrap();
        assert_eq!((status.retention_minutes, status.tables.len()), (Some(43_200), 2));
        assert!(
            status.jobs.iter().all(|job| !matches!(job.state, JobState::Stopped | JobState::Missing)),
            "{status:?}"
        );
        assert_eq!(wakeline_sqlserver::open(&shop.server.url("app")).unwrap().databases().await.unwrap(), ["app"]);

        let mut follower = shop.follow(Feed::Capture).await;
        shop.write("INSERT orders VALUES (1, NULL)");
        assert_eq!(outline(&follower.read().await), "Insert 1");
        shop.run(shop.database.plan_disable(None, false).await).await;
        assert!(!shop.database.status().await.unwrap().enabled);
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn a_dry_run_is_a_script_that_does_the_same() {
    let shop = Shop::new(
        "ALTER DATABASE app ADD FILEGROUP history;
         CREATE TABLE dbo.orders (id int NOT NULL, note nvarchar(max), secret int, twice AS id * 2); CREATE UNIQUE INDEX by_id ON orders (id)",
    );
    let settings = TableSettings {
        instance: Some("audit".into()),
        role: Some("readers".into()),
        filegroup: Some("history".into()),
        index: Some("by_id".into()),
        columns: Some(["id", "[note]", "twice"].map(String::from).into()),
        ..TableSettings::default()
    };
    let mut spec = with(capture(&["ORDERS"]), "dbo.orders", settings);
    spec.jobs.cleanup_schedule = Some("30 */6 * * *".into());
    let plan = shop.database.plan_apply(&spec).await.unwrap();
    assert_eq!((problems(&plan).as_str(), shop.value("SELECT SCHEMA_ID('cdc')").as_str()), ("", "NULL"));
    assert_has(plan.notes.concat(), "computed column twice");
    let warnings: String = plan.steps.iter().filter_map(|step| step.warning.clone()).collect();
    assert!(warnings.contains("TRUNCATE, column renames") && warnings.contains("max text repl size"), "{warnings}");

    shop.server.sql("master", &plan.steps.iter().map(|step| format!("{}\n", step.sql)).collect::<String>()).unwrap();
    let made = "SELECT CONCAT(capture_instance, role_name, filegroup_name, index_name, supports_net_changes) FROM cdc.change_tables";
    assert_eq!(shop.value(made), "auditreadershistoryby_id1");
    let again = shop.database.plan_apply(&spec).await.unwrap();
    assert!(again.steps.is_empty() && again.notes.is_empty(), "{again:?}");
}

#[tokio::test]
async fn every_unmet_prerequisite_is_listed_at_once() {
    let shop = Shop::on(
        StandIn::builder().edition(Edition::Express).start(),
        &format!(
            "{ORDERS}; CREATE TABLE dbo.heap (big varchar(max)); EXEC standin.stop_agent; ALTER DATABASE app SET DELAYED_DURABILITY = ALLOWED;
             CREATE LOGIN dev WITH PASSWORD = 'Secret-123'; CREATE USER dev FOR LOGIN dev; GRANT SELECT TO dev\nGO\nCREATE SCHEMA cdc"
        ),
    );
    let orders = TableSettings {
        filegroup: Some("nowhere".into()),
        index: Some("none".into()),
        columns: Some(vec!["nil".into()]),
        ..Default::default()
    };
    let heap = TableSettings { net_changes: Some(true), instance: Some("x".repeat(101)), ..Default::default() };
    let mut spec = with(with(capture(&["dbo.*", "missing"]), "orders", orders), "heap", heap);
    (spec.track, spec.jobs.maxtrans) = (track(&["heap"]).track, Some(0));
    let plan = shop.database.plan_apply(&spec).await.unwrap();
    for part in [
        "no table missing",
        "Express",
        "Agent is not running",
        "named cdc",
        "delayed durability",
        "no filegroup nowhere",
        "no usable index none",
        "no column nil",
        "leave out id",
        "net changes of dbo.heap",
        "longer than 100",
        "no primary key",
        "maxtrans cannot be 0",
    ] {
        assert_has(problems(&plan), part);
    }
    assert!(shop.database.execute(&plan).await.is_err());
    assert_eq!(shop.value("SELECT SCHEMA_ID('wakeline')"), "NULL");

    let dev = open(&shop.server.node(0).url_as("dev", "Secret-123", "app"));
    let listed = problems(&dev.plan_apply(&spec).await.unwrap());
    ["only a sysadmin", "db_owner", "max text repl size"].into_iter().for_each(|part| assert_has(&listed, part));
}

#[tokio::test]
async fn system_databases_and_small_azure_tiers_are_refused() {
    let server = StandIn::start();
    server.sql("master", ORDERS).unwrap();
    let master = wakeline_sqlserver::open(&server.url("app")).unwrap().database("master");
    assert_has(problems(&master.plan_apply(&capture(&["orders"])).await.unwrap()), "system database");

    let azure = Shop::on(StandIn::builder().platform(Platform::AzureSqlDatabase).start(), ORDERS);
    azure.sql("ALTER DATABASE app MODIFY (SERVICE_OBJECTIVE = 'S2')");
    let plan = azure.database.plan_apply(&capture(&["orders"])).await.unwrap();
    assert_has(problems(&plan), "S2 tier has no CDC");
    assert_has(plan.notes.concat(), "fixed schedule");
    azure.applied(&track(&["orders"])).await;
}

#[tokio::test]
async fn omitted_settings_keep_their_values_and_shorter_retention_asks() {
    let shop = Shop::new(ORDERS).applied(&both()).await;
    let jobs = JobSettings { maxscans: Some(7), ..JobSettings::default() };
    let spec = SourceSpec { retention: Some(DAY), jobs, ..SourceSpec::default() };
    let plan = shop.database.plan_apply(&spec).await.unwrap();
    assert_eq!(plan.steps.iter().filter(|step| step.warning.is_some()).count(), 2);
    assert!(plan.steps.iter().any(|step| step.summary == "Restart the capture job"));
    shop.run(Ok(plan)).await;
    let stored = "SELECT CONCAT(MAX(maxtrans), ' ', MAX(maxscans), ' ', MAX(retention), ' ', MAX(threshold)) FROM msdb.dbo.cdc_jobs";
    assert_eq!(shop.value(stored), "40000 7 1440 100");

    shop.sql("EXEC standin.advance_clock 5; EXEC sys.sp_cdc_stop_job; EXEC standin.advance_clock 5");
    let shop =
        shop.applied(&SourceSpec { jobs: JobSettings { maxscans: Some(8), ..JobSettings::default() }, ..spec }).await;
    assert_eq!(shop.database.status().await.unwrap().jobs[0].state, JobState::Stopped);
}

#[tokio::test]
async fn a_retention_that_the_guard_holds_is_left_alone() {
    let shop = Shop::new(ORDERS).applied(&both()).await;
    shop.sql(include_str!("../../sql/guard/store/install.sql"));
    shop.sql("EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 50000");
    assert_eq!(shop.database.plan_apply(&both()).await.unwrap().steps.len(), 1);
    shop.sql("INSERT wakeline.guard (format, retention, threshold, held_retention) VALUES (1, 43200, 100, 50000)");
    assert!(shop.database.plan_apply(&both()).await.unwrap().steps.is_empty());
}

#[tokio::test]
async fn another_teams_instance_is_read_but_never_dropped() {
    let shop = Shop::new(&format!(
        "{ORDERS}; EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'orders',
         @role_name = NULL, @capture_instance = N'ssis', @captured_column_list = N'id'"
    ));
    let shop = shop.applied(&capture(&["orders"])).await;
    let mut follower = shop.follow(Feed::Capture).await;
    shop.write("INSERT orders VALUES (1, N'new')");
    assert_eq!(outline(&follower.read().await), "Insert 1");
    assert_has(problems(&shop.database.plan_disable(None, true).await.unwrap()), "ssis is not Wakeline's to drop");

    let named = |name: &str| {
        with(capture(&["orders"]), "orders", TableSettings { instance: Some(name.into()), ..Default::default() })
    };
    let shop = shop.applied(&named("mine")).await;
    shop.write("INSERT orders VALUES (2, N'new')");
    assert_eq!(outline(&follower.read().await), "Resync, Insert 2");
    shop.run(shop.database.plan_disable(None, false).await).await;
    assert_eq!(shop.value("SELECT CONCAT(COUNT(*), MAX(capture_instance)) FROM cdc.change_tables"), "1ssis");

    let shop = shop.applied(&named("ssis")).await;
    shop.run(shop.database.plan_disable(None, false).await).await;
    assert!(!shop.database.status().await.unwrap().enabled);
}

#[tokio::test]
async fn disable_refuses_while_a_consumer_has_unread_changes() {
    let shop = Shop::new(ORDERS).applied(&both()).await;
    let mut followers = [shop.follow(Feed::Capture).await, shop.follow(Feed::Track).await];
    for follower in &followers {
        assert!(follower.register().await);
    }
    shop.sql("INSERT orders VALUES (1, NULL)");
    let plan = shop.database.plan_disable(Some("orders"), false).await.unwrap();
    assert_eq!(problems(&plan).matches("consumer audit has unread changes").count(), 2);
    assert!(shop.database.status().await.unwrap().consumers.iter().all(|consumer| consumer.oldest_unread.is_some()));
    assert_eq!(problems(&shop.database.plan_disable(Some("orders"), true).await.unwrap()), "");
    for follower in &mut followers {
        follower.read().await;
        follower.register().await;
    }
    assert!(shop.database.status().await.unwrap().consumers.iter().all(|consumer| consumer.oldest_unread.is_none()));
    shop.run(shop.database.plan_disable(Some("orders"), false).await).await;
    assert!(shop.database.status().await.unwrap().tables.is_empty());
}

#[tokio::test]
async fn a_later_format_of_the_schema_is_refused() {
    let shop = Shop::tracked(ORDERS).await;
    shop.sql("UPDATE wakeline.format SET version = 99");
    assert_has(shop.database.status().await.unwrap_err(), "upgrade Wakeline");
}
