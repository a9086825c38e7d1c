//! Where results and messages go.

use crate::error::{Result, SqlError};
use crate::types::{Collation, Field, Row};

pub enum Event<'a> {
    /// A result set begins. Large values are cut to the size given, in bytes.
    Columns(&'a [Field], Option<usize>),
    Row(Row),
    /// A statement ended, with the rows that it affected if they are counted.
    Done(Option<u64>),
    Message(&'a SqlError),
    Database(&'a str, &'static Collation),
    Begin,
    Commit,
    Rollback,
}

pub trait Output {
    fn send(&mut self, event: Event) -> Result<()>;

    /// Fails if the client has cancelled or left.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Keeps result sets and the first error.
#[derive(Default)]
pub struct Collector {
    pub results: Vec<(Vec<Field>, Vec<Row>)>,
    pub error: Option<SqlError>,
}

impl Output for Collector {
    fn send(&mut self, event: Event) -> Result<()> {
        match (event, self.results.last_mut()) {
            (Event::Columns(fields, _), _) => self.results.push((fields.to_vec(), Vec::new())),
            (Event::Row(row), Some(result)) => result.1.push(row),
            (Event::Message(error), _) if error.severity > 10 && self.error.is_none() => {
                self.error = Some(error.clone())
            }
            _ => {}
        }
        Ok(())
    }
}
