//! One connection to one server. Only this module knows the TDS driver.

mod cell;
mod failure;
#[cfg(test)]
mod fuzz;
mod login;
#[cfg(test)]
mod wire_examples;

use mssql_tds::{
    connection::tds_client::{ExecuteOptions, ResultSet, StatementResult, TdsClient},
    datatypes::{sql_string::SqlString, sqltypes::SqlType},
    message::parameters::rpc_parameters::{RpcParameter, StatusFlags},
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use wakeline_core::{Error, Result};

pub use cell::{Cell, Cells, Unwritable};
pub use failure::Failure;
pub use login::Login;

use crate::{lsn::Lsn, sql};

/// How long a catalog query may take. Scripts and reads of rows have no limit.
const QUERY_SECONDS: u32 = 120;

#[derive(Debug, Clone)]
pub enum Param {
    Bit(Option<bool>),
    Int(Option<i32>),
    BigInt(Option<i64>),
    Text(Option<String>),
    Lsn(Option<Lsn>),
    Bytes(Vec<u8>),
}

/// Each name has its `@`.
pub type Params<'a> = [(&'a str, Param)];

macro_rules! param_from {
    ($($kind:ty => $variant:ident),*) => {$(
        impl From<$kind> for Param {
            fn from(value: $kind) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$kind>> for Param {
            fn from(value: Option<$kind>) -> Self {
                Self::$variant(value.map(Into::into))
            }
        }
    )*};
}
param_from!(bool => Bit, i32 => Int, i64 => BigInt, &str => Text, String => Text, Lsn => Lsn);

impl Param {
    fn bind(&self, name: &str) -> RpcParameter {
        let value = match self.clone() {
            Self::Bit(value) => SqlType::Bit(value),
            Self::Int(value) => SqlType::Int(value),
            Self::BigInt(value) => SqlType::BigInt(value),
            Self::Text(Some(text)) if text.len() > 4000 => {
                SqlType::NVarcharMax(Some(SqlString::from_utf8_string(text)))
            }
            Self::Text(text) => SqlType::NVarchar(text.map(SqlString::from_utf8_string), 4000),
            Self::Lsn(lsn) => SqlType::Binary(lsn.map(|lsn| lsn.bytes().into()), 10),
            Self::Bytes(bytes) => SqlType::VarBinary(Some(bytes), 8000),
        };
        RpcParameter::new(Some(name.into()), StatusFlags::NONE, value)
    }
}

/// The result sets of a query. A row deserializes by column name: `bit` as `bool`, `binary(10)` as
/// [`Lsn`], dates and times as `jiff`'s types, and decimals and GUIDs as strings.
pub struct Results(std::vec::IntoIter<Vec<Value>>);

impl Results {
    /// The rows of the next result set. None if there is no such set.
    pub fn rows<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let rows = self.0.next().unwrap_or_default().into_iter().map(serde_json::from_value);
        rows.collect::<Result<_, _>>()
            .map_err(|error| Error::failed(format!("unexpected reply from SQL Server: {error}")))
    }

    pub fn row<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.rows()?.into_iter().next().ok_or_else(|| Error::failed("SQL Server left out an expected row"))
    }
}

pub struct Connection {
    client: Box<TdsClient>,
    /// A request was started, and has not ended in a way that leaves the connection sound.
    busy: bool,
    /// A result set has begun that `next_set` has yet to announce.
    set_waiting: bool,
}

impl Connection {
    pub fn is_reusable(&self) -> bool {
        !self.busy && !self.client.is_connection_dead() && !self.client.has_active_transaction()
    }

    /// Runs `sql` with bound parameters. Its `SET` options end with it, and so must its transactions.
    pub async fn query(&mut self, sql: &str, params: &Params<'_>) -> Result<Results, Failure> {
        self.send(sql, Some(params), QUERY_SECONDS).await?;
        self.rest().await
    }

    /// The rows of the first result set.
    pub async fn rows<T: DeserializeOwned>(&mut self, sql: &str, params: &Params<'_>) -> Result<Vec<T>, Failure> {
        Ok(self.query(sql, params).await?.rows()?)
    }

    pub async fn row<T: DeserializeOwned>(&mut self, sql: &str, params: &Params<'_>) -> Result<T, Failure> {
        Ok(self.query(sql, params).await?.row()?)
    }

    /// Runs batches that `GO` lines separate. Their `SET` options and transactions outlast them.
    pub async fn script(&mut self, script: &str) -> Result<(), Failure> {
        for batch in sql::batches(script) {
            self.send(&batch, None, 0).await?;
            self.rest().await?;
        }
        Ok(())
    }

    /// Starts a query whose results are then taken by `next_set`, `next_row` and `rest`.
    pub async fn start(&mut self, sql: &str, params: &Params<'_>) -> Result<(), Failure> {
        self.send(sql, Some(params), 0).await
    }

    async fn send(&mut self, sql: &str, params: Option<&Params<'_>>, seconds: u32) -> Result<(), Failure> {
        if self.busy {
            return Err(Error::transient("the connection to SQL Server was left in mid-request").into());
        }
        self.busy = true;
        let options = ExecuteOptions::new().timeout_secs(seconds);
        let first = match params {
            Some(params) => {
                let params = params.iter().map(|(name, value)| value.bind(name)).collect();
                Box::pin(self.client.execute_sp_executesql(sql.into(), params, options)).await
            }
            None => Box::pin(self.client.execute(sql.into(), options)).await,
        };
        self.set_waiting = matches!(self.check(first)?, StatementResult::Rows);
        Ok(())
    }

    /// Moves to the next result set, passing over what is left of this one.
    pub async fn next_set(&mut self) -> Result<bool, Failure> {
        if std::mem::take(&mut self.set_waiting) {
            return Ok(true);
        }
        let found = Box::pin(self.client.advance_to_rows()).await;
        self.busy = self.check(found)?;
        Ok(self.busy)
    }

    /// Lends the values of the next row to `cells`, straight from the network buffer.
    pub async fn next_row(&mut self, cells: &mut (impl Cells + Send)) -> Result<bool, Failure> {
        let found = self.client.next_row_into(&mut cell::Writer(cells)).await;
        self.check(found)
    }

    /// Collects the remaining result sets, which ends the request.
    pub async fn rest(&mut self) -> Result<Results, Failure> {
        let mut sets = Vec::new();
        while self.next_set().await? {
            let names: Vec<_> = self.client.get_metadata().iter().map(|column| column.column_name.clone()).collect();
            let (mut rows, mut values) = (Vec::new(), Vec::new());
            while self.next_row(&mut values).await? {
                rows.push(Value::Object(Map::from_iter(names.iter().cloned().zip(values.drain(..)))));
            }
            sets.push(rows);
        }
        Ok(Results(sets.into_iter()))
    }

    fn check<T>(&mut self, result: Result<T, mssql_tds::error::Error>) -> Result<T, Failure> {
        result.map_err(|error| {
            let failure = Failure::from(error);
            // The driver reads a refused statement's reply to its end.
            self.busy = failure.numbers.is_empty() || self.client.has_open_batch();
            failure
        })
    }
}
