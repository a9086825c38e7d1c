//! Which broker an address means, and how to sign in to it.

use std::path::{Path, PathBuf};

use reqwest::Url;
use wakeline_core::Result;
use wakeline_relay::Address;

use super::claims::Claims;
use crate::{
    azure,
    fields::{Authority, Fields},
};

pub(super) struct Broker {
    pub address: Address,
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    /// Trusted besides the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// The host that the connection asks for, which RabbitMQ takes as a virtual host.
    pub hostname: String,
    pub login: Login,
    /// The topic that the address gives. Empty if there is none.
    pub entity: String,
}

pub(super) enum Login {
    Anonymous,
    Password(String, String),
    Claims(Claims),
}

impl Broker {
    pub fn new(address: &Address, folder: &Path) -> Result<Self> {
        let mut fields = Fields::new(address);
        let is_azure = !matches!(address.scheme(), "amqp" | "amqps");
        let endpoint = if is_azure { fields.take("Endpoint") } else { None };
        let place = endpoint.map_or(fields.place.clone(), |endpoint| endpoint.trim_start_matches("sb://").to_owned());
        let Authority { login, hosts, path } = Authority::new(&place);
        let url = Url::parse(&format!("amqp://{hosts}")).ok().filter(|_| !place.contains('?'));
        let Some((host, port)) =
            url.and_then(|url| Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port())))
        else {
            let fix = "write it like amqp://user:password@host:5672, with `;` and `?` in a password percent-encoded";
            return Err(fields.error("names no host", fix));
        };
        let ca_file = fields.take("CaFile").map(|file| folder.join(file));
        let (is_tls, hostname, login, entity) = if is_azure {
            let entity = fields.take("EntityPath").unwrap_or(path.to_owned());
            let is_tls = !fields.is_true("UseDevelopmentEmulator");
            (is_tls, host.clone(), Login::Claims(claims(&mut fields)?), entity)
        } else {
            let hostname = fields.take("VirtualHost").map_or(host.clone(), |name| format!("vhost:{name}"));
            let login = login.map_or(Login::Anonymous, |(user, password)| Login::Password(user, password));
            // RabbitMQ's addresses begin with a slash, and those of other brokers do not.
            let slash = if path.starts_with("queues/") || path.starts_with("exchanges/") { "/" } else { "" };
            (address.scheme() == "amqps", hostname, login, format!("{slash}{path}"))
        };
        fields.finish()?;
        let port = port.unwrap_or(if is_tls { 5671 } else { 5672 });
        Ok(Self { address: address.clone(), host, port, is_tls, ca_file, hostname, login, entity })
    }
}

fn claims(fields: &mut Fields) -> Result<Claims> {
    let [name, key, signature] =
        ["SharedAccessKeyName", "SharedAccessKey", "SharedAccessSignature"].map(|name| fields.take(name));
    let scope = match fields.address.scheme() {
        "servicebus" => Some("https://servicebus.azure.net//.default"),
        "eventhubs" => Some("https://eventhubs.azure.net//.default"),
        _ => None,
    };
    match (name, key, signature, azure::identity(fields)?, scope) {
        (Some(name), Some(key), None, None, _) => Ok(Claims::Key { name, key }),
        (None, None, Some(signature), None, _) => Ok(Claims::Signature(signature)),
        (None, None, None, Some(tokens), Some(scope)) => Ok(Claims::Entra { tokens, scope }),
        _ => {
            let fix = "use the portal's connection string, servicebus://HOST;Identity=… or eventhubs://HOST;Identity=…";
            Err(fields.error("needs exactly one way to sign in", fix))
        }
    }
}
