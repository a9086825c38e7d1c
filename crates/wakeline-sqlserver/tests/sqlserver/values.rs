//! Values are exact, and the same in both feeds, in snapshots, and through Microsoft's own driver.

use std::process::Command;

use serde_json::{Map, Value, json};
use wakeline_core::Feed;
use wakeline_standin::PASSWORD;

use crate::harness::*;

/// A type, a value of it in T-SQL, and that value in an event.
fn examples() -> Vec<(&'static str, &'static str, Value)> {
    vec![
        ("bit", "1", json!(true)),
        ("tinyint", "255", json!(255)),
        ("smallint", "-32768", json!(-32768)),
        ("int", "2147483647", json!(i32::MAX)),
        ("bigint", "-9223372036854775808", json!(i64::MIN)),
        ("real", "0.1", json!(0.1)),
        ("float", "1.5e300", json!(1.5e300)),
        ("decimal(38,0)", "99999999999999999999999999999999999999", json!("9".repeat(38))),
        (
            "numeric(38,37)",
            "-0.0000000000000000000000000000000000001",
            json!("-0.0000000000000000000000000000000000001"),
        ),
        ("money", "922337203685477.5807", json!("922337203685477.5807")),
        ("smallmoney", "-214748.3648", json!("-214748.3648")),
        ("date", "'0001-01-01'", json!("0001-01-01")),
        ("time(7)", "'23:59:59.9999999'", json!("23:59:59.9999999")),
        ("datetime", "'1753-01-01T23:59:59.997'", json!("1753-01-01T23:59:59.997")),
        ("smalldatetime", "'2079-06-06T23:59:00'", json!("2079-06-06T23:59:00")),
        ("datetime2(7)", "'9999-12-31T23:59:59.9999999'", json!("9999-12-31T23:59:59.9999999")),
        ("datetimeoffset(7)", "'0001-01-01T14:00:00.0000001+14:00'", json!("0001-01-01T14:00:00.0000001+14:00")),
        ("datetimeoffset(0)", "'2027-01-01T23:30:00-05:30'", json!("2027-01-01T23:30:00-05:30")),
        ("uniqueidentifier", "'00112233-4455-6677-8899-AABBCCDDEEFF'", json!("00112233-4455-6677-8899-aabbccddeeff")),
        ("char(4)", "'é'", json!("é   ")),
        ("varchar(9) COLLATE Cyrillic_General_CI_AS", "N'Привет'", json!("Привет")),
        ("varchar(9) COLLATE Japanese_CI_AS", "N'日本語'", json!("日本語")),
        ("varchar(9) COLLATE Latin1_General_100_CI_AS_SC_UTF8", "N'😀'", json!("😀")),
        ("nchar(2)", "N'ß'", json!("ß ")),
        ("nvarchar(9)", "N'\"😀\\'", json!("\"😀\\")),
        ("nvarchar(max)", "REPLICATE(CAST(N'жx' AS nvarchar(max)), 50000)", json!("жx".repeat(50_000))),
        ("varchar(max)", "''", json!("")),
        ("text", "'old'", json!("old")),
        ("ntext", "N'ñ'", json!("ñ")),
        ("xml", "N'<a b=\"é\">1</a>'", json!("<a b=\"é\">1</a>")),
        ("binary(3)", "0x01", json!("AQAA")),
        ("varbinary(max)", "0x00FF10", json!("AP8Q")),
        ("image", "0xFF", json!("/w==")),
        ("sql_variant", "CAST(1.5 AS money)", json!("1.5000")),
        ("sql_variant", "CAST(N'é' AS nvarchar(5))", json!("é")),
        ("sql_variant", "CAST(42 AS bigint)", json!("42")),
        ("hierarchyid", "'/1/2.5/-3/'", json!("/1/2.5/-3/")),
        (
            "geography",
            "geography::STGeomFromText('POINT (-122.349 47.651)', 4326)",
            json!("SRID=4326;POINT (-122.349 47.651)"),
        ),
        ("geometry", "geometry::STGeomFromText('LINESTRING (0 0, 1 2.5)', 7)", json!("SRID=7;LINESTRING (0 0, 1 2.5)")),
    ]
}

#[tokio::test]
async fn every_type_is_exact_and_equal_everywhere() {
    let examples = examples();
    let each = |write: &dyn Fn(usize, &str, &str) -> String| -> String {
        examples
            .iter()
            .enumerate()
            .map(|(index, (kind, value, _))| format!(", {}", write(index, kind, value)))
            .collect()
    };
    let schema = format!(
        "CREATE TABLE dbo.t (id int PRIMARY KEY{}, version rowversion)",
        each(&|index, kind, _| format!("c{index} {kind}"))
    );
    let shop = Shop::captured(&schema).await.applied(&track(&["t"])).await;
    let mut followers = [shop.follow(Feed::Capture).await, shop.follow(Feed::Track).await];
    let (names, values) = (each(&|index, _, _| format!("c{index}")), each(&|_, _, value| value.into()));
    shop.write(&format!("INSERT t (id{names}) VALUES (1{values}); INSERT t (id) VALUES (2)"));

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sqlserver/microsoft_driver.py");
    let connection = format!(
        "Server=127.0.0.1,{};Database=app;UID=sa;PWD={PASSWORD};TrustServerCertificate=yes",
        shop.server.node(0).port()
    );
    let output = Command::new("python3").args([script, &connection, "dbo.t"]).output().unwrap();
    assert!(output.status.success(), "scripts/test installs mssql-python: {}", String::from_utf8_lossy(&output.stderr));
    let microsofts: Vec<Map<String, Value>> = serde_json::from_slice(&output.stdout).unwrap();

    for follower in &mut followers {
        for events in [follower.read().await, follower.snapshot().await] {
            for (index, (kind, _, expected)) in examples.iter().enumerate() {
                let name = format!("c{index}");
                assert_eq!(
                    (&events[0].after[&name], events[1].after.get(&name)),
                    (expected, Some(&Value::Null)),
                    "{kind}"
                );
            }
            assert_eq!(microsofts.len(), events.len());
            for (row, event) in microsofts.iter().zip(&events) {
                assert_eq!(row.len(), examples.len() + 2);
                row.iter().for_each(|(name, value)| assert_eq!(&event.after[name], value, "{name}"));
            }
        }
    }
}
