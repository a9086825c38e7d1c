//! Planning `disable`.

use std::time::Duration;

use serde::Deserialize;
use wakeline_core::{Error, Plan, Result};

use super::{existing, facts};
use crate::{
    names::narrow,
    server::PgDatabase,
    source::{Fence, fence},
    sql::literal,
};

#[derive(Deserialize)]
struct Unread {
    name: String,
    table: String,
}

pub async fn plan(database: &PgDatabase, table: Option<&str>, force: bool) -> Result<Plan> {
    let mut plan = Plan::default();
    let mut connection = database.pool.get().await?;
    let facts = facts(&mut connection).await?;
    let patterns = table.map(|table| vec![table.to_owned()]);
    let chosen = narrow(existing(&mut connection, &facts).await?, patterns.as_deref(), |known| &known.name)?;
    match table {
        Some(table) if chosen.is_empty() => {
            return Err(Error::usage(format!("{table} is neither captured nor tracked"))
                .with_fix("`wakeline status` lists the tables that are"));
        }
        Some(_) => {
            for known in &chosen {
                let which = format!("(feed, name) = ('{}', {})", known.feed.as_str(), literal(&known.instance));
                let sql =
                    format!("SELECT wakeline.disable(i, force => {force}) FROM wakeline.instances i WHERE {which};");
                let warning = format!("The history of {} in {} will be deleted.", known.name, known.instance);
                plan.step(format!("turn off {} of {}", known.feed.as_str(), known.name), sql, Some(warning));
            }
        }
        None if facts.is_set_up => {
            let warning = "Schemas cdc and wakeline will be dropped, with all history and anything built on them.";
            plan.step(
                "turn off the database",
                format!("CALL cdc.sp_cdc_disable_db(force => {force});"),
                Some(warning.into()),
            );
        }
        None => return Ok(plan),
    }
    if !force && connection.value("SELECT EXISTS (SELECT FROM wakeline.consumers)", &[]).await? {
        let is_stalled = matches!(fence(database, Duration::from_secs(10), false).await?, Fence::Stalled(_));
        let looks_in_log = is_stalled && connection.value("SELECT wakeline.discontinuity() IS NULL", &[]).await?;
        let ids: Vec<_> = chosen.iter().map(|known| known.id).collect();
        for Unread { name, table } in connection.rows(sql!("admin/unread"), params![ids, looks_in_log]).await? {
            plan.problem(format!("consumer {name} has unread changes of {table}"), "let it catch up, or pass --force");
        }
    }
    Ok(plan)
}
