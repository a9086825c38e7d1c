//! Opens connections: encryption, sign-in, and retries while Azure moves a database.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use mssql_tds::{
    connection::client_context::{ClientContext, EntraIdTokenFactory, TdsAuthenticationMethod, VectorVersion},
    connection_provider::tds_connection_provider::TdsConnectionProvider,
    core::{EncryptionOptions, EncryptionSetting, TdsResult},
    error::Error as TdsError,
    message::login_options::ApplicationIntent,
};
use wakeline_azure::{Identity, Secret, Tokens};
use wakeline_core::Result;

use super::{Connection, Failure};
use crate::settings::{Encrypt, Host, Settings, SignIn};

/// Azure's answers while a database moves, resumes or is over a limit.
const AZURE_BUSY: &[u32] = &[4221, 40143, 40197, 40540, 40613, 10928, 10929, 40501, 49918, 49919, 49920];
/// Also the answer to a wrong name, so it gets fewer tries.
const CANNOT_OPEN_DATABASE: u32 = 4060;

pub struct Login {
    pub settings: Settings,
    /// Made at the first sign-in, and kept for its cache.
    tokens: Arc<OnceLock<Tokens>>,
}

impl Login {
    pub fn new(settings: Settings) -> Self {
        Self { settings, tokens: Arc::default() }
    }

    /// Connects to one host. With no `database`, the login's default is used.
    pub async fn connect(&self, host: &Host, database: Option<&str>) -> Result<Connection, Failure> {
        let mut tries = 0;
        loop {
            tries += 1;
            match Box::pin(self.connect_once(host, database)).await {
                Err(failure)
                    if tries < 8 && failure.is(AZURE_BUSY) || tries < 3 && failure.is(&[CANNOT_OPEN_DATABASE]) =>
                {
                    tracing::debug!("{host}: {}; trying again", failure.error.message);
                    tokio::time::sleep(Duration::from_millis(125 << tries).mul_f64(rand::random_range(1.0..1.5))).await;
                }
                Err(failure) => {
                    return Err(Failure {
                        error: failure.error.context(format!("cannot connect to {host}")),
                        ..failure
                    });
                }
                connected => return connected,
            }
        }
    }

    async fn connect_once(&self, host: &Host, database: Option<&str>) -> Result<Connection, Failure> {
        let settings = &self.settings;
        let address = match (host.port, &host.instance) {
            (None, Some(instance)) => format!("{}\\{instance}", host.name),
            (port, _) => format!("tcp:{},{}", host.name, port.unwrap_or(1433)),
        };
        let mut context = ClientContext::with_data_source(&address);
        context.application_name.clone_from(&settings.application);
        context.database = database.unwrap_or_default().into();
        context.connect_timeout = settings.connect_timeout_seconds;
        // A silent reconnection could land on another replica, in the middle of a read.
        context.connect_retry_count = 0;
        // The most that the server takes over TLS.
        context.packet_size = 16_383;
        // Vectors then arrive as the server's text.
        context.vector_version = VectorVersion::Off;
        context.multi_subnet_failover = settings.multi_subnet_failover;
        context.server_spn.clone_from(&settings.server_spn);
        if settings.read_only_intent {
            context.application_intent = ApplicationIntent::ReadOnly;
        }
        context.encryption_options = EncryptionOptions {
            mode: match settings.encrypt {
                Encrypt::Optional => EncryptionSetting::PreferOff,
                Encrypt::Mandatory => EncryptionSetting::On,
                Encrypt::Strict => EncryptionSetting::Strict,
            },
            trust_server_certificate: settings.trust_certificate,
            host_name_in_cert: settings.host_name_in_certificate.clone(),
            server_certificate: settings.pinned_certificate.clone(),
        };
        match settings.sign_in.clone() {
            SignIn::Password { user, password } => {
                (context.user_name, context.password) = (user, password.secret().into())
            }
            SignIn::Integrated => context.tds_authentication_method = TdsAuthenticationMethod::SSPI,
            SignIn::Entra(identities) => {
                context.tds_authentication_method = TdsAuthenticationMethod::AccessToken;
                context.access_token = Some(token(&self.tokens, identities, host).await?.secret().into());
            }
            SignIn::ServicePrincipal { client_id, secret } => {
                let method = TdsAuthenticationMethod::ActiveDirectoryServicePrincipal;
                let factory = InServersTenant { client_id, secret, host: host.clone(), tokens: self.tokens.clone() };
                context.auth_method_map.insert(method.clone(), Box::new(factory));
                context.tds_authentication_method = method;
            }
        }
        let client = TdsConnectionProvider::new().create_client(context, &address, None).await?;
        let mut connection = Connection { client: Box::new(client), busy: false, set_waiting: false };
        connection.script(sql!("session")).await?;
        Ok(connection)
    }
}

async fn token(tokens: &OnceLock<Tokens>, identities: Vec<Identity>, host: &Host) -> Result<Secret> {
    let tokens = match tokens.get() {
        Some(tokens) => tokens,
        None => Tokens::new(identities).map(|made| tokens.get_or_init(|| made))?,
    };
    let sovereign = ["database.usgovcloudapi.net", "database.chinacloudapi.cn"];
    let resource = sovereign.into_iter().find(|name| host.name.ends_with(name)).unwrap_or("database.windows.net");
    Ok(tokens.get(&format!("https://{resource}/.default")).await?.secret)
}

/// Takes only the tenant from the server: it chooses neither where the secret goes nor what the token opens.
#[derive(Clone)]
struct InServersTenant {
    client_id: String,
    secret: Secret,
    host: Host,
    tokens: Arc<OnceLock<Tokens>>,
}

#[async_trait]
impl EntraIdTokenFactory for InServersTenant {
    async fn create_token(&self, _: String, authority: String, _: TdsAuthenticationMethod) -> TdsResult<Vec<u8>> {
        let tenant = authority.split('/').nth(3).unwrap_or_default().to_owned();
        let identity =
            Identity::ServicePrincipal { tenant, client_id: self.client_id.clone(), secret: self.secret.clone() };
        match token(&self.tokens, vec![identity], &self.host).await {
            Ok(token) => Ok(token.secret().encode_utf16().flat_map(u16::to_le_bytes).collect()),
            Err(error) if error.is_transient() => Err(TdsError::ConnectionError(error.message)),
            Err(error) => Err(TdsError::UsageError(error.message)),
        }
    }
}
