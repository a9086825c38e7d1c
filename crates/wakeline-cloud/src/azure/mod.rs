//! What Azure's services share, and the two checkpoint stores that are reached by plain REST.

mod account;
mod cosmos;
mod rest;
mod table;

pub use account::{Account, Credential, STORAGE_SCOPE};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use cosmos::Cosmos;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::Sha256;
pub use table::Table;
use wakeline_azure::{Identity, Tokens};
use wakeline_core::Result;

use crate::fields::Fields;

/// The Entra ID identity that an address names. None is ever assumed.
pub fn identity(fields: &mut Fields) -> Result<Option<Tokens>> {
    let [kind, tenant, client_id, secret] =
        ["Identity", "TenantId", "ClientId", "ClientSecret"].map(|name| fields.take(name));
    let identity = match (kind.map(|kind| kind.to_ascii_lowercase()).as_deref(), tenant, client_id, secret) {
        (None, None, None, None) => return Ok(None),
        (Some("managed"), None, client_id, None) => Identity::Managed { client_id },
        (Some("cli"), tenant, None, None) => Identity::Cli { tenant },
        (Some("service-principal"), Some(tenant), Some(client_id), Some(secret)) => {
            Identity::ServicePrincipal { tenant, client_id, secret: secret.into() }
        }
        _ => {
            let fix = "write Identity=managed, Identity=cli, or Identity=service-principal;TenantId=…;ClientId=…;ClientSecret=…";
            return Err(fields.error("names no usable identity", fix));
        }
    };
    Tokens::new([identity]).map(Some)
}

/// HMAC-SHA256, in base64.
pub fn sign(key: &[u8], text: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(text);
    BASE64_STANDARD.encode(mac.finalize().into_bytes())
}

pub fn url_encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
