//! `${NAME}` in a value stands for an environment variable, and `$${` for a plain `${`.

use std::env;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use wakeline_core::{Error, Result};

use crate::engines::split_scheme;

pub fn expand(text: &str) -> Result<String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        done.push_str(before);
        if before.ends_with('$') {
            done.push('{');
            rest = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) = after.split_once('}').filter(|(name, _)| is_name(name)).ok_or_else(|| {
            Error::usage("`${` is not followed by a variable's name and `}`").with_fix("for a plain `${`, write `$${`")
        })?;
        let value = env::var(name).map_err(|error| {
            let fault = if error == env::VarError::NotPresent { "is not set" } else { "is not UTF-8" };
            Error::usage(format!("the environment variable {name} {fault}")).with_fix(format!("export {name}=…"))
        })?;
        let value = quote(&done, value, after);
        done.push_str(&value);
        rest = after;
    }
    Ok(done + rest)
}

/// Quotes a user name or password as its place in a connection string requires, so that it may hold any character.
fn quote(before: &str, value: String, after: &str) -> String {
    let key = before.trim_end().strip_suffix('=').unwrap_or_default().trim_end().to_lowercase();
    let is_password = key.ends_with("password") || key.ends_with("pwd");
    match split_scheme(before) {
        Some((_, authority)) => {
            let is_login =
                !authority.contains(['/', '?']) && after.split(['/', '?']).next().is_some_and(|to| to.contains('@'));
            if is_login || is_password { utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string() } else { value }
        }
        None if !is_password => value,
        None if before.contains(';') || after.contains(';') => format!("\"{}\"", value.replace('"', "\"\"")),
        None => format!("'{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
    }
}
