use std::{process::ExitCode, time::Instant};

use clap::Parser;
use wakeline_torture::{Outcome, Torture};

fn main() -> ExitCode {
    let (torture, began) = (Torture::parse(), Instant::now());
    let violations = match torture.run() {
        Ok(Outcome { faults, evidence }) => {
            println!("{} faults in {} s: {faults:?}", torture.faults, began.elapsed().as_secs());
            println!("{}", evidence.summary());
            evidence.violations()
        }
        Err(error) => vec![error.to_string()],
    };
    violations.iter().for_each(|violation| println!("FAILED: {violation}"));
    if !violations.is_empty() {
        return ExitCode::FAILURE;
    }
    println!("seed {}: nothing lost, nothing twice, no gap", torture.seed);
    ExitCode::SUCCESS
}
