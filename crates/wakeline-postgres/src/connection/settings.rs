//! libpq's connection settings: a URL or `key=value` pairs, a service file, `PG*` variables and `.pgpass`.
//!
//! A mistyped URL can put a password anywhere, so no error here quotes a value.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use wakeline_core::{Error, Result};

/// Each key, and the variable that stands in for it.
const KEYS: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("gssencmode", "PGGSSENCMODE"),
];

/// Accepted, but decided by Wakeline: it names its connections, seeks the primary and keeps them alive.
const OVERRULED: &[&str] = &[
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "target_session_attrs",
    "load_balance_hosts",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
    "sslsni",
    "sslcompression",
];

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    /// A host name, an address, or the folder of a Unix socket.
    pub name: String,
    pub address: Option<String>,
    pub port: u16,
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

/// Holds a password, so it has no `Debug`.
pub struct Settings {
    pub hosts: Vec<Host>,
    pub user: String,
    pub database: Option<String>,
    pub options: Option<String>,
    pub connect_timeout: Duration,
    pub channel_binding: ChannelBinding,
    pub ssl_mode: SslMode,
    /// `None` trusts the system's store.
    pub root_certificate: Option<PathBuf>,
    pub client_certificate: PathBuf,
    pub client_key: PathBuf,
    password: Option<String>,
    passfile: PathBuf,
}

type Pairs = HashMap<String, String>;

fn invalid(what: impl std::fmt::Display) -> Error {
    Error::usage(format!("the PostgreSQL URL {what}"))
}

impl Settings {
    pub fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let home = std::env::home_dir().unwrap_or_default();
        let text = text.trim();
        let mut pairs = match text.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('=') => parse_url(rest)?,
            _ => parse_pairs(text)?,
        };
        pairs.retain(|_, value| !value.is_empty());
        if let Some(service) = pairs.get("service").cloned().or_else(|| variable("PGSERVICE")) {
            let file = variable("PGSERVICEFILE").map_or(home.join(".pg_service.conf"), PathBuf::from);
            pairs = read_service(&file, &service)?.into_iter().chain(pairs).collect();
        }
        // A mistyped `sslmode` must not quietly weaken TLS.
        if let Some(key) = pairs.keys().find(|key| !is_known(key)) {
            let is_word = key.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            let keys: Vec<_> = KEYS.iter().map(|key| key.0).collect();
            return Err(invalid(format!("has an unknown setting {}", if is_word { key } else { "" }))
                .with_fix(format!("use {}", keys.join(", "))));
        }
        let get = |key: &str| {
            let from_variable = || variable(KEYS.iter().find(|known| known.0 == key)?.1);
            pairs.get(key).cloned().or_else(from_variable).filter(|value| !value.is_empty())
        };
        let path = |key, default| get(key).map_or(home.join(default), PathBuf::from);

        let trusts_system = get("sslrootcert").as_deref() == Some("system");
        use SslMode::*;
        let modes = [
            ("disable", Disable),
            ("allow", Allow),
            ("prefer", Prefer),
            ("require", Require),
            ("verify-ca", VerifyCa),
            ("verify-full", VerifyFull),
        ];
        let ssl_mode =
            choose("sslmode", get("sslmode"), &modes)?.unwrap_or(if trusts_system { VerifyFull } else { Prefer });
        if trusts_system && ssl_mode != VerifyFull {
            return Err(invalid("has sslrootcert=system, which needs sslmode=verify-full"));
        }
        choose("gssencmode", get("gssencmode"), &[("disable", ()), ("prefer", ())])?;
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let timeout = get("connect_timeout").map_or(Ok(10), |seconds| seconds.parse());
        let timeout = timeout.map_err(|_| invalid("has a connect_timeout that is not a number of seconds"))?;
        let user = get("user").or_else(|| variable("USER")).or_else(|| variable("USERNAME"));
        Ok(Self {
            hosts: hosts(get("host"), get("hostaddr"), get("port"))?,
            user: user.ok_or_else(|| invalid("names no user").with_fix("write postgres://USER@host/database"))?,
            database: get("dbname"),
            options: get("options"),
            connect_timeout: Duration::from_secs(if timeout == 0 { 3600 } else { timeout }),
            channel_binding: choose("channel_binding", get("channel_binding"), &bindings)?
                .unwrap_or(ChannelBinding::Prefer),
            ssl_mode,
            root_certificate: (!trusts_system).then(|| path("sslrootcert", ".postgresql/root.crt")),
            client_certificate: path("sslcert", ".postgresql/postgresql.crt"),
            client_key: path("sslkey", ".postgresql/postgresql.key"),
            password: get("password"),
            passfile: path("passfile", ".pgpass"),
        })
    }

    /// Reads the password file on each call, so a rotated password needs no restart.
    pub fn password(&self, host: &Host, database: &str) -> Result<String> {
        let missing = |why: String| {
            Error::usage(format!("{host} wants a password for {}, and {why}", self.user))
                .with_fix("put it in the URL, in PGPASSWORD, or in a ~/.pgpass of mode 0600")
        };
        if let Some(password) = &self.password {
            return Ok(password.clone());
        }
        #[cfg(unix)]
        if self.passfile.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o077 != 0) {
            return Err(missing(format!("{} is ignored because others can read it", self.passfile.display())));
        }
        let name = if host.name.starts_with('/') { "localhost" } else { &host.name };
        let wanted = [name, &host.port.to_string(), database, &self.user];
        let file = std::fs::read_to_string(&self.passfile).unwrap_or_default();
        file.lines()
            .filter(|line| !line.starts_with('#'))
            .map(passfile_fields)
            .find(|fields| {
                fields.len() > 4 && fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
            })
            .map(|mut fields| fields.swap_remove(4))
            .ok_or_else(|| missing("none was given".into()))
    }
}

fn is_known(key: &str) -> bool {
    KEYS.iter().any(|known| known.0 == key) || OVERRULED.contains(&key)
}

fn choose<T: Copy>(key: &str, given: Option<String>, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(given) = given else { return Ok(None) };
    let chosen = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&given)).map(|choice| Some(choice.1));
    let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
    chosen.ok_or_else(|| invalid(format!("has an unknown {key}")).with_fix(format!("use {}", names.join(", "))))
}

fn hosts(names: Option<String>, addresses: Option<String>, ports: Option<String>) -> Result<Vec<Host>> {
    let list = |text: Option<String>| -> Vec<String> {
        text.unwrap_or_default().split(',').map(|item| item.trim().into()).collect()
    };
    let (names, addresses, ports) = (list(names), list(addresses), list(ports));
    let count = names.len().max(addresses.len());
    if ports.len() != 1 && ports.len() != count {
        return Err(invalid(format!("has {count} hosts but {} ports", ports.len())));
    }
    let item = |items: &[String], index: usize| items.get(index).filter(|item| !item.is_empty()).cloned();
    (0..count)
        .map(|index| {
            let port = item(&ports, index % ports.len()).map_or(Ok(5432), |port| port.parse());
            let port = port.map_err(|_| invalid("has a port that is not a number up to 65535"))?;
            let address = item(&addresses, index);
            let socket = ["/var/run/postgresql", "/tmp"]
                .into_iter()
                .find(|folder| std::path::Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists());
            let name = item(&names, index).or(address.clone()).unwrap_or(socket.unwrap_or("localhost").into());
            Ok(Host { name, address, port })
        })
        .collect()
}

/// Reads what follows `postgres://`. People seldom escape a password, so it runs to the last `@` before the query.
fn parse_url(url: &str) -> Result<Pairs> {
    let starts_query = |at: &usize| url[at + 1..].split_once('=').is_some_and(|(key, _)| is_known(key));
    let query_at = url.match_indices('?').map(|found| found.0).find(starts_query).unwrap_or(url.len());
    let (login, rest) = url[..query_at].rfind('@').map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (names, ports): (Vec<_>, Vec<_>) = authority
        .split(',')
        .map(|host| match host.strip_prefix('[').and_then(|host| host.split_once(']')) {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => host.split_once(':').unwrap_or((host, "")),
        })
        .unzip();
    let (names, ports) = (names.join(","), if ports.concat().is_empty() { String::new() } else { ports.join(",") });
    let mut pairs =
        vec![("user", user), ("password", password), ("host", &names), ("port", &ports), ("dbname", database)];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(match pair.split_once('=').ok_or_else(|| invalid("has a setting with no `=`"))? {
            ("ssl", "true") => ("sslmode", "require"),
            pair => pair,
        });
    }
    let decode =
        |text| percent_decode_str(text).decode_utf8().map_err(|_| invalid("has a % that should be written %25"));
    pairs.into_iter().map(|(key, value)| Ok((key.to_owned(), decode(value)?.into_owned()))).collect()
}

fn parse_pairs(mut text: &str) -> Result<Pairs> {
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=').ok_or_else(|| invalid("is neither postgres://… nor key=value pairs"))?;
        let rest = rest.trim_start();
        let quoted = rest.strip_prefix('\'');
        let ends = |letter: char| if quoted.is_some() { letter == '\'' } else { letter.is_whitespace() };
        let (value, after) = unescape_until(quoted.unwrap_or(rest), ends);
        if quoted.is_some() && after.is_none() {
            return Err(invalid("has a quote that is never closed"));
        }
        pairs.insert(key.trim().to_owned(), value);
        text = after.unwrap_or_default().trim_start();
    }
    Ok(pairs)
}

/// Returns the text up to the first unescaped end, and what follows that end, if there was one.
fn unescape_until(text: &str, ends: impl Fn(char) -> bool) -> (String, Option<&str>) {
    let (mut value, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => value.extend(letters.next()),
            _ if ends(letter) => return (value, Some(letters.as_str())),
            _ => value.push(letter),
        }
    }
    (value, None)
}

fn passfile_fields(line: &str) -> Vec<String> {
    let mut rest = Some(line);
    std::iter::from_fn(|| {
        let field;
        (field, rest) = unescape_until(rest?, |letter| letter == ':');
        Some(field)
    })
    .collect()
}

fn read_service(file: &std::path::Path, service: &str) -> Result<Pairs> {
    let failed = |why: String| Error::usage(format!("cannot read service {service} from {}: {why}", file.display()));
    let text = std::fs::read_to_string(file).map_err(|error| failed(error.to_string()))?;
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    lines.find(|line| *line == format!("[{service}]")).ok_or_else(|| failed("it has no such section".into()))?;
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Ok(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Settings> {
        Settings::parse(text, |name| (name == "PGUSER").then(|| "ambient".into()))
    }

    #[test]
    fn every_form_gives_the_same_settings() {
        for text in [
            "postgres://app:p%40ss%2F;%3F%20x@db1:1,[::1]:2/shop?sslmode=require",
            "postgresql://app:p@ss/;? x@db1:1,[::1]:2/shop?sslmode=Require",
            "postgres:///shop?host=db1,::1&port=1,2&user=app&password=p@ss/;? x&ssl=true",
            r"host = db1,::1 port=1,2 user=app password='p@ss/;\? x' dbname=shop sslmode=require",
        ] {
            let settings = parse(text).unwrap();
            let hosts: Vec<_> = settings.hosts.iter().map(Host::to_string).collect();
            assert_eq!(hosts, ["db1:1", "::1:2"], "{text}");
            assert_eq!((&*settings.user, settings.database.as_deref()), ("app", Some("shop")));
            assert_eq!((settings.password.as_deref(), settings.ssl_mode), (Some("p@ss/;? x"), SslMode::Require));
        }
        assert_eq!(parse("postgres://db").unwrap().user, "ambient");
    }

    #[test]
    fn errors_name_the_cause_and_no_password() {
        for (text, cause) in [
            ("postgres://app:hunter2/shop", "port"),
            ("postgres://app:hunter2@db/shop?sslmod=require", "unknown setting sslmod"),
            ("postgres://app:hunter2@db/shop?sslmode=verify", "unknown sslmode"),
            ("password='hunter2", "never closed"),
            ("password=my hunter2 host=db", "unknown setting"),
        ] {
            let message = parse(text).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
