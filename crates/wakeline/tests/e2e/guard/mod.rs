//! The guard, through the binary.

mod backlog;
mod cluster;
mod diagnosis;
mod failover;
mod groups;
mod postgres;

use serde_json::Value;

use crate::support::Wakeline;

/// Doctor's findings, each like `warning lag: 2h behind`, and its exit code checked against the worst.
fn findings(wakeline: &Wakeline, arguments: &str) -> Vec<String> {
    let mut doctor = wakeline.shell(&format!("wakeline doctor --json {arguments}; echo $?"));
    doctor.expect_exit(0);
    let stdout = doctor.stdout();
    let (report, code) = stdout.trim_end().rsplit_once('\n').unwrap_or_else(|| panic!("{}", doctor.output()));
    let report: Value = serde_json::from_str(report).unwrap();
    assert_eq!(report["state"], ["ok", "warning", "critical", "unknown"][code.parse::<usize>().unwrap()]);
    let list = |value: &Value| value.as_array().unwrap().clone();
    let parts = list(&report["servers"]).into_iter().flat_map(|it| [list(&it["databases"]), vec![it]].concat());
    let line = |finding: Value| {
        let [severity, check, what] = ["severity", "check", "what"].map(|key| finding[key].as_str().unwrap());
        format!("{severity} {check}: {what}")
    };
    parts.flat_map(|part| list(&part["findings"])).map(line).collect()
}

fn journal(wakeline: &Wakeline, arguments: &str) -> Vec<Value> {
    wakeline.json(&format!("journal {arguments}"))["entries"].as_array().unwrap().clone()
}

/// The journal's actions, oldest first, none of which may have failed.
fn actions(wakeline: &Wakeline, arguments: &str) -> Vec<String> {
    let action = |entry: &Value| {
        assert_eq!(entry["outcome"], "done", "{entry}");
        entry["action"].as_str().unwrap().to_owned()
    };
    journal(wakeline, arguments).iter().map(action).collect()
}
