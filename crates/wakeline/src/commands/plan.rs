//! How every command that changes a database goes about it: show, refuse, ask, and only then run.

use serde_json::json;
use wakeline_core::{Error, Plan, Result};

use crate::{
    project::{Options, Target},
    terminal::{self, BOLD, GREEN, YELLOW, count, escape, escape_except, paint, paragraph},
};

#[derive(Default, clap::Args)]
pub struct Consent {
    /// Show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Agree to steps that destroy data or restrict the application
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Runs the plans, unless any has a problem. `refusal` makes the error for that case.
    pub async fn carry_out(
        &self,
        plans: &[(Target, Plan)],
        options: &Options,
        refusal: fn(String) -> Error,
    ) -> Result<()> {
        let outcome = self.attempt(plans, options, refusal).await;
        if options.json {
            let plans: Vec<_> =
                plans.iter().map(|(target, plan)| json!({"source": target.name, "plan": plan})).collect();
            terminal::print_json(&json!({"done": outcome.is_ok() && !self.dry_run, "sources": plans}))?;
        }
        outcome
    }

    async fn attempt(&self, plans: &[(Target, Plan)], options: &Options, refusal: fn(String) -> Error) -> Result<()> {
        let print = |text: String| if options.json { Ok(()) } else { terminal::write(&text) };
        if self.dry_run {
            plans.iter().try_for_each(|(target, plan)| print(script(target, plan)))?;
        }
        let problems =
            plans.iter().flat_map(|(target, plan)| plan.problems.iter().map(move |problem| (target, problem)));
        let problems: Vec<_> = problems
            .map(|(target, problem)| format!("\n{}: {}\n  fix: {}", target.name, problem.what, problem.fix))
            .collect();
        if !problems.is_empty() {
            return Err(refusal(format!(
                "{}, so nothing was changed{}",
                count(problems.len(), "problem"),
                problems.concat()
            )));
        }
        if self.dry_run {
            return Ok(());
        }
        plans.iter().try_for_each(|(target, plan)| print(outline(target, plan, self.yes)))?;
        self.confirm(plans.iter().flat_map(|(_, plan)| &plan.steps).filter_map(|step| step.warning.as_deref()))?;
        for (target, plan) in plans.iter().filter(|(_, plan)| !plan.steps.is_empty()) {
            target.database.execute(plan).await.map_err(|error| error.context(&target.name))?;
            print(format!("{}: {}\n", paint(BOLD, escape(&target.name)), paint(GREEN, "done")))?;
        }
        Ok(())
    }

    /// Succeeds if there is nothing to warn of, or the user agrees.
    pub fn confirm<'a>(&self, warnings: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let warnings: Vec<_> = warnings.into_iter().map(|warning| paragraph("  !", warning)).collect();
        if self.yes || warnings.is_empty() {
            return Ok(());
        }
        let warnings = warnings.join("\n");
        match terminal::ask(&format!("\n{warnings}\nGo ahead? [y/N]"))?.map(|answer| answer.to_lowercase()).as_deref() {
            Some("y" | "yes") => Ok(()),
            Some(_) => Err(Error::failed("nothing was changed")),
            None => Err(Error::usage(format!("nothing was changed, because this needs your consent:\n{warnings}"))
                .with_fix("pass --yes, or run it in a terminal")),
        }
    }
}

/// Warnings that were not agreed to beforehand come with the question instead.
fn outline(target: &Target, plan: &Plan, with_warnings: bool) -> String {
    let size = if plan.steps.is_empty() { "nothing to do".to_owned() } else { count(plan.steps.len(), "step") };
    let mut lines = vec![format!("{}: {size}", paint(BOLD, escape(&target.name)))];
    for step in &plan.steps {
        lines.push(paragraph("  -", &step.summary));
        lines.extend(
            step.warning.iter().filter(|_| with_warnings).map(|warning| paragraph(&paint(YELLOW, "    !"), warning)),
        );
    }
    lines.extend(plan.notes.iter().map(|note| paragraph(&paint(YELLOW, "  note:"), note)));
    lines.join("\n") + "\n"
}

/// A script for psql or SSMS. Escaping keeps a line end in a name from ending its comment.
fn script(target: &Target, plan: &Plan) -> String {
    let comment = |text: &str| format!("-- {}\n", escape(text));
    let mut script =
        comment(&format!("{}: {} for {}", target.name, count(plan.steps.len(), "step"), target.server.label()));
    script.extend(plan.notes.iter().map(|note| comment(&format!("Note: {note}"))));
    for step in &plan.steps {
        script = script + "\n" + &comment(&step.summary);
        script.extend(step.warning.iter().map(|warning| comment(&format!("Warning: {warning}"))));
        script = script + &escape_except(step.sql.trim_end(), &['\n', '\r', '\t']) + "\n";
    }
    script
}
