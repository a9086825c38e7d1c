//! The metrics, and the rules and panels that are built on them, as Prometheus's `promtool` judges them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Site, shop};
use crate::support::*;

const GRAFANA: &str = include_str!("../../../../../deploy/grafana/wakeline.json");

fn promtool(wakeline: &Wakeline, arguments: &str) {
    let tools = "${WAKELINE_TOOLS:-${TMPDIR:-/tmp}/wakeline-tools}";
    wakeline.shell(&format!("PATH=$PATH:{tools}/prometheus/usr/bin promtool {arguments}")).expect_exit(0);
}

fn passes_promtool(db: Database, prepare: &str) -> String {
    let wakeline = shop(&db);
    db.sql(prepare);
    let site = Site::start(&wakeline, "");
    site.until("/metrics", "wakeline_pipeline_events_total{source=\"app\",pipeline=\"out\"} 2\n");
    let response = site.until("/metrics", "wakeline_healthy 1");
    assert_says!(response, "wakeline_capture_lag_seconds{source=\"app\"", "wakeline_log_used_bytes{");
    wakeline.write("metrics", response.split_once("\r\n\r\n").unwrap().1);
    promtool(&wakeline, "check metrics < metrics");
    assert_says!(site.get("/"), "primary</span>", "2 events delivered");
    response
}

#[test]
fn those_of_postgresql_pass_whatever_a_name_holds() {
    let prepare =
        "CALL cdc.register_consumer(E'a\"b\\\\c\\nd', cdc.fn_cdc_get_max_lsn()); INSERT INTO orders VALUES (2)";
    assert_says!(passes_promtool(Database::postgres14(), prepare), r#"consumer="a\"b\\c\nd""#);
}

#[test]
fn those_of_sql_server_pass() {
    passes_promtool(Database::sqlserver(), "INSERT INTO orders (id) VALUES (2)");
}

#[test]
fn grafanas_queries_parse() {
    let dashboard: Value = serde_json::from_str(GRAFANA).unwrap();
    let rule = |panel: &Value| {
        let query = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("panel{}", panel["id"]), "expr": query})
    };
    let rules: Vec<_> = dashboard["panels"].as_array().unwrap().iter().map(rule).collect();
    let wakeline = Wakeline::empty();
    wakeline.write("rules.yml", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    promtool(&wakeline, "check rules rules.yml");
}

#[test]
fn the_rules_the_panels_and_the_manual_name_real_metrics() {
    let is_part = |c: char| c.is_ascii_lowercase() || c == '_';
    let mut names = BTreeSet::new();
    let manual = include_str!("../../../../../docs/monitoring.md").split_once("## Metrics").unwrap().1;
    let manual = manual.split_once("## Logs").unwrap().0;
    for text in [GRAFANA, include_str!("../../../../../deploy/prometheus/alerts.yml"), manual] {
        names.extend(text.split(|c| !is_part(c)).filter_map(|word| word.strip_prefix("wakeline_")));
    }
    assert!(names.len() > 20);
    for name in names {
        assert!(include_str!("../../../src/web/metrics.rs").contains(&format!("\"{name}\"")), "wakeline_{name}");
    }
}
