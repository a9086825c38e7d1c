//! Reads a copy back, for `verify`.

use std::sync::Arc;

use futures::{StreamExt, stream, stream::BoxStream};
use jiff::Timestamp;
use wakeline_core::{Batch, Column, Commit, Entry, Op, Position, Result, Table, TableName, Value};

use super::copies::Copies;
use crate::{connection::Pooled, sql::quote, values::Codec, wire::Input};

struct Scan {
    connection: Pooled,
    table: Arc<Table>,
    codecs: Vec<Codec>,
}

pub async fn scan(
    mut connection: Pooled,
    copies: &Copies,
    name: &TableName,
) -> Result<BoxStream<'static, Result<Batch>>> {
    let mut found = copies.find(&mut connection, name).await?;
    if !found.is_ours {
        return Ok(stream::empty().boxed());
    }
    found.types.retain(|(name, _)| found.columns.contains(name));
    let codecs: Vec<_> = found.types.iter().map(|(_, stored)| Codec::of(stored)).collect();
    let (mut values, mut columns) = (Vec::new(), Vec::new());
    for ((name, source_type), codec) in found.types.into_iter().zip(&codecs) {
        values.push(codec.expression(&quote(&name), &source_type));
        columns.push(Column { name, kind: codec.kind(), source_type });
    }
    let key = found.key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
    let (values, place) = (values.join(", "), copies.place(name));
    connection.send(&format!("COPY (SELECT {values} FROM ONLY {place}) TO STDOUT (FORMAT binary)"))?;
    let scan = Scan { connection, table: Arc::new(Table { name: name.clone(), columns, key }), codecs };
    Ok(stream::try_unfold(Some(scan), async |scan| match scan {
        Some(scan) => scan.next().await.map(Some),
        None => Ok(None),
    })
    .boxed())
}

impl Scan {
    /// A batch, and the scan unless it has ended.
    async fn next(mut self) -> Result<(Batch, Option<Self>)> {
        let mut batch = Batch::default();
        let table = batch.add_table(&self.table);
        batch.push_commit(Commit { position: Position::Wal(0), time: Timestamp::now(), stamp: 0, context: None });
        while !batch.is_full(usize::MAX) {
            let Some(row) = self.connection.copied_row().await? else {
                self.connection.finish().await?;
                return Ok((batch, None));
            };
            let (mut input, after) = (Input(&row), Some(batch.start_row()));
            input.u16()?;
            for codec in &self.codecs {
                match input.field()? {
                    Some(value) => batch.push_with(|out| codec.write(out, value))?,
                    None => batch.push_value(Value::Null),
                }
            }
            batch.push(Entry { op: Op::Read, table, sequence: None, before: None, after, knows_changed: false });
        }
        Ok((batch, Some(self)))
    }
}
