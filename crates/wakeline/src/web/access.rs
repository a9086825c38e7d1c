//! Who may look.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::{HeaderMap, header, http::uri::Authority};
use subtle::ConstantTimeEq;
use wakeline_core::{Error, Result};

const SHORTEST_TOKEN: usize = 16;

#[derive(Default)]
pub struct Access {
    token: Option<String>,
    hosts: Vec<String>,
}

impl Access {
    pub fn new(address: IpAddr, token: Option<String>, hosts: &[String]) -> Result<Self> {
        // A secret that was read from a file often ends in a line break.
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        let fault = match &token {
            None if !address.is_loopback() => format!("{address} is open to other machines, so it needs a token"),
            Some(token) if token.len() < SHORTEST_TOKEN => "WAKELINE_TOKEN is short enough to guess".to_owned(),
            _ => return Ok(Self { token, hosts: hosts.iter().filter_map(|host| name_of(host)).collect() }),
        };
        Err(Error::usage(fault).with_fix(format!("set WAKELINE_TOKEN to {SHORTEST_TOKEN} or more random characters")))
    }

    /// A web page can point a name of its own at this server and then read it, but it cannot do so with an address.
    pub fn knows_host(&self, headers: &HeaderMap) -> bool {
        headers.get(header::HOST).and_then(|host| name_of(host.to_str().ok()?)).is_some_and(|name| {
            name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || self.hosts.contains(&name)
        })
    }

    /// The token comes as a bearer's, or from a browser as the password of any user.
    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let Some(token) = &self.token else { return true };
        let offered = || {
            let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            match scheme.to_ascii_lowercase().as_str() {
                "bearer" => Some(value.to_owned()),
                "basic" => Some(String::from_utf8(STANDARD.decode(value).ok()?).ok()?.split_once(':')?.1.to_owned()),
                _ => None,
            }
        };
        offered().is_some_and(|offered| offered.as_bytes().ct_eq(token.as_bytes()).into())
    }
}

fn name_of(host: &str) -> Option<String> {
    Some(host.parse::<Authority>().ok()?.host().to_ascii_lowercase())
}
