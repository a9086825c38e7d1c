//! The short form of the torture run, and the proof that its check can fail.

use wakeline_torture::{Evidence, Torture};

fn run(faults: usize, sabotage: bool) -> Evidence {
    let torture = Torture { binary: env!("CARGO_BIN_EXE_wakeline").into(), seed: 0, faults, major: 18, sabotage };
    torture.run().unwrap_or_else(|error| panic!("{error}")).evidence
}

#[track_caller]
fn assert_reports(evidence: &Evidence, violation: &str) {
    let violations = evidence.violations();
    assert!(violations.iter().any(|found| found.starts_with(violation)), "no {violation:?} in {violations:?}");
}

#[test]
fn faults_lose_nothing_and_tampering_shows() {
    let evidence = run(16, false);
    assert_eq!(evidence.violations(), [""; 0]);

    let reports = |violation, tamper: &dyn Fn(&mut Evidence)| {
        let mut evidence = evidence.clone();
        tamper(&mut evidence);
        assert_reports(&evidence, violation);
    };
    // Every transaction opens with an insert into this table.
    let insert = evidence.file.iter().position(|event| event.source.table == "keyless").unwrap();
    let id = &evidence.file[insert].id;
    reports("file: lost", &|evidence| _ = evidence.file.remove(insert));
    reports("file: twice", &|evidence| evidence.file.insert(insert, evidence.file[insert].clone()));
    reports("file: repeated id", &|evidence| evidence.file[0].id.clone_from(id));
    reports("file: never committed", &|evidence| evidence.file[insert].after.as_mut().unwrap().id += 1);
    reports("file: out of order", &|evidence| evidence.file.reverse());
    reports("file: torn transaction", &|evidence| evidence.file.sort_by_key(|event| event.source.table.clone()));
    reports("file: false gap", &|evidence| evidence.file[insert].reason = Some("gap".into()));
    reports("file: missing row", &|evidence| evidence.file.retain(|event| event.source.table != "tracked"));
    reports("webhook: lost", &|evidence| evidence.webhook.retain(|event| event.id != *id));
    reports("change tables: lost", &|evidence| _ = evidence.change_rows.pop());
    reports("change tables: twice", &|evidence| evidence.change_rows.extend_from_within(..1));
    reports("mirror: extra row", &|evidence| evidence.mirror.get_mut("keyless").unwrap().extend_from_within(..1));
}

#[test]
fn a_change_that_capture_skips_is_missed_everywhere() {
    let evidence = run(0, true);
    for violation in ["change tables: lost", "file: lost", "webhook: lost", "mirror: missing row"] {
        assert_reports(&evidence, violation);
    }
}
