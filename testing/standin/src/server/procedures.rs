//! General system procedures.

use std::sync::Arc;

use crate::cdc::jobs::JobKind;
use crate::error::Result;
use crate::session::locks::{Lock, Mode, Resource};
use crate::session::{Arguments, Plan, Procedure, Runner, alterable, replace};
use crate::store::Note;
use crate::syntax::{self, ast::Name};
use crate::types::same;

pub static ALL: &[Procedure] = &[
    Procedure::new(
        "sys.sp_getapplock",
        "@Resource nvarchar(255), @LockMode varchar(32), @LockOwner varchar(32) = 'Transaction', @LockTimeout int = NULL,
         @DbPrincipal sysname = 'public'",
        |runner, a| {
            let mode = if same(&a.required("@LockMode")?, "Shared") { Mode::Shared } else { Mode::Exclusive };
            let lock = application_lock(runner, a, mode)?;
            if !lock.lasting && runner.session.transaction.is_none() {
                return runner.inform(15626, "You attempted to acquire a transactional application lock without a transaction.").map(|()| -999);
            }
            let timeout = a.int("@LockTimeout").or(runner.session.settings.lock_timeout).filter(|timeout| *timeout >= 0);
            match runner.acquire(lock, timeout) {
                Err(error) if error.number == 1222 => Ok(-1),
                Err(error) if error.number == 1205 => Ok(-3),
                outcome => outcome.map(i32::from),
            }
        },
    ),
    Procedure::new(
        "sys.sp_releaseapplock",
        "@Resource nvarchar(255), @LockOwner varchar(32) = 'Transaction', @DbPrincipal sysname = 'public'",
        |runner, a| {
            let lock = application_lock(runner, a, Mode::Shared)?;
            runner.shared.update(|world| {
                let own = |held: &Lock| held.lasting == lock.lasting && held.same_as(&Lock { mode: held.mode, ..lock.clone() });
                let at = world.locks.held.iter().position(own);
                world.locks.held.remove(at.ok_or_else(|| error!(1223, "Cannot release the application lock because it is not held."))?);
                Ok(0)
            })
        },
    ),
    Procedure::new("sys.sp_rename", "@objname nvarchar(1035), @newname sysname, @objtype varchar(13) = NULL", rename),
    Procedure::new("sys.sp_configure", "@configname varchar(35), @configvalue int", |runner, a| {
        let name = a.required("@configname")?.to_lowercase();
        runner.read(|cx, _| {
            ensure!(!cx.world.is_azure_database() || name.starts_with("max text"), 40510, "Statement 'CONFIG' is not supported.");
            cx.require_on_server("ALTER SETTINGS")
        })?;
        runner.shared.update(|world| {
            let at_once = world.is_azure_database() && !world.switch("azure_needs_reconfigure");
            let mut options = world.nodes[runner.session.node].configuration.iter_mut();
            let option = options.find(|option| option.0.to_lowercase().contains(&name));
            let (configured, in_use) = option.ok_or_else(|| error!(15123, "The configuration option '{name}' does not exist."))?.1;
            *configured = a.int("@configvalue").unwrap_or(0);
            *in_use = if at_once { *configured } else { *in_use };
            Ok(0)
        })
    }),
    Procedure::new("sys.sp_addrolemember", "@rolename sysname, @membername sysname", |runner, a| {
        let [role, member] = [a.required("@rolename")?, a.required("@membername")?].map(|name| name.replace(']', "]]"));
        runner.batch(&format!("ALTER ROLE [{role}] ADD MEMBER [{member}]")).map(|()| 0)
    }),
    Procedure::new("sys.sp_replicationdboption", "@dbname sysname, @optname sysname, @value sysname", |runner, a| {
        if !same(&a.required("@optname")?, "publish") {
            unsupported!("replication options other than 'publish'");
        }
        runner.read(|cx, _| cx.require_on_server("CONTROL SERVER"))?;
        let (name, on, node) = (a.required("@dbname")?, same(&a.required("@value")?, "true"), runner.session.node);
        runner.shared.update(|world| {
            world.nodes[node].drop_cdc_jobs(&name, |kind| on && kind == JobKind::Capture);
            world.alter(node, &name, |data| {data.set_option("PUBLISHED", if on { "ON" } else { "OFF" });
Ok(())}).map(|()| 0)
        })
    }),
];

fn application_lock(runner: &Runner, arguments: &Arguments, mode: Mode) -> Result<Lock> {
    let (session, resource) = (&runner.session, Resource::Application(arguments.required("@Resource")?));
    let lock = Lock::new(session.id, (session.node, session.database.clone()), resource, mode);
    Ok(Lock { lasting: same(&arguments.required("@LockOwner")?, "Session"), ..lock })
}

fn rename(runner: &mut Runner, arguments: &Arguments) -> Result<i32> {
    let (old, new) = (arguments.required("@objname")?, arguments.required("@newname")?);
    let kind = arguments.text("@objtype").unwrap_or_default().to_uppercase();
    let missing =
        || error!(15248, "Either the parameter @objname is ambiguous or the claimed @objtype ({kind}) is wrong.");
    runner.change(|cx| {
        let mut parts = syntax::parts(&old).ok_or_else(missing)?;
        let whole = matches!(kind.as_str(), "" | "OBJECT")
            && Name::from_parts(parts.clone()).is_ok_and(|name| cx.table(&name).is_ok());
        let part = if whole { None } else { parts.pop() };
        let (cx, mut table) = alterable(cx, &Name::from_parts(parts)?)?;
        match part {
            None => cx.database.ensure_free(&table.schema, &new).map(|()| table.name = new.clone())?,
            Some(_) if kind == "INDEX" => unsupported!("renaming an index"),
            Some(column) => {
                let place = table.place(&column).map_err(|_| missing())?;
                let captured = cx.database.captures(table.id, Some(table.columns[place].id));
                ensure!(
                    !captured,
                    4928,
                    "Cannot alter column '{column}' because it is 'enabled for Change Data Capture'."
                );
                ensure!(table.place(&new).is_err(), 15335, "The new name '{new}' is already in use as a COLUMN name.");
                Arc::make_mut(&mut table.columns)[place].name = new.clone();
            }
        }
        Ok(Plan::new(cx, [replace(cx, table, Note::Nothing)]))
    })?;
    runner
        .inform(15477, "Caution: Changing any part of an object name could break scripts and stored procedures.")
        .map(|()| 0)
}
