//! Proves that the database still holds everything that a reader has seen.
//!
//! After a restore, positions are used again for other changes, so they prove nothing. A reader that may
//! write moves a counter in the database after each read: a database that has the count has what came
//! before it. One that may not remembers the recovery fork, which a restore replaces.

use serde::{Deserialize, Serialize};
use wakeline_core::Result;

use crate::{
    driver::{Connection, Failure},
    store,
};

const NO_SUCH_OBJECT: u32 = 208;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub mark: Option<Mark>,
    pub fork: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    id: i64,
    serial: i64,
}

#[derive(Deserialize)]
struct Serial {
    serial: i64,
}

pub async fn fork(connection: &mut Connection) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Status {
        fork: Option<String>,
    }
    let rows = Failure::optional(connection.rows::<Status>(sql!("fork"), &[]).await)?;
    Ok(rows.into_iter().flatten().find_map(|status| status.fork))
}

impl History {
    /// False if the database has lost something, or is a replica that has yet to receive it.
    pub async fn holds(&self, connection: &mut Connection) -> Result<bool> {
        if let Some(Mark { id, serial }) = self.mark {
            let stored = match connection.rows::<Serial>(sql!("store/mark"), &[("@id", id.into())]).await {
                Err(failure) if failure.is(&[NO_SUCH_OBJECT]) => Vec::new(),
                rows => rows?,
            };
            if stored.iter().all(|stored| stored.serial < serial) {
                return Ok(false);
            }
        }
        Ok(self.fork.is_none() || fork(connection).await?.is_none_or(|fork| Some(fork) == self.fork))
    }

    /// Extends the proof to all that has been read so far. One that has failed stays failed.
    pub async fn vouch(&mut self, connection: &mut Connection) -> Result<()> {
        if !self.holds(connection).await? {
            return Ok(());
        }
        // Ids stay below 2^53, which every JSON store keeps exactly.
        let Mark { id, serial } = self.mark.unwrap_or_else(|| Mark { id: rand::random_range(1..1 << 53), serial: 0 });
        let params = [("@id", id.into()), ("@serial", serial.into())];
        match connection.row(sql!("store/advance_mark"), &params).await {
            Ok(Serial { serial }) => *self = Self { mark: Some(Mark { id, serial }), fork: None },
            Err(failure) if failure.is(store::CANNOT_WRITE) => self.fork = fork(connection).await?,
            Err(failure) => return Err(failure.into()),
        }
        Ok(())
    }
}
