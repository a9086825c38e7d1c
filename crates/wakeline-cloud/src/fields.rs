//! Addresses of the form `scheme://PLACE;Name=Value;…`, whose tail can be a connection string as a portal shows it.

use percent_encoding::percent_decode_str;
use wakeline_core::{Error, Result};
use wakeline_relay::Address;

/// The fields of an address. Any of them may be a secret, so errors quote none.
pub struct Fields {
    /// What stands between the scheme and the first field.
    pub place: String,
    pub address: Address,
    values: Vec<(String, String)>,
    asked: Vec<&'static str>,
}

impl Fields {
    pub fn new(address: &Address) -> Self {
        let (place, fields) = match address.scheme() {
            "" => ("", address.expose()),
            _ => address.rest().split_once(';').unwrap_or((address.rest(), "")),
        };
        let fields = fields.split(';').map(str::trim).filter(|field| !field.is_empty());
        let pairs = fields.map(|field| field.split_once('=').unwrap_or(("", field)));
        let values = pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect();
        Self { place: place.to_owned(), address: address.clone(), values, asked: Vec::new() }
    }

    /// Names ignore case, and the last of several counts.
    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.asked.push(name);
        let found = self.values.extract_if(.., |(found, _)| found.eq_ignore_ascii_case(name)).last();
        found.map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    pub fn is_true(&mut self, name: &'static str) -> bool {
        self.take(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn error(&self, what: &str, fix: impl Into<String>) -> Error {
        Error::usage(format!("{} {what}", self.address)).with_fix(fix)
    }

    /// Refuses a field that nothing has asked for.
    pub fn finish(&self) -> Result<()> {
        match self.values.is_empty() {
            true => Ok(()),
            false => Err(self.error("has an unknown field", format!("use only {}", self.asked.join(", ")))),
        }
    }
}

/// The parts of `user:password@hosts/path`.
pub struct Authority<'a> {
    pub login: Option<(String, String)>,
    pub hosts: &'a str,
    /// With no leading slash.
    pub path: &'a str,
}

impl<'a> Authority<'a> {
    pub fn new(text: &'a str) -> Self {
        let (login, rest) = text.rsplit_once('@').map_or((None, text), |(login, rest)| (Some(login), rest));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        Self { login: login.map(|(user, password)| (decode(user), decode(password))), hosts, path }
    }
}
