//! Measures how near `catch-up`'s ETA comes to the truth, on a real PostgreSQL backlog under steady writes.
//!
//! Usage: `cargo run --example eta -- PATH_TO_WAKELINE [ROWS]`

use std::{
    env,
    error::Error,
    fs,
    path::absolute,
    process::{Command, Stdio},
};

use serde_json::Value;
use wakeline_sandbox::Postgres;

fn main() -> Result<(), Box<dyn Error>> {
    let binary = absolute(env::args().nth(1).ok_or("name the wakeline binary")?)?;
    let rows: u32 = env::args().nth(2).map_or(Ok(2_000_000), |rows| rows.parse())?;
    let (server, folder) =
        (Postgres::builder().major(18).setting("max_wal_size", "8GB").start()?, tempfile::tempdir()?);
    server.sql("CREATE TABLE orders (id bigserial PRIMARY KEY, total numeric, note text)")?;
    let source = format!("[source.shop]\nurl = '{}'\ncapture = ['public.orders']", server.url());
    fs::write(folder.path().join("wakeline.toml"), source)?;
    let wakeline = |arguments: &[&str]| -> Result<String, Box<dyn Error>> {
        let output = Command::new(&binary).args(arguments).current_dir(&folder).stderr(Stdio::inherit()).output()?;
        output.status.success().then_some(String::from_utf8(output.stdout)?).ok_or("wakeline failed".into())
    };
    wakeline(&["apply", "--yes"])?;

    let insert =
        |count| format!("INSERT INTO orders (total, note) SELECT n, md5(n::text) FROM generate_series(1, {count}) n;");
    server.sql(&insert(500).repeat(rows as usize / 500))?;
    fs::write(folder.path().join("load.sql"), insert(20))?;
    let mut pgbench = server.client("pgbench");
    pgbench.args(["-n", "-R", "200", "-T", "3600", "-f", "load.sql"]).current_dir(&folder).stdout(Stdio::null());
    let mut writers = pgbench.spawn()?;
    let output = wakeline(&["catch-up", "--json"]);
    writers.kill()?;
    writers.wait()?;

    let looks: Vec<Value> = output?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let at = |look: &Value| look["seconds"].as_f64().unwrap_or_default();
    let end = looks.iter().find(|look| look["outlook"] == "caught_up").map(at).ok_or("it never caught up")?;
    println!("{rows} rows behind, with 4000 more each second: caught up in {end:.1} s");
    for part in [0.25, 0.5, 0.75] {
        let look = looks.iter().find(|look| at(look) >= end * part).ok_or("too few looks")?;
        let (eta, left) = (look["eta_seconds"].as_f64().unwrap_or(f64::NAN), end - at(look));
        println!(
            "at {:.0}%: ETA {eta:.1} s, truly {left:.1} s, off by {:+.0}%",
            part * 100.0,
            (eta / left - 1.0) * 100.0
        );
    }
    Ok(())
}
