//! How much the log and the data files hold, and how much more they can.

use std::collections::BTreeMap;

use serde::Deserialize;
use wakeline_core::{
    Result,
    health::{Primary, Space},
};

use crate::driver::{Connection, Failure};

const PAGE: u64 = 8192;
/// The `max_size` of a log file that was given none: 2 TB.
const UNLIMITED_LOG: i64 = 268_435_456;

#[derive(Deserialize)]
struct File {
    file_id: i32,
    name: String,
    physical_name: String,
    is_log: bool,
    size: u64,
    max_size: i64,
    growth: i32,
    used: Option<u64>,
}

#[derive(Deserialize)]
struct Volume {
    file_id: i32,
    mount: Option<String>,
    total_bytes: Option<u64>,
    available_bytes: Option<u64>,
}

/// Returns false if the login may not see how much of the log is in use.
pub async fn read(connection: &mut Connection, primary: &mut Primary) -> Result<bool> {
    #[derive(Deserialize)]
    struct Usage {
        total: u64,
        used: u64,
    }
    let files: Vec<File> = connection.rows(sql!("guard/observe/files"), &[]).await?;
    let volumes = Failure::optional(connection.rows(sql!("guard/observe/volumes"), &[]).await)?.unwrap_or_default();
    let usage = Failure::optional(connection.row::<Usage>(sql!("guard/observe/log_space"), &[]).await)?;
    let (logs, data): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.is_log);
    let size = |files: &[File]| files.iter().map(|file| file.size * PAGE).sum::<u64>();
    let space = |files: &[File], total: u64, used| Space {
        used,
        room: growth(files, &volumes).map(|growth| growth + total.saturating_sub(used)),
    };
    primary.log.space = usage.map(|usage| space(&logs, usage.total, usage.used));
    let spill = logs.iter().find(|file| file.name == "wakeline_spill");
    primary.log.file_bytes = Some(size(&logs) - spill.map_or(0, |file| file.size * PAGE));
    primary.log.spill_file = spill.map(|file| file.physical_name.clone());
    let used = data.iter().map(|file| file.used).sum::<Option<u64>>();
    primary.data = used.map(|pages| space(&data, size(&data), pages * PAGE));
    Ok(primary.log.space.is_some())
}

/// What the files may still grow by: up to their limits, and up to what is free on each volume.
fn growth(files: &[File], volumes: &[Volume]) -> Option<u64> {
    let mut by_volume = BTreeMap::new();
    for file in files.iter().filter(|file| file.growth != 0) {
        let volume = volumes.iter().find(|volume| volume.file_id == file.file_id);
        let allowed = match file.max_size {
            -1 | UNLIMITED_LOG => u64::MAX,
            limit => (limit as u64).saturating_sub(file.size) * PAGE,
        };
        // Linux names no mount point, but one size very likely means one volume.
        let key = volume.map(|volume| (volume.mount.as_deref(), volume.total_bytes));
        let free = volume.and_then(|volume| volume.available_bytes).unwrap_or(u64::MAX);
        let total: &mut u64 = by_volume.entry(key).or_default();
        *total = total.saturating_add(allowed).min(free);
    }
    by_volume.into_values().map(|room| (room < u64::MAX).then_some(room)).sum()
}
