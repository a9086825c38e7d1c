//! Behaviour that no source confirms. Code that depends on one of these should be tested both ways.

/// Each switch's name, default and meaning when on.
pub const SWITCHES: [(&str, bool, &str); 23] = [
    ("job_control_is_delayed", true, "Starting or stopping a job returns before Agent has acted"),
    ("redundant_job_control_fails", true, "Starting a running job or stopping a stopped one raises 22022"),
    ("adding_an_existing_job_fails", true, "`sp_cdc_add_job` raises 22836 if the job exists"),
    ("help_jobs_needs_job_table", true, "`sp_cdc_help_jobs` raises 22993 on a server that never had a CDC job"),
    ("agent_service_is_listed", true, "`sys.dm_server_services` has a row for Agent"),
    ("scan_sessions_are_listed", true, "`sys.dm_cdc_log_scan_sessions` has rows on a primary"),
    ("jobs_fail_over", false, "CDC jobs move to the new primary by themselves"),
    ("azure_starts_and_stops_jobs", false, "`sp_cdc_start_job` and `sp_cdc_stop_job` work on Azure SQL Database"),
    ("azure_needs_reconfigure", false, "Azure SQL Database takes `RECONFIGURE`, and `sp_configure` waits for it"),
    ("new_instance_has_no_start", true, "An instance's `start_lsn` is NULL until capture reaches it"),
    ("reversed_range_fails", true, "A query function raises 313 when `from` is above `to`"),
    ("lsn_to_time_needs_exact_match", true, "`fn_cdc_map_lsn_to_time` gives NULL between commits"),
    ("mask_has_spare_byte", false, "With a multiple of eight columns, the mask has one more byte"),
    ("unchanged_update_is_captured", false, "An update that changes no captured value makes change rows"),
    ("update_images_share_command_id", true, "Rows 3 and 4 of an update have one `__$command_id`"),
    ("command_id_spans_tables", true, "`__$command_id` counts across the tables of a transaction"),
    ("unique_update_is_split", true, "An update of any unique column arrives as a delete and an insert"),
    ("xml_is_like_max", false, "An unchanged `xml` value is NULL in the before image"),
    ("tracking_reports_transient_rows", true, "`CHANGETABLE` gives `D` for a row inserted and then deleted"),
    ("truncate_takes_a_version", false, "After `TRUNCATE`, a consumer at the current version is below the minimum"),
    ("null_mask_has_every_column", true, "`CHANGE_TRACKING_IS_COLUMN_IN_MASK` gives 1 for a NULL mask"),
    ("recovery_changes_fork", true, "A restore or a failover with loss changes `recovery_fork_guid`"),
    ("active_log_file_stays", true, "A log file that holds active log cannot be removed"),
];
