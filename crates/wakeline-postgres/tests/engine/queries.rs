//! The functions and views of schema cdc.

use crate::harness::*;

on_each_version!(
    all_and_net_changes,
    bad_ranges_name_their_cause,
    lsn_time_and_mask_functions,
    metadata,
    enabling_checks_its_arguments
);

const RANGE: &str = "cdc.fn_cdc_get_min_lsn('public_t'), cdc.fn_cdc_get_max_lsn()";

fn all_and_net_changes(major: u32) {
    let db = Db::new(
        major,
        "CREATE TABLE t (id int PRIMARY KEY, from_lsn int, b int); INSERT INTO t SELECT i, 0, 0 FROM generate_series(1, 3) i",
        &["t"],
    );
    db.sql("UPDATE t SET from_lsn = 1 WHERE id = 1; UPDATE t SET b = 1 WHERE id = 1; DELETE FROM t WHERE id IN (2, 3);
            INSERT INTO t VALUES (3, 9, 9), (4, 0, 0), (5, 0, 0); UPDATE t SET b = 4 WHERE id = 4; DELETE FROM t WHERE id = 5");
    let rows = |kind: &str, filter: &str| {
        db.captured(&format!(
            "SELECT string_agg(concat_ws(':', __$operation, encode(__$update_mask, 'hex'), id, b), ' ')
                              FROM cdc.fn_cdc_get_{kind}_changes_public_t({RANGE}, '{filter}')"
        ))
    };
    assert_eq!(rows("all", "all"), "4:02:1:0 4:04:1:1 1:07:2:0 1:07:3:0 2:07:3:9 2:07:4:0 2:07:5:0 4:04:4:4 1:07:5:0");
    assert!(rows("all", "ALL update old").starts_with("3:02:1:0 4:02:1:0 3:04:1:0 4:04:1:1 1:"));
    assert_eq!(rows("net", "all"), "4:1:1 1:2:0 4:3:9 2:4:4");
    assert_eq!(rows("net", "all with mask"), "4:06:1:1 1:2:0 4:07:3:9 2:4:4");
    assert_eq!(rows("net", "all with merge"), "5:1:1 1:2:0 5:3:9 5:4:4");
}

fn bad_ranges_name_their_cause(major: u32) {
    let db = Db::new(major, "CREATE TABLE t (id int PRIMARY KEY)", &["t"]);
    db.captured("INSERT INTO t VALUES (1)");
    let query = |arguments: &str| format!("SELECT count(*) FROM cdc.fn_cdc_get_all_changes_public_t({arguments})");
    db.refuses(&query("NULL, NULL, 'all'"), "must not be NULL");
    db.refuses(&query(&format!("{RANGE}, 'some'")), "not a row filter");
    db.refuses(&query("'0/1', cdc.fn_cdc_get_max_lsn(), 'all'"), "before the oldest change kept");
    db.refuses(&query("cdc.fn_cdc_get_min_lsn('public_t'), 'FF/0', 'all'"), "as far as capture has got");
    db.refuses(&query("'FF/0', cdc.fn_cdc_get_max_lsn(), 'all'"), "is after to_lsn");
    db.refuses("SELECT cdc.fn_cdc_get_min_lsn('nope')", "capture instance 'nope' does not exist");
    assert_eq!(
        db.sql(&query("cdc.fn_cdc_increment_lsn(cdc.fn_cdc_get_max_lsn()), cdc.fn_cdc_get_max_lsn(), 'all'")),
        "0"
    );

    db.sql("TRUNCATE t; INSERT INTO t VALUES (2)");
    let resume = db.captured("SELECT lsn + 1 FROM cdc.resets");
    db.refuses(&query(&format!("{RANGE}, 'all'")), &format!("truncated; resume from {resume}"));
    assert_eq!(db.sql(&query(&format!("'{resume}', cdc.fn_cdc_get_max_lsn(), 'all'"))), "1");
}

fn lsn_time_and_mask_functions(major: u32) {
    let db = Db::new(major, "CREATE TABLE t (id int PRIMARY KEY, gone int, a int); ALTER TABLE t DROP gone", &["t"]);
    db.sql("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)");
    let near = |operator: &str| {
        db.captured(&format!(
            "SELECT id FROM cdc.public_t_ct WHERE __$start_lsn = cdc.fn_cdc_map_time_to_lsn('{operator}',
                              (SELECT cdc.fn_cdc_map_lsn_to_time(__$start_lsn) FROM cdc.public_t_ct WHERE id = 2))"
        ))
    };
    let operators =
        ["largest less than", "largest less than or equal", "smallest greater than or equal", "smallest greater than"];
    assert_eq!(operators.map(near), ["1", "2", "2", "3"]);
    db.refuses("SELECT cdc.fn_cdc_map_time_to_lsn('near', now())", "not a relational operator");
    assert_eq!(
        db.sql(r"SELECT cdc.fn_cdc_decrement_lsn('1/0'), cdc.fn_cdc_get_column_ordinal('public_t', 'a'), cdc.fn_cdc_is_bit_set(9, '\x0100'),
                 cdc.fn_cdc_is_bit_set(1, '\x0100'), cdc.fn_cdc_is_bit_set(17, '\xffff'), cdc.fn_cdc_has_column_changed('public_t', 'a', '\x02')"),
        "0/FFFFFFFF|2|t|f|f|t"
    );
}

fn metadata(major: u32) {
    let db = Db::new(
        major,
        "CREATE TABLE t (id int NOT NULL, code varchar(9) NOT NULL, n numeric(8,2)); CREATE UNIQUE INDEX by_code ON t (code, id); CREATE TABLE u ()",
        &[],
    );
    db.sql(&format!("CREATE TABLESPACE history LOCATION '{}'", db.server.make_folder("history").unwrap().display()));
    db.sql("CALL cdc.sp_cdc_enable_table('public', 't', 'mine', 1, 'metadata_gate', 'by_code', filegroup_name => 'history'); INSERT INTO t VALUES (1, 'a')");
    for (query, expected) in [
        ("SELECT source_table, supports_net_changes, role_name, filegroup_name, index_column_list, captured_column_list
          FROM cdc.sp_cdc_help_change_data_capture('public', 't')", "t|t|metadata_gate|history|code, id|id, code, n"),
        ("SELECT column_name, data_type, character_maximum_length, numeric_scale FROM cdc.sp_cdc_get_captured_columns('mine') OFFSET 1",
         "code|character varying|9|\nn|numeric||2"),
        ("SELECT tablespace FROM pg_tables WHERE tablename = 'mine_ct' UNION SELECT tablespace FROM pg_indexes WHERE tablename = 'mine_ct'", "history"),
        ("SELECT column_name FROM cdc.index_columns JOIN cdc.change_tables USING (object_id) ORDER BY index_ordinal", "code\nid"),
        ("SELECT name FROM cdc.tables WHERE is_tracked_by_cdc", "t"),
        ("SELECT count(*) FROM cdc.lsn_time_mapping m JOIN cdc.mine_ct ON __$start_lsn = m.start_lsn WHERE tran_id <> 0", "1"),
        ("SELECT command_count > 0 FROM cdc.dm_cdc_log_scan_sessions WHERE session_id = 0", "t"),
        ("SELECT job_type, maxtrans, maxscans, pollinginterval, retention, threshold FROM cdc.sp_cdc_help_jobs()", "capture|500|10|0|0|0\ncleanup|0|0|0|4320|5000"),
        ("SELECT count(*) FROM cdc.sp_cdc_get_ddl_history('mine')", "0"),
    ] {
        assert_eq!(db.captured(query), expected);
    }
    db.sql("CALL cdc.sp_cdc_disable_table('public', 't', 'all'); INSERT INTO t VALUES (2, 'b')");
    assert_eq!(db.captured("SELECT relreplident, to_regclass('cdc.mine_ct'), (SELECT count(*) FROM cdc.change_tables) FROM pg_class WHERE relname = 't'"), "d||0");
}

fn enabling_checks_its_arguments(major: u32) {
    let long = "a_table_with_a_name_that_goes_on_and_on_and_on_number";
    let db = Db::new(major, &format!("CREATE TABLE {long}_1 (id int PRIMARY KEY); CREATE TABLE {long}_2 (id int PRIMARY KEY);
        CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int); CREATE TABLE \"we\"\"ird {{x}} $$%s'\" (\"a, \"\"b\"\" %I\" int PRIMARY KEY, c int)"), &[]);
    let enable = |arguments: &str| format!("CALL cdc.sp_cdc_enable_table('public', {arguments})");
    db.refuses(&enable("'nope'"), "table public.nope does not exist");
    db.refuses(&enable(&format!("'t', '{long}'")), "1 to 40 bytes");
    db.refuses(&enable("'t', supports_net_changes => true"), "deferrable");
    db.refuses(&enable("'t', captured_column_list => 'id, w'"), "no column w");
    db.refuses(&enable("'t', index_name => 'nope'"), "not a usable index");
    db.refuses(&enable("'t', filegroup_name => 'nope'"), "tablespace 'nope'");
    db.refuses(&enable(&format!("'{long}_1', captured_column_list => ''")), "empty");
    db.apply(&spec(&["public.*"]));
    db.sql(&format!(
        "INSERT INTO {long}_2 VALUES (1); INSERT INTO t VALUES (1), (2); UPDATE t SET id = 3 - id;
                     INSERT INTO \"we\"\"ird {{x}} $$%s'\" VALUES (1)"
    ));
    assert_eq!(db.captured("SELECT count(*), max(octet_length(capture_instance)) FROM cdc.change_tables"), "4|40");
    // Keys that swap are updates, since for a moment they are no keys.
    assert_eq!(db.sql("SELECT count(*) FROM cdc.public_t_ct WHERE __$operation = 4"), "2");
    let odd = "we\"ird {x} $$%s'";
    let mut follower = db.follow(wakeline_core::Feed::Capture, &[odd], wakeline_core::Start::Earliest);
    assert_eq!(db.read(&mut follower)[0]["after"], db.snapshot(odd)[0]["after"]);
    assert!(block_on(db.engine.plan_apply(&spec(&["public.*"]))).unwrap().steps.is_empty());
}

#[test]
fn the_reference_examples_run() {
    let setup = "CREATE TABLE orders (id int PRIMARY KEY, status text);
                 CREATE TABLE customers (id int PRIMARY KEY, name text); INSERT INTO customers VALUES (42)";
    let blocks = include_str!("../../../../docs/sql-reference.md").split("```sql").skip(1);
    let script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let output = Db::new(18, setup, &[]).sql(&script);
    assert!(output.contains("|7|new\n") && output.ends_with("|U|\\x02||42"), "{output}");
}
