SELECT __$start_lsn, __$operation, __$update_mask, id, status, total
FROM cdc.fn_cdc_get_all_changes_public_orders(
    cdc.fn_cdc_get_min_lsn('public_orders'), cdc.fn_cdc_get_max_lsn(), 'all');
