//! A change table shows no more than its source would.

use wakeline_core::{Consumer, Feed, Start};

use crate::harness::*;

on_each_version!(reading_changes_needs_what_reading_the_table_needs, row_security_never_hides_rows_from_a_snapshot);

fn reading_changes_needs_what_reading_the_table_needs(major: u32) {
    let server = shared(major);
    server.sql("CREATE ROLE reader LOGIN; CREATE ROLE gate; CREATE ROLE auditor IN ROLE pg_read_all_data, pg_write_all_data").unwrap();
    let db = Db::on(server, "owner", "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO reader; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO reader;
        CREATE TABLE t (id int PRIMARY KEY, secret text); REVOKE ALL ON t FROM reader", &[]);
    db.sql("CALL cdc.sp_cdc_enable_table('public', 't', role_name => 'gate'); BEGIN; SELECT cdc.set_change_context('why'); INSERT INTO t VALUES (1, 'x'); COMMIT");
    let max = db.captured("SELECT cdc.fn_cdc_get_max_lsn()");
    let queries = [
        "SELECT secret FROM cdc.public_t_ct".into(),
        format!(
            "SELECT secret FROM cdc.fn_cdc_get_net_changes_public_t(cdc.fn_cdc_get_min_lsn('public_t'), '{max}', 'all')"
        ),
    ];
    let context = "SELECT max(context) FROM cdc.lsn_time_mapping";
    let denied = |role: &str, cause: &str| {
        queries.iter().for_each(|query| {
            assert!(db.try_as(role, query).unwrap_err().to_string().contains(cause), "{role} {query}")
        });
        assert_eq!(db.try_as(role, context).unwrap(), "");
        assert!(db.try_as(role, "CALL cdc.register_consumer('hog', '0/0')").is_err());
    };
    db.sql("GRANT SELECT (id) ON t TO reader");
    denied("reader", "SELECT on every captured column");
    db.sql("GRANT SELECT (secret) ON t TO reader");
    denied("reader", "membership of role gate");
    denied("auditor", "membership of role gate");
    db.server.sql("GRANT gate TO reader").unwrap();
    queries.iter().for_each(|query| assert_eq!(db.try_as("reader", query).unwrap(), "x"));
    assert_eq!(db.try_as("reader", &format!("CALL cdc.wait_for_capture(); {context}")).unwrap(), "why");

    // That is all that a relay needs.
    let relay = Db::existing(db.server.clone(), &db.name, "reader");
    let mut follower = relay.follow(Feed::Capture, &["t"], Start::Earliest);
    assert_eq!((relay.read(&mut follower).len(), relay.snapshot("t").len()), (1, 1));
    let consumer = Consumer {
        name: "relay".into(),
        feed: Feed::Capture,
        tables: follower.tables,
        position: follower.bookmark.position,
    };
    assert!(block_on(relay.engine.register(&consumer)).unwrap());
    assert_eq!(block_on(relay.engine.status()).unwrap().consumers.len(), 1);

    for role in ["reader", "auditor"] {
        for write in [
            "TRUNCATE cdc.public_t_ct",
            "INSERT INTO wakeline.signals (instance, detail) VALUES (1, '{}')",
            "CALL cdc.sp_cdc_stop_job()",
            "CREATE TABLE cdc.mine ()",
        ] {
            assert!(db.try_as(role, write).is_err(), "{role} {write}");
        }
        _ = db.try_as(role, "DELETE FROM cdc.public_t_ct");
        _ = db.try_as(role, "UPDATE cdc.cdc_jobs SET retention = 1");
        assert_eq!(db.sql("SELECT count(*), (SELECT max(retention) FROM cdc.cdc_jobs) FROM cdc.public_t_ct"), "1|4320");
    }
    db.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    denied("reader", "row security");
}

fn row_security_never_hides_rows_from_a_snapshot(major: u32) {
    let db = Db::on(shared(major), "owner", "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", &["t"]);
    let chunks = db.chunks("t");
    db.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    assert!(db.read_chunk("t", &chunks[0]).unwrap_err().message.contains("row-level security"));
}
