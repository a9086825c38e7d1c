//! `wakeline.toml` as people save it, and what they are told when it is wrong.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use wakeline_sandbox::Postgres;

use crate::support::*;

/// A file that is refused never gets as far as connecting.
const SOURCE: &str = "[source.shop]\nurl = 'postgres://app:hunter2@127.0.0.1:1/shop'\n";
const PIPELINE: &str = "[pipeline.out]\nsource = 'shop'\nsink = 'file:out.jsonl'\n";

fn refusal(text: impl AsRef<[u8]>) -> String {
    let output = Wakeline::with_file(text).exits(2, "apply");
    assert!(!output.contains("hunter2"), "{output}");
    output
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_fix() {
    for (addition, expected) in [
        ("captur = ['a']", ["line 3", "`captur`", "did you mean `capture`?"]),
        ("Retention = '3d'", ["line 3", "`Retention`", "did you mean `retention`?"]),
        ("capture = 'public.orders'", ["line 3", "capture", "a list"]),
        ("retention = 'soon'", ["line 3", "retention", "like 30s"]),
        ("retention = 3", ["line 3", "expected", "text in quotes"]),
        ("\n[source.shop.jobs]\nmaxtran = 1", ["line 5", "`maxtran`", "`maxtrans`"]),
        ("[source.shop.table.'a.b']\nnet_changes = 'yes'", ["line 4", "net_changes", "true or false"]),
        ("[pipelines.out]", ["line 3", "`pipelines`", "did you mean `pipeline`?"]),
        ("[pipeline.out]\nsource = 'shop'", ["line 3", "no `sink`", "fix:"]),
        ("[pipeline.out]\nsource = 'shpo'\nsink = 'stdout:'", ["[pipeline.out]", "`shpo`", "did you mean `shop`?"]),
        ("[pipeline.out]\nsink = \"file:C:\\data\\out.jsonl\"", ["line 4", "backslash", "single quotes"]),
        ("[pipeline.out]\nsink = \"file:C:\\temp\\new.jsonl\"", ["line 4", "sink", "single quotes"]),
        ("capture = ['${WAKELINE_UNSET}']", ["line 3", "WAKELINE_UNSET", "is not set"]),
        ("[source.other]\nurl = 'mysql://app:hunter2@db/shop'", ["[source.other]", "neither", "postgres://"]),
        ("[source.other]\nurl = 'postgres://app:hunter2@db/shop", ["wakeline.toml", "line 4", "string"]),
        ("[source]\nurl = 'postgres://app:hunter2@db/shop'", ["line 4", "expected", "[source.shop]"]),
    ] {
        let output = refusal(format!("{SOURCE}{addition}\n"));
        expected.iter().for_each(|part| assert_says!(output, *part));
    }
    assert_says!(refusal(format!("{SOURCE}{PIPELINE}on_gap = 'hunter2'")), "line 6", "on_gap", "`resync`");
    assert_says!(refusal(format!("{SOURCE}{PIPELINE}{}", PIPELINE.replace(".out]", ".copy]"))), "same file");
    assert_says!(refusal(""), "no [source]");
    assert_says!(refusal(b"\xff\xfe[\0s\0"), "UTF-8");
    assert_says!(Wakeline::empty().exits(2, "status"), "wakeline.toml", "wakeline init");
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let db = Database::postgres18();
    db.sql("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)");
    let wakeline = Wakeline::empty();
    std::fs::create_dir(wakeline.path("etc")).unwrap();
    let url = db.url().replace("postgres://", "PostgreSQL://");
    let text = format!(
        "\u{feff}[source.shop]\nurl = '{url}'\ncapture = ['Public.Items']\nretention = '4 Days'\n\n\
         {PIPELINE}on_gap = 'Resync'\nfrom = 'CAPTURE'\n"
    );
    wakeline.write("etc/shop.toml", text.replace('\n', "\r\n"));
    wakeline.ok("apply --yes --config etc/shop.toml");
    wakeline.ok("--config etc/shop.toml run --once");
    assert_eq!(story(&wakeline.events_in("etc/out.jsonl")), "r1");
    assert_eq!(wakeline.json("status -c etc/shop.toml")["databases"][0]["retention_minutes"], 4 * 24 * 60);
}

#[test]
fn a_password_may_hold_anything_and_is_never_shown() {
    const PASSWORD: &str = "s3cr@t;/ %41'\"\\#?&=x";
    let server =
        Arc::new(Postgres::builder().major(18).hba("host all keeper 127.0.0.1/32 scram-sha-256").start().unwrap());
    server.sql(&format!("CREATE ROLE keeper LOGIN SUPERUSER PASSWORD $p${PASSWORD}$p$")).unwrap();
    server.sql("CREATE ROLE unused; CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)").unwrap();
    let port = server.port();
    let project = |url: &str, password: &str| {
        let text = format!("[source.shop]\nurl = '{url}'\ncapture = ['items']\n{PIPELINE}");
        Wakeline::with_file(text).with_variable("SECRET", password).with_variable("WAKELINE_LOG", "trace")
    };
    let mut output = String::new();

    let url = format!("postgres://keeper:${{SECRET}}@127.0.0.1:{port}/app");
    let wakeline = project(&url, PASSWORD);
    for command in ["apply --dry-run", "apply --yes", "run --once", "status", "status --json", "changes items"] {
        output += &wakeline.exits(0, command);
    }
    assert_eq!(story(&wakeline.events()), "r1");
    output += &wakeline.shell("cat out.jsonl; find .wakeline -type f -exec cat {} +").expect_exit(0);
    for url in [
        format!("host=127.0.0.1 port={port} dbname=app password=${{SECRET}} user=keeper"),
        format!("postgres://keeper@127.0.0.1:{port}/app?password=${{SECRET}}"),
    ] {
        output += &project(&url, PASSWORD).exits(0, "apply");
    }

    server.sql("ALTER ROLE keeper PASSWORD 's3cr@t;x'").unwrap();
    output += &project(&url.replace("${SECRET}", "s3cr@t;x"), "").exits(0, "apply");
    for command in ["apply", "run", "run --once", "status", "changes items"] {
        let refusal = wakeline.exits(2, command);
        assert_says!(refusal, "password", "fix:");
        output += &refusal;
    }
    for misplaced in ["status $U", "changes items --since=$U", "apply --config $U"] {
        output += &wakeline.exits(2, &misplaced.replace("$U", "postgres://keeper:s3cr3t@127.0.0.1/app"));
    }
    assert!(!output.contains("s3cr"), "{output}");
}

#[test]
fn the_sql_server_driver_logs_no_password_and_no_row() {
    const PASSWORD: &str = "s3cr@t;'\"={x} ";
    let server = wakeline_standin::StandIn::start();
    let setup = format!(
        "CREATE LOGIN keeper WITH PASSWORD = '{}'; ALTER SERVER ROLE sysadmin ADD MEMBER keeper;
         CREATE TABLE items (id int PRIMARY KEY, note varchar(20)); INSERT INTO items VALUES (1, 'private')",
        PASSWORD.replace('\'', "''")
    );
    server.sql("app", &setup).unwrap();
    let port = server.port();
    for url in [
        format!(
            "Server=tcp:127.0.0.1,{port};Database=app;User ID=keeper;Password=${{SECRET}};TrustServerCertificate=True"
        ),
        format!("sqlserver://keeper:${{SECRET}}@127.0.0.1:{port}/app?TrustServerCertificate=true"),
    ] {
        let wakeline = Wakeline::with_file(format!("[source.shop]\nurl = '{url}'\ntrack = ['dbo.items']\n{PIPELINE}"))
            .with_variable("SECRET", PASSWORD)
            .with_variable("WAKELINE_LOG", "trace,mssql_tds=trace");
        let mut output = wakeline.exits(0, "apply --yes --json") + &wakeline.exits(0, "run --once --json");
        assert_eq!(story(&wakeline.events()), "r1");
        output += &wakeline.with_variable("SECRET", "s3cr3t").exits(2, "apply");
        assert_says!(output, "Login failed");
        assert!(["s3cr", "private", "mssql_tds"].iter().all(|secret| !output.contains(secret)), "{output}");
    }
}

#[test]
fn every_unmet_prerequisite_is_listed_and_nothing_changes() {
    let server = Postgres::builder().major(18).setting("wal_level", "replica").start().unwrap();
    let db = Database::on(Arc::new(server), "postgres");
    db.sql("CREATE TABLE items (id int PRIMARY KEY)");
    let wakeline = Wakeline::new(&db, "capture = ['public.items', 'public.itmes']", "");
    assert_says!(wakeline.exits(2, "apply --yes"), "2 problems", "wal_level", "logical", "itmes", "fix:");
    assert_eq!(db.sql("SELECT count(*) FROM pg_namespace WHERE nspname IN ('cdc', 'wakeline')"), "0");
}

/// A misspelt key makes the binary list the keys that it knows in that section.
#[test]
fn the_json_schema_has_exactly_the_keys_that_the_binary_knows() {
    fn compare(schema: &Value, path: &[&str]) {
        if schema["additionalProperties"].is_object() {
            return compare(&schema["additionalProperties"], &[path, &["name"]].concat());
        }
        let Some(properties) = schema["properties"].as_object() else { return };
        let output = refusal(format!("{} = 1", [path, &["0"]].concat().join(".")));
        let known = output.split_once("use one of ").unwrap_or_else(|| panic!("{output}")).1.trim().split(", ");
        assert_eq!(properties.keys().map(String::as_str).collect::<BTreeSet<_>>(), known.collect(), "in {path:?}");
        properties.iter().for_each(|(key, schema)| compare(schema, &[path, &[key]].concat()));
    }
    compare(&serde_json::from_str(&Wakeline::empty().ok("schema")).unwrap(), &[]);
}
