//! Requests to Table Storage and Cosmos DB, and what their failures mean.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use reqwest::{Client, Method, RequestBuilder, header::HeaderMap};
use serde_json::Value;
use tokio::sync::OnceCell;
use wakeline_core::{Error, Result};
use wakeline_relay::Address;

use crate::network;

/// A third of a lease, so that a renewal that hangs leaves time for another.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Rest {
    pub address: Address,
    client: OnceCell<Client>,
}

pub(super) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null unless it is JSON.
    pub body: Value,
}

/// The time as requests are signed with it.
pub(super) fn now() -> String {
    DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now()).expect("the year has four digits")
}

impl Rest {
    pub fn new(address: &Address) -> Self {
        Self { address: address.clone(), client: OnceCell::new() }
    }

    pub async fn request(&self, method: Method, url: &str, body: Option<&Value>) -> Result<RequestBuilder> {
        let request = self.client.get_or_try_init(async || network::http(TIMEOUT)).await?.request(method, url);
        Ok(match body {
            Some(body) => request.header("content-type", "application/json").body(body.to_string()),
            None => request,
        })
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let exchange = async {
            let response = request.send().await?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Ok(Reply { status, headers, body: serde_json::from_slice(&response.bytes().await?).unwrap_or_default() })
        };
        exchange.await.map_err(|error: reqwest::Error| {
            Error::transient(format!("{}: {}", self.address, network::cause(&error.without_url())))
        })
    }

    /// The version that a reply gives a document.
    pub fn version(&self, reply: &Reply) -> Result<String> {
        reply.header("etag").map(str::to_owned).ok_or_else(|| Error::failed(format!("{} sent no ETag", self.address)))
    }

    pub fn damaged(&self, key: &str) -> Error {
        Error::failed(format!("{} has something under {key} that Wakeline did not write", self.address))
            .with_fix("keep checkpoints apart from other data")
    }

    /// `role` is what an identity needs.
    pub fn refusal(&self, reply: &Reply, role: &str) -> Error {
        let message = format!("{} answered {} {}", self.address, reply.status, reply.code());
        match reply.status {
            408 | 410 | 429 | 449 | 500.. => Error::transient(message.trim_end()),
            401 | 403 => Error::failed(message.trim_end()).with_fix(format!(
                "check the key, the firewall and this machine's clock; an identity needs the role {role}"
            )),
            _ => Error::failed(message.trim_end()),
        }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The service's name for an error. Its message is left out, since that can quote the signature.
    pub fn code(&self) -> &str {
        let in_body = || self.body["odata.error"]["code"].as_str().or(self.body["code"].as_str());
        self.header("x-ms-error-code").or_else(in_body).unwrap_or_default()
    }
}
