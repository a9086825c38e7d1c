-- Gives up this connection's right to read the log, which would lock the scheduler out. No change is discarded.
EXEC sys.sp_replflush;
