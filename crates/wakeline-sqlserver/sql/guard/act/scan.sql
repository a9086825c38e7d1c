EXEC sys.sp_cdc_scan @maxtrans = @maxtrans, @maxscans = @maxscans, @continuous = 0;
