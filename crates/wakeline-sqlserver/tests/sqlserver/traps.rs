//! Where a server does something other than the obvious.

use std::time::Duration;

use wakeline_core::{
    Evolve, Feed,
    health::{Driver, Ward},
};
use wakeline_standin::{Platform, StandIn};

use crate::harness::*;

async fn ward(shop: &Shop) -> Box<dyn Ward> {
    let guarded = wakeline_sqlserver::open(&shop.server.url("app")).unwrap().guarded().unwrap();
    guarded.survey(Some("app")).await.wards.remove(0)
}

#[tokio::test]
async fn the_text_limit_is_lifted_and_audited_on_azure() {
    for needs_reconfigure in [false, true] {
        let server = StandIn::builder()
            .platform(Platform::AzureSqlDatabase)
            .switch("azure_needs_reconfigure", needs_reconfigure);
        let shop = Shop::on(server.start(), "CREATE TABLE dbo.t (id int PRIMARY KEY, body nvarchar(max))");
        let shop = shop.applied(&capture(&["t"])).await;
        assert_eq!(shop.value("SELECT value_in_use FROM sys.configurations WHERE name LIKE 'max text%'"), "-1");
        shop.sql("EXEC sp_configure 'max text repl size', 65536");
        if needs_reconfigure {
            shop.sql("RECONFIGURE");
        }
        assert!(ward(&shop).await.audit().await.iter().any(|finding| finding.check == "large_values"));
    }
}

#[tokio::test]
async fn only_a_transactional_publication_has_a_log_reader() {
    let shop = Shop::captured(ORDERS).await;
    shop.sql(
        "EXEC sp_replicationdboption 'app', 'publish', 'true'; CREATE TABLE dbo.syspublications (repl_freq tinyint)",
    );
    for (frequency, driver) in [(1, Driver::Agent), (0, Driver::LogReader)] {
        shop.sql(&format!("INSERT dbo.syspublications VALUES ({frequency})"));
        assert_eq!(ward(&shop).await.observe().await.unwrap().primary.unwrap().driver, driver);
    }
}

#[tokio::test]
async fn a_full_log_does_not_stop_reading() {
    let shop = Shop::captured(ORDERS).await.applied(&track(&["orders"])).await;
    let followers = [shop.follow(Feed::Capture).await, shop.follow(Feed::Track).await];
    shop.write("INSERT orders VALUES (1, NULL); CREATE TABLE dbo.filler (n int)");
    shop.sql("BACKUP DATABASE app TO DISK = 'app.bak'; ALTER DATABASE app MODIFY FILE (NAME = app_log, MAXSIZE = 1MB)");
    let fill = "WHILE 1 = 1 INSERT filler VALUES (1)";
    assert_eq!(shop.server.sql("app", fill).unwrap_err().number, 9002);
    for mut follower in followers {
        assert!(!follower.register().await);
        assert_eq!(outline(&follower.read().await), "Insert 1");
    }
}

#[tokio::test]
async fn ddl_keeps_changes_that_wait_for_a_replica() {
    let shop = Shop::on(StandIn::builder().nodes(2).start(), ORDERS);
    shop.sql("EXEC standin.create_group 'ag', 'app', 'node1,node2', @asynchronous = 'node2'");
    let shop = shop.applied(&capture(&["orders"])).await;
    shop.sql("EXEC standin.run_capture");
    let mut follower = shop.follow(Feed::Capture).await;
    let ddl = Some("EXEC sp_rename 'orders.status', 'state', 'COLUMN'".into());
    let plan =
        shop.database.plan_evolve(&Evolve { table: Some("orders".into()), ddl, ..Evolve::default() }).await.unwrap();
    shop.sql("EXEC standin.suspend_replica 'ag', 'node2'; INSERT orders VALUES (1, NULL)");
    let hurry = async {
        loop {
            tokio::time::sleep(Duration::from_millis(700)).await;
            shop.server.sql("master", "EXEC standin.advance_clock 20").unwrap();
        }
    };
    tokio::select! {
        result = shop.database.execute(&plan) => assert_has(result.unwrap_err(), "a replica that is behind"),
        _ = hurry => {}
    }
    shop.write("EXEC standin.resume_replica 'ag', 'node2'");
    assert_eq!(outline(&follower.read().await), "Insert 1");
}

#[tokio::test]
async fn a_server_that_is_upgrading_after_a_patch_is_tried_again() {
    let shop = Shop::captured(ORDERS).await;
    shop.sql("EXEC standin.inject_error 18401, 1, 'login'");
    assert!(open(&shop.server.url("app")).status().await.unwrap_err().is_transient());
}

#[tokio::test]
async fn a_fence_does_not_pass_changes_that_wait_for_a_replica() {
    let shop = Shop::on(StandIn::builder().nodes(2).start(), ORDERS);
    shop.sql("EXEC standin.create_group 'ag', 'app', 'node1,node2', @asynchronous = 'node2'");
    let shop = shop.applied(&capture(&["orders"])).await;
    shop.sql("EXEC sys.sp_cdc_change_job @pollinginterval = 0");
    shop.sql("EXEC standin.suspend_replica 'ag', 'node2'; INSERT orders VALUES (1, NULL)");
    let scanning = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            shop.server.sql("master", "EXEC standin.advance_clock 6").unwrap();
        }
    };
    tokio::select! {
        fence = shop.database.fence(Feed::Capture, Duration::from_secs(2)) => assert_has(fence.unwrap_err(), "replica"),
        _ = scanning => {}
    }
}
