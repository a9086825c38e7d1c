//! Turns cron fields into the Agent schedule of the cleanup job, where Agent has an equal one.

use serde::Deserialize;
use wakeline_core::Result;

use super::Planner;
use crate::{driver::Failure, platform::Facts};

/// The `freq_*` columns of `msdb.dbo.sysschedules`.
#[derive(Debug, PartialEq, Deserialize)]
struct Schedule {
    /// 4 is daily, 8 weekly.
    kind: i32,
    /// For weekly, a bit for each day, from Sunday.
    days: i32,
    /// 1 is once, 4 minutes, 8 hours.
    unit: i32,
    every: i32,
    /// HHMMSS.
    start: i32,
}

impl Schedule {
    fn parse(cron: &str) -> Option<Self> {
        let [minute, hour, "*", "*", weekdays] = cron.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let number = |text: &str, end| text.parse().ok().filter(|number| (0..end).contains(number));
        let step = |text: &str, whole| match text {
            "*" => Some(1),
            _ => number(text.strip_prefix("*/")?, whole).filter(|step| *step > 0),
        };
        let (unit, every, start) = match (number(minute, 60), number(hour, 24)) {
            (Some(minute), Some(hour)) => (1, 0, hour * 10_000 + minute * 100),
            (Some(minute), None) => (8, step(hour, 24)?, minute * 100),
            // Cron counts from each hour and Agent from midnight, so they agree only on divisors of 60.
            (None, None) if hour == "*" => (4, step(minute, 60).filter(|step| 60 % step == 0)?, 0),
            _ => return None,
        };
        if weekdays == "*" {
            return Some(Self { kind: 4, days: 1, unit, every, start });
        }
        let mut days = 0;
        for range in weekdays.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (number(first, 8)?..=number(last, 8)?).for_each(|day| days |= 1 << (day % 7));
        }
        (days != 0).then_some(Self { kind: 8, days, unit, every, start })
    }
}

pub(super) async fn plan(planner: &mut Planner, facts: &Facts, cron: &str, job_exists: bool) -> Result<()> {
    let Some(wish) = Schedule::parse(cron) else {
        planner.plan.problem(
            format!("SQL Server Agent has no schedule equal to {cron:?}"),
            "write it like \"30 2 * * *\", \"0 */6 * * *\", \"*/15 * * * *\" or \"0 3 * * 1-5\"",
        );
        return Ok(());
    };
    if job_exists
        && Failure::optional(planner.connection.rows(sql!("jobs/schedule"), &[]).await)?
            .is_some_and(|now: Vec<Schedule>| now.contains(&wish))
    {
        return Ok(());
    }
    if !facts.is_sysadmin {
        planner.plan.problem(
            "only a sysadmin can change the cleanup job's schedule",
            "take cleanup_schedule out, or apply as one",
        );
    }
    let Schedule { kind, days, unit, every, start } = wish;
    let params = [("@kind", kind), ("@days", days), ("@unit", unit), ("@every", every), ("@start", start)];
    planner.step(
        format!("Run cleanup at {cron}"),
        sql!("jobs/reschedule"),
        &params.map(|(name, value)| (name, value.into())),
        None,
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_schedules_that_agent_can_keep_are_taken() {
        let parse = |cron| Schedule::parse(cron).map(|it| [it.kind, it.days, it.unit, it.every, it.start]);
        assert_eq!(parse("30 2 * * *"), Some([4, 1, 1, 0, 23_000]));
        assert_eq!(parse("5 */6 * * *"), Some([4, 1, 8, 6, 500]));
        assert_eq!(parse("*/15 * * * 1-2,7"), Some([8, 0b111, 4, 15, 0]));
        for cron in ["", "0 2 1 * *", "*/7 * * * *", "*/0 * * * *", "60 2 * * *", "* 2 * * *", "0 2 * * 5-1"] {
            assert_eq!(parse(cron), None, "{cron}");
        }
    }
}
