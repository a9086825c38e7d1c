//! Azure's claims-based security: a token for each entity is put to the node `$cbs`, and again before it expires.

use std::time::Duration;

use fe2o3_amqp::{
    Receiver, Sender,
    session::SessionHandle,
    types::{
        messaging::{ApplicationProperties, Body, Message, Properties},
        primitives::{SimpleValue, Value},
    },
};
use jiff::Timestamp;
use tokio::time::Instant;
use wakeline_azure::Tokens;
use wakeline_core::{Error, Result};

use crate::azure::{sign, url_encode};

const SIGNATURE_LIFE: Duration = Duration::from_secs(3600);
const SIGNATURE_TYPE: &str = "servicebus.windows.net:sastoken";
const REPLY_TO: &str = "wakeline-cbs";

pub(super) enum Claims {
    Key {
        name: String,
        key: String,
    },
    /// Made by someone else, so it cannot be renewed.
    Signature(String),
    Entra {
        tokens: Tokens,
        scope: &'static str,
    },
}

pub(super) struct Token {
    kind: &'static str,
    text: String,
    life: Duration,
}

impl Claims {
    pub async fn token(&self, audience: &str) -> Result<Token> {
        Ok(match self {
            Self::Key { name, key } => {
                let (resource, expiry) = (url_encode(audience), (Timestamp::now() + SIGNATURE_LIFE).as_second());
                // Unlike a storage account's, this key is not decoded.
                let signature = url_encode(&sign(key.as_bytes(), &format!("{resource}\n{expiry}")));
                let text =
                    format!("SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={}", url_encode(name));
                Token { kind: SIGNATURE_TYPE, text, life: SIGNATURE_LIFE }
            }
            Self::Signature(text) => Token { kind: SIGNATURE_TYPE, text: text.clone(), life: SIGNATURE_LIFE },
            Self::Entra { tokens, scope } => {
                let token = tokens.get(scope).await?;
                let life = Timestamp::now().duration_until(token.expires_at).try_into().unwrap_or_default();
                Token { kind: "jwt", text: token.secret.secret().to_owned(), life }
            }
        })
    }
}

/// The two links to `$cbs`.
pub(super) struct Node {
    requests: Sender,
    replies: Receiver,
    count: u64,
}

impl Node {
    pub async fn attach(session: &mut SessionHandle<()>) -> Result<Self> {
        let requests = Sender::attach(session, "cbs-requests", "$cbs").await.map_err(Error::transient)?;
        let replies = Receiver::builder().name("cbs-replies").source("$cbs").target(REPLY_TO).auto_accept(true);
        Ok(Self { requests, replies: replies.attach(session).await.map_err(Error::transient)?, count: 0 })
    }

    /// Returns when to put another.
    pub async fn put(&mut self, audience: &str, token: Token) -> Result<Instant> {
        self.count += 1;
        let renew_at = Instant::now() + token.life / 2;
        let properties = Properties {
            message_id: Some(self.count.into()),
            reply_to: Some(REPLY_TO.into()),
            ..Properties::default()
        };
        let request = ApplicationProperties::builder().insert("operation", "put-token").insert("type", token.kind);
        let request =
            Message::builder().properties(properties).application_properties(request.insert("name", audience).build());
        self.requests.send(request.value(token.text).build()).await.map_err(Error::transient)?;

        let reply = self.replies.recv::<Body<Value>>().await.map_err(Error::transient)?;
        let property = |name| reply.message().application_properties.as_ref()?.get(name);
        let status = match property("status-code") {
            Some(SimpleValue::Int(status)) => *status,
            _ => 0,
        };
        let description = match property("status-description") {
            Some(SimpleValue::String(description)) => description,
            _ => "",
        };
        let message = format!("the token for {audience} was answered with {status} {description}");
        match status {
            200 | 202 => Ok(renew_at),
            400 | 401 | 403 => Err(Error::failed(message).with_fix(
                "check the key and this machine's clock; a policy needs Send, and an identity a Data Sender role",
            )),
            _ => Err(Error::transient(message)),
        }
    }
}
