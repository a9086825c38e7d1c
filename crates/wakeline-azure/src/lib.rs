//! Microsoft Entra ID tokens, for Azure SQL and the Azure sinks.

use std::{env, fmt, sync::Arc};

use azure_core::{credentials::TokenCredential, error::ErrorKind};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientSecretCredential, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId,
};
use jiff::Timestamp;
use wakeline_core::{Error, Result};

pub use azure_core::credentials::Secret;

/// Who Wakeline signs in as.
#[derive(Debug, Clone, PartialEq)]
pub enum Identity {
    /// The host's own identity, or with `client_id` one that was assigned to it.
    Managed { client_id: Option<String> },
    /// `AZURE_AUTHORITY_HOST` names a sovereign cloud's sign-in service.
    ServicePrincipal { tenant: String, client_id: String, secret: Secret },
    /// Whoever ran `az login`.
    Cli { tenant: Option<String> },
}

impl Identity {
    /// What Microsoft's drivers call `Active Directory Default`: the service principal or managed
    /// identity that the environment names, or else the Azure CLI and then a virtual machine's identity.
    pub fn from_environment() -> Vec<Self> {
        let [tenant, client_id, secret] =
            ["AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"].map(|name| env::var(name).ok());
        match (tenant, client_id, secret) {
            (Some(tenant), Some(client_id), Some(secret)) => {
                vec![Self::ServicePrincipal { tenant, client_id, secret: secret.into() }]
            }
            (_, client_id, _) if env::var_os("IDENTITY_ENDPOINT").is_some() => vec![Self::Managed { client_id }],
            (tenant, client_id, _) => vec![Self::Cli { tenant }, Self::Managed { client_id }],
        }
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Managed { .. } => "the managed identity",
            Self::ServicePrincipal { .. } => "the service principal",
            Self::Cli { .. } => "the Azure CLI",
        }
    }

    fn credential(self) -> azure_core::Result<Arc<dyn TokenCredential>> {
        Ok(match self {
            Self::Managed { client_id } => ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
                user_assigned_id: client_id.map(UserAssignedId::ClientId),
                ..Default::default()
            }))?,
            Self::ServicePrincipal { tenant, client_id, secret } => {
                ClientSecretCredential::new(&tenant, client_id, secret, None)?
            }
            Self::Cli { tenant } => {
                AzureCliCredential::new(Some(AzureCliCredentialOptions { tenant_id: tenant, ..Default::default() }))?
            }
        })
    }
}

#[derive(Debug, Clone)]
pub struct Token {
    pub secret: Secret,
    pub expires_at: Timestamp,
}

/// Fetches tokens. Ask for one at each use: they are cached, and renewed before they expire.
#[derive(Clone)]
pub struct Tokens(Vec<(&'static str, Arc<dyn TokenCredential>)>);

impl Tokens {
    /// The identities are tried in order. Nothing is fetched yet.
    pub fn new(identities: impl IntoIterator<Item = Identity>) -> Result<Self> {
        let credentials = identities.into_iter().map(|identity| {
            let label = identity.label();
            let credential = identity.credential();
            Ok((label, credential.map_err(|error| Error::usage(format!("cannot sign in with {label}: {error}")))?))
        });
        Ok(Self(credentials.collect::<Result<_>>()?))
    }

    /// `scope` is like `https://database.windows.net/.default`.
    pub async fn get(&self, scope: &str) -> Result<Token> {
        let (mut reasons, mut transient) = (Vec::new(), false);
        for (label, credential) in &self.0 {
            match credential.get_token(&[scope], None).await {
                Ok(token) => {
                    let expires_at = Timestamp::from_second(token.expires_on.unix_timestamp());
                    return Ok(Token { secret: token.token, expires_at: expires_at.map_err(Error::failed)? });
                }
                Err(error) => {
                    transient |= is_transient(&error);
                    reasons.push(format!("{label}: {error}"));
                }
            }
        }
        let message = format!("no Microsoft Entra token from {}", reasons.join("; nor from "));
        Err(if transient { Error::transient(message) } else { Error::failed(message) })
    }
}

/// The identity library wraps the cause, so look through the whole chain.
fn is_transient(error: &azure_core::Error) -> bool {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain.filter_map(|error| error.downcast_ref::<azure_core::Error>()).any(|error| match error.kind() {
        ErrorKind::HttpResponse { status, .. } => matches!(u16::from(*status), 408 | 429 | 500..),
        kind => matches!(kind, ErrorKind::Io | ErrorKind::Connection),
    })
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(label, _)| label)).finish()
    }
}
