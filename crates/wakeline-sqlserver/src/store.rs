//! Schema `wakeline`, which lives in the user's database so that it fails over with it.

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde::Deserialize;
use wakeline_core::{Consumer, Error, Feed, Position, Result};

use crate::{driver::Connection, lsn::Lsn, platform::Facts};

const FORMAT: i32 = 1;

/// A script that makes whatever is missing of the schema.
pub const INSTALL: &str = sql!("store/install");

/// Whether the schema is there and this login may read it. One of a later format is an error.
pub async fn is_installed(connection: &mut Connection, facts: &Facts) -> Result<bool> {
    #[derive(Deserialize)]
    struct Format {
        version: i32,
    }
    if !facts.has_store {
        return Ok(false);
    }
    let format = match connection.rows(sql!("store/format"), &[]).await {
        Err(failure) if failure.is_denied() => return Ok(false),
        rows => rows?.pop(),
    };
    match format {
        Some(Format { version }) if version > FORMAT => {
            Err(Error::failed(format!("schema wakeline has format {version}, and this Wakeline knows format {FORMAT}"))
                .with_fix("upgrade Wakeline"))
        }
        format => Ok(format.is_some()),
    }
}

/// Each registered consumer, and when it last registered. The schema must be installed.
pub async fn consumers(connection: &mut Connection) -> Result<Vec<(Consumer, Timestamp)>> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        tables: Option<String>,
        lsn: Option<Lsn>,
        version: Option<i64>,
        registered_at: DateTime,
    }
    let rows: Vec<Row> = connection.rows(sql!("store/consumers"), &[]).await?;
    let consumer = |row: Row| {
        let (feed, position) = match row.version {
            Some(version) => (Feed::Track, Position::Version(version)),
            None => (Feed::Capture, row.lsn.unwrap_or_default().into()),
        };
        // A list that cannot be read protects every table.
        let tables = row.tables.and_then(|tables| serde_json::from_str(&tables).ok()).unwrap_or_default();
        let registered_at = Offset::UTC.to_timestamp(row.registered_at).map_err(Error::failed)?;
        Ok((Consumer { name: row.name, feed, tables, position }, registered_at))
    };
    rows.into_iter().map(consumer).collect()
}

/// No such procedure, no permission, a read-only database, or no room in the log, the files or Azure's quota.
pub const CANNOT_WRITE: &[u32] = &[2812, 229, 3906, 9002, 1105, 40544];

/// Returns false if the schema is missing, or this login or replica cannot write.
pub async fn register(connection: &mut Connection, consumer: &Consumer) -> Result<bool> {
    let (lsn, version) = match consumer.position {
        Position::Version(version) => (None, Some(version)),
        position => (Some(Lsn::try_from(position)?), None),
    };
    let tables = (!consumer.tables.is_empty()).then(|| serde_json::json!(consumer.tables).to_string());
    let params = [
        ("@name", consumer.name.as_str().into()),
        ("@lsn", lsn.into()),
        ("@version", version.into()),
        ("@tables", tables.into()),
    ];
    match connection.query(sql!("store/register"), &params).await {
        Ok(_) => Ok(true),
        Err(failure) if failure.is(CANNOT_WRITE) => Ok(false),
        Err(failure) => Err(failure.into()),
    }
}

pub async fn unregister(connection: &mut Connection, name: &str, feed: Feed) -> Result<()> {
    connection.query(sql!("store/unregister"), &[("@name", name.into()), ("@feed", feed.as_str().into())]).await?;
    Ok(())
}
