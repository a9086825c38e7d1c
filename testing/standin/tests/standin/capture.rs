use wakeline_standin::StandIn;

use crate::{Script, capturing};

const RANGE: &str = "sys.fn_cdc_get_min_lsn('dbo_t'), sys.fn_cdc_get_max_lsn()";
const DAY: i64 = 86_400;

#[test]
fn changes_arrive_in_command_order_with_masks() {
    let server = capturing(StandIn::builder());
    server.rows(
        "INSERT t VALUES (1, 'x'), (2, 'y') UPDATE t SET a = 'z' WHERE id = 1 UPDATE t SET a = a UPDATE t SET id += 1",
    );
    server.rows("BEGIN TRAN DELETE t ROLLBACK EXEC standin.run_capture");
    assert_eq!(
        server.rows("SELECT __$operation, __$update_mask, id, a FROM cdc.dbo_t_CT"),
        "2,0x03,1,x 2,0x03,2,y 3,0x02,1,x 4,0x02,1,z 1,0x03,1,z 1,0x03,2,y 2,0x03,2,z 2,0x03,3,y"
    );
    assert_eq!(server.rows("SELECT COUNT(DISTINCT __$start_lsn), COUNT(DISTINCT __$seqval) FROM cdc.dbo_t_CT"), "3,5");
    assert_eq!(
        server.rows(&format!("SELECT __$operation, id, a FROM cdc.fn_cdc_get_net_changes_dbo_t({RANGE}, 'all')")),
        "2,2,z 2,3,y"
    );
    assert_eq!(server.rows(&format!("SELECT COUNT(*) FROM cdc.fn_cdc_get_all_changes_dbo_t({RANGE}, 'all')")), "7");
    assert_eq!(
        server.error("SELECT * FROM cdc.fn_cdc_get_all_changes_dbo_t(0x01, sys.fn_cdc_get_max_lsn(), 'all')"),
        313
    );
}

#[test]
fn large_and_computed_values_are_left_out_as_documented() {
    let server = capturing(StandIn::builder());
    server.rows(
        "CREATE TABLE w (id int PRIMARY KEY, m varchar(max), o text, c AS id + 1, e int, f int, g int, h int, i int)
         EXEC sys.sp_cdc_enable_table 'dbo', 'w', @role_name = NULL
         INSERT w (id, m, o) VALUES (1, 'm', 'o') UPDATE w SET i = 1 DELETE w EXEC standin.run_capture",
    );
    assert_eq!(
        server.rows("SELECT __$operation, __$update_mask, m, o, c FROM cdc.dbo_w_CT"),
        "2,0x01FF,m,o,NULL 3,0x0100,NULL,NULL,NULL 4,0x0100,m,o,NULL 1,0x01FF,m,NULL,NULL"
    );
    let large = "INSERT w (id, m) VALUES (2, REPLICATE(CAST('x' AS varchar(max)), 65537))";
    assert_eq!(server.error(large), 7139);
    server.rows(&format!("EXEC sp_configure 'max text repl size', -1 RECONFIGURE {large}"));
}

#[test]
fn procedures_refuse_with_their_numbers() {
    let server = capturing(StandIn::builder());
    for (script, number) in [
        ("EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL", 22926),
        ("EXEC sys.sp_cdc_enable_table 'dbo', 't', 'other'", 201),
        ("EXEC sys.sp_cdc_enable_table 'dbo', 't', 'other', @role_name = NULL, @captured_column_list = 'a'", 22943),
        ("EXEC sys.sp_cdc_enable_table 'dbo', 'nope', @role_name = NULL", 22931),
        ("EXEC sys.sp_cdc_change_job 'capture', @retention = 0", 22995),
        ("EXEC sys.sp_cdc_change_job 'cleanup', @maxtrans = 0", 22996),
        ("EXEC sys.sp_cdc_start_job", 22022),
        ("EXEC sys.sp_cdc_scan", 22903),
        ("EXEC sys.sp_cdc_cleanup_change_table 'dbo_t', 0x01", 22964),
        ("EXEC master.sys.sp_cdc_enable_db", 22989),
        ("TRUNCATE TABLE t", 4711),
        ("EXEC sp_rename 't.a', 'b', 'COLUMN'", 4928),
    ] {
        assert_eq!(server.error(script), number, "{script}");
    }
}

#[test]
fn an_instance_keeps_its_columns_through_ddl() {
    let server = capturing(StandIn::builder());
    server.rows(
        "INSERT t VALUES (1, 'x') ALTER TABLE t ALTER COLUMN a nvarchar(50) ALTER TABLE t ADD b int
         EXEC sys.sp_cdc_enable_table 'dbo', 't', 'second', @role_name = NULL
         INSERT t VALUES (2, N'ж', 5) ALTER TABLE t DROP COLUMN a INSERT t VALUES (3, 6) EXEC standin.run_capture",
    );
    assert_eq!(server.rows("SELECT id, a FROM cdc.dbo_t_CT"), "1,x 2,ж 3,NULL");
    assert_eq!(server.rows("SELECT id, a, b FROM cdc.second_CT"), "2,ж,5 3,NULL,6");
    assert_eq!(
        server.rows("SELECT required_column_update FROM cdc.ddl_history WHERE object_id = OBJECT_ID('cdc.dbo_t_CT')"),
        "1 0 0"
    );
    assert_eq!(server.error("EXEC sys.sp_cdc_enable_table 'dbo', 't', 'third', @role_name = NULL"), 22962);
    assert_eq!(server.rows("DROP TABLE t SELECT COUNT(*) FROM cdc.change_tables"), "0");
}

#[test]
fn narrowing_a_type_stops_capture() {
    let server = capturing(StandIn::builder());
    server.rows("INSERT t VALUES (1, 'long') DELETE t ALTER TABLE t ALTER COLUMN a varchar(2)");
    assert_eq!(server.error("EXEC standin.run_capture"), 2628);
    assert_eq!(server.rows("SELECT DISTINCT error_number FROM sys.dm_cdc_errors"), "2628");
}

#[test]
fn cleanup_counts_back_from_the_newest_captured_commit() {
    let server = capturing(StandIn::builder());
    server.rows("INSERT t VALUES (1, 'x') EXEC standin.run_capture EXEC sys.sp_cdc_stop_job");
    server.advance_clock(14 * DAY);
    assert_eq!(server.rows("INSERT t VALUES (2, 'y') EXEC standin.run_cleanup SELECT id FROM cdc.dbo_t_CT"), "1");
    server.rows("EXEC sys.sp_cdc_start_job");
    server.advance_clock(DAY);
    assert_eq!(
        server.rows("SELECT id, IIF(__$start_lsn = sys.fn_cdc_get_min_lsn('dbo_t'), 1, 0) FROM cdc.dbo_t_CT"),
        "2,1"
    );
}

#[test]
fn an_idle_database_gets_a_dummy_row_in_local_time() {
    let server = capturing(StandIn::builder().time_zone("Asia/Kolkata"));
    server.advance_clock(310);
    let ahead = "SELECT ROUND(DATEDIFF(minute, GETUTCDATE(), tran_end_time) / 30.0, 0) FROM cdc.lsn_time_mapping WHERE tran_id = 0x00";
    assert!(server.rows(ahead).starts_with("11."));
}

#[test]
fn the_job_reads_its_settings_only_when_it_starts() {
    let server = capturing(StandIn::builder());
    server.rows(
        "EXEC sys.sp_cdc_change_job @maxtrans = 2, @maxscans = 1, @pollinginterval = 3600
         EXEC sys.sp_cdc_stop_job INSERT t (id) VALUES (1) INSERT t (id) VALUES (2) INSERT t (id) VALUES (3)
         INSERT t (id) VALUES (4) INSERT t (id) VALUES (5) EXEC sys.sp_cdc_start_job EXEC standin.advance_clock 0
         EXEC sys.sp_cdc_change_job @maxtrans = 500",
    );
    assert_eq!(server.rows("SELECT MAX(id) FROM cdc.dbo_t_CT"), "2");
    server.advance_clock(3600);
    assert_eq!(server.rows("SELECT MAX(id) FROM cdc.dbo_t_CT"), "4");
}
