//! A storage or Cosmos DB account: where it is, and how to sign in.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Url;
use wakeline_azure::Tokens;
use wakeline_core::Result;

use crate::fields::Fields;

pub const STORAGE_SCOPE: &str = "https://storage.azure.com/.default";

/// The account that every Azurite has, with the key that Microsoft publishes.
const EMULATOR: &str = "devstoreaccount1";
const EMULATOR_KEY: &str = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

pub enum Credential {
    Key(Vec<u8>),
    /// A shared access signature, as a query.
    Signature(String),
    Entra(Tokens),
}

pub struct Account {
    pub name: String,
    /// With no final slash.
    pub endpoint: String,
    pub credential: Credential,
}

impl Account {
    /// `service` is `blob` or `table`.
    pub fn storage(fields: &mut Fields, service: &str) -> Result<Self> {
        let [mut name, mut key, signature, protocol, suffix, blob, table, _, _] = [
            "AccountName",
            "AccountKey",
            "SharedAccessSignature",
            "DefaultEndpointsProtocol",
            "EndpointSuffix",
            "BlobEndpoint",
            "TableEndpoint",
            "QueueEndpoint",
            "FileEndpoint",
        ]
        .map(|name| fields.take(name));
        let (mut endpoint, emulator_port) = if service == "blob" { (blob, 10000) } else { (table, 10002) };
        if fields.is_true("UseDevelopmentStorage") {
            endpoint.get_or_insert_with(|| format!("http://127.0.0.1:{emulator_port}/{EMULATOR}"));
            (name, key) = (Some(EMULATOR.into()), Some(EMULATOR_KEY.into()));
        }
        let (protocol, suffix) =
            (protocol.as_deref().unwrap_or("https"), suffix.as_deref().unwrap_or("core.windows.net"));
        let endpoint = endpoint.or_else(|| Some(format!("{protocol}://{}.{service}.{suffix}", name.as_ref()?)));
        let Some(endpoint) = endpoint.filter(|_| key.is_none() || name.is_some()) else {
            return Err(
                fields.error("names no storage account", "add `;` and its connection string, or ;AccountName=…")
            );
        };
        Self::new(fields, name.unwrap_or_default(), &endpoint, key, signature)
    }

    pub fn cosmos(fields: &mut Fields) -> Result<Self> {
        let Some(endpoint) = fields.take("AccountEndpoint") else {
            return Err(fields.error("names no account", "add `;` and its connection string, or ;AccountEndpoint=…"));
        };
        let key = fields.take("AccountKey");
        Self::new(fields, String::new(), &endpoint, key, None)
    }

    fn new(
        fields: &mut Fields,
        name: String,
        endpoint: &str,
        key: Option<String>,
        signature: Option<String>,
    ) -> Result<Self> {
        let tokens = super::identity(fields)?;
        fields.finish()?;
        let credential = match (key, signature, tokens) {
            (Some(key), None, None) => Credential::Key(BASE64_STANDARD.decode(key).map_err(|_| {
                fields.error("has an AccountKey that is not base64", "copy the connection string from the portal again")
            })?),
            (None, Some(query), None) => Credential::Signature(query.trim_start_matches('?').to_owned()),
            (None, None, Some(tokens)) => Credential::Entra(tokens),
            _ => return Err(fields.error("needs exactly one way to sign in", "give a key, a signature or an Identity")),
        };
        if !Url::parse(endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none()) {
            return Err(fields.error("has an endpoint that is not a plain URL", "write it like https://HOST"));
        }
        Ok(Self { name, endpoint: endpoint.trim_end_matches('/').to_owned(), credential })
    }
}
