//! The procedures that manage Agent jobs.

use super::agent::{Job, Schedule, Step};
use crate::error::Result;
use crate::session::{Arguments, Procedure, Runner};
use crate::store::World;
use crate::types::same;

macro_rules! of_job {
    ($($rest:expr),*) => { concat!("@job_id uniqueidentifier = NULL, @job_name sysname = NULL", $(", ", $rest),*) };
}

macro_rules! frequency {
    () => {
        "@enabled tinyint = NULL, @freq_type int = NULL, @freq_interval int = NULL, @freq_subday_type int = NULL,
         @freq_subday_interval int = NULL, @freq_relative_interval int = NULL, @freq_recurrence_factor int = NULL,
         @active_start_time int = NULL"
    };
}

pub static ALL: &[Procedure] = &[
    Procedure::new(
        "msdb.dbo.sp_add_job",
        "@job_name sysname, @enabled tinyint = 1, @description nvarchar(512) = NULL, @category_name sysname = NULL,
         @owner_login_name sysname = NULL, @job_id uniqueidentifier = NULL OUTPUT",
        |runner, a| {
            on_agent(runner, |world, node| {
                let job = Job::new(a.required("@job_name")?, world.now());
                let jobs = &mut world.nodes[node].agent.jobs;
                ensure!(
                    jobs.iter().all(|other| !same(&other.name, &job.name)),
                    14261,
                    "The job '{}' already exists.",
                    job.name
                );
                a.set("@job_id", &job.id);
                jobs.push(Job { enabled: a.flag("@enabled"), description: a.text("@description"), ..job });
                Ok(())
            })
        },
    ),
    Procedure::new(
        "msdb.dbo.sp_add_jobstep",
        of_job!(
            "@step_name sysname, @subsystem nvarchar(40) = N'TSQL', @command nvarchar(max) = NULL",
            "@database_name sysname = N'master', @retry_attempts int = 0, @retry_interval int = 0"
        ),
        |runner, a| {
            if !same(&a.required("@subsystem")?, "TSQL") {
                unsupported!("job steps that are not T-SQL");
            }
            let (name, command, database) =
                (a.required("@step_name")?, a.required("@command")?, a.required("@database_name")?);
            let (retries, interval) = (a.int("@retry_attempts").unwrap_or(0), a.int("@retry_interval").unwrap_or(0));
            change_job(runner, a, |job| job.steps.push(Step { name, command, database, retries, interval }))
        },
    ),
    Procedure::new("msdb.dbo.sp_add_jobschedule", of_job!("@name sysname", frequency!()), |runner, a| {
        on_job(runner, a, |world, node, at| {
            let agent = &mut world.nodes[node].agent;
            let mut schedule = agent.new_schedule(&a.required("@name")?);
            reschedule(&mut schedule, a).map(|()| agent.jobs[at].schedules.push(schedule))
        })
    }),
    Procedure::new("msdb.dbo.sp_update_schedule", concat!("@schedule_id int, ", frequency!()), |runner, a| {
        on_agent(runner, |world, node| {
            let mut schedules = world.nodes[node].agent.jobs.iter_mut().flat_map(|job| &mut job.schedules);
            let schedule = schedules.find(|schedule| Some(schedule.id.into()) == a.int("@schedule_id"));
            reschedule(schedule.ok_or_else(|| error!(14262, "The specified @schedule_id does not exist."))?, a)
        })
    }),
    Procedure::new("msdb.dbo.sp_add_jobserver", of_job!("@server_name sysname = NULL"), |runner, a| {
        change_job(runner, a, |job| job.targeted = true)
    }),
    Procedure::new(
        "msdb.dbo.sp_update_job",
        of_job!("@new_name sysname = NULL, @enabled tinyint = NULL"),
        |runner, a| {
            change_job(runner, a, |job| {
                job.enabled = a.int("@enabled").map_or(job.enabled, |enabled| enabled == 1);
                job.name = a.text("@new_name").unwrap_or(job.name.clone());
            })
        },
    ),
    Procedure::new("msdb.dbo.sp_delete_job", of_job!("@delete_unused_schedule bit = 1"), |runner, a| {
        on_job(runner, a, |world, node, at| {
            let node = &mut world.nodes[node];
            let database = node.agent.jobs.remove(at).cdc.map(|cdc| cdc.database);
            node.databases.iter_mut().filter(|own| Some(own.id) == database).for_each(|own| own.reader.release(0));
            Ok(())
        })
    }),
    Procedure::new(
        "msdb.dbo.sp_start_job",
        "@job_name sysname = NULL, @job_id uniqueidentifier = NULL",
        |runner, a| on_job(runner, a, |world, node, at| world.control_job(node, at, true)),
    ),
    Procedure::new("msdb.dbo.sp_stop_job", "@job_name sysname = NULL, @job_id uniqueidentifier = NULL", |runner, a| {
        on_job(runner, a, |world, node, at| world.control_job(node, at, false))
    }),
];

fn reschedule(schedule: &mut Schedule, arguments: &Arguments) -> Result<()> {
    let kind = arguments.int("@freq_type").unwrap_or(schedule.kind);
    if ![Schedule::DAILY, Schedule::WEEKLY, Schedule::AT_START].contains(&kind) {
        unsupported!("schedules of type {kind}");
    }
    let Schedule { days, unit, every, start, .. } = schedule;
    for (name, field) in [
        ("@freq_interval", days),
        ("@freq_subday_type", unit),
        ("@freq_subday_interval", every),
        ("@active_start_time", start),
    ] {
        *field = arguments.int(name).unwrap_or(*field);
    }
    schedule.enabled = arguments.int("@enabled").map_or(schedule.enabled, |enabled| enabled == 1);
    (schedule.kind, schedule.due) = (kind, None);
    Ok(())
}

fn on_agent(runner: &mut Runner, change: impl FnOnce(&mut World, usize) -> Result<()>) -> Result<i32> {
    let allowed = runner.read(|cx, _| Ok(cx.is_owner() || cx.database.is_member(cx.user(), "SQLAgentOperatorRole")))?;
    ensure!(allowed, 229, "The EXECUTE permission was denied on the object, database 'msdb', schema 'dbo'.");
    runner.shared.update(|world| change(world, runner.session.node)).map(|()| 0)
}

fn on_job(
    runner: &mut Runner,
    arguments: &Arguments,
    change: impl FnOnce(&mut World, usize, usize) -> Result<()>,
) -> Result<i32> {
    let (id, name) = (arguments.get("@job_id"), arguments.text("@job_name"));
    ensure!(id.is_null() != name.is_none(), 14294, "Supply either @job_id or @job_name to identify the job.");
    on_agent(runner, |world, node| {
        let at = world.nodes[node]
            .agent
            .jobs
            .iter()
            .position(|job| job.id == id || name.as_ref().is_some_and(|name| same(name, &job.name)));
        change(world, node, at.ok_or_else(|| error!(14262, "The specified job does not exist."))?)
    })
}

fn change_job(runner: &mut Runner, arguments: &Arguments, change: impl FnOnce(&mut Job)) -> Result<i32> {
    on_job(runner, arguments, |world, node, at| {
        change(&mut world.nodes[node].agent.jobs[at]);
        Ok(())
    })
}
