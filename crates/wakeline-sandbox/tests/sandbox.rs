use std::net::TcpStream;

use wakeline_sandbox::{Postgres, Result};

#[test]
fn a_server_survives_a_crash_and_leaves_nothing_behind() -> Result<()> {
    let server =
        Postgres::builder().major(14).password("sesame").encoding("LATIN1").setting("work_mem", "5MB").start()?;
    server.sql("CREATE TABLE t AS SELECT 'é' AS letter")?;
    server.crash()?;
    assert!(server.sql("SELECT 1").is_err());
    server.start()?;
    assert_eq!(server.sql("SELECT letter, octet_length(letter), current_setting('work_mem') FROM t")?, "é|1|5MB");
    assert!(server.sql("SELECT * FROM missing").unwrap_err().to_string().contains("\"missing\" does not exist"));

    let (port, data) = (server.port(), server.data());
    drop(server);
    assert!(!data.exists());
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    Ok(())
}

#[test]
fn a_standby_takes_over_and_the_old_primary_rejoins() -> Result<()> {
    let first = Postgres::new(18)?;
    let second = first.standby()?;
    first.sql("CREATE TABLE t AS SELECT 'shared' AS history")?;
    second.catch_up(&first)?;
    second.promote()?;
    first.sql("INSERT INTO t VALUES ('lost')")?;
    first.crash()?;
    second.sql("INSERT INTO t VALUES ('won')")?;
    first.rewind(&second)?;
    first.catch_up(&second)?;
    assert_eq!(first.sql("SELECT history, pg_is_in_recovery() FROM t ORDER BY 1")?, "shared|t\nwon|t");
    Ok(())
}
