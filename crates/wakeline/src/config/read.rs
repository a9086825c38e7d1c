//! From the file's text to a [`Config`]. An error names the line and the key but quotes no line, since any may hold a secret.

use std::{fs, io, ops::Range, path::Path};

use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};
use wakeline_core::{Error, Result};

use super::{Config, variables};
use crate::terminal::suggest;

const BACKSLASHES: &str = r"put a value with backslashes in single quotes, like 'file:C:\data\changes.jsonl'";

pub fn read(path: &Path) -> Result<Config> {
    let text = fs::read_to_string(path).map_err(|error| {
        Error::usage(format!("cannot read {}: {error}", path.display())).with_fix(match error.kind() {
            io::ErrorKind::NotFound => "write one with `wakeline init --url URL`, or pass --config FILE or --url URL",
            io::ErrorKind::InvalidData => "save the file as UTF-8",
            _ => "pass --config with a file that this user can read",
        })
    })?;
    parse(&text).map_err(|(offset, error)| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        error.context(format_args!("{}, line {line}", path.display()))
    })
}

/// An error comes with the offset at which it was found.
fn parse(text: &str) -> Result<Config, (usize, Error)> {
    let place = |error: &toml::de::Error| error.span().unwrap_or_default();
    let root = DeTable::parse(text).map_err(|error| (place(&error).start, explain(error.message())))?;
    let mut root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));

    for (key, span, value) in strings(&mut root, "") {
        // In double quotes, TOML reads the \t and \n of "C:\temp\new" as a tab and a line end.
        let expanded = if value.trim_end_matches(['\r', '\n']).contains(char::is_control) {
            Err(Error::usage("the value holds a tab, a line end or another control character").with_fix(BACKSLASHES))
        } else {
            variables::expand(value)
        };
        *value = expanded.map_err(|error| (span.start, error.context(key)))?;
    }

    loop {
        let error = match Config::deserialize(ValueDeserializer::from(root.clone())) {
            Ok(config) => return Ok(config),
            Err(error) => error,
        };
        let (at, explained) = (place(&error), explain(error.message()));
        match strings(&mut root, "").into_iter().find(|(_, span, _)| *span == at) {
            // Letter case matters in names, but not in a choice among keywords.
            Some((_, _, value)) if error.message().starts_with("unknown variant") && *value != value.to_lowercase() => {
                *value = value.to_lowercase();
            }
            Some((key, ..)) => return Err((at.start, explained.context(key))),
            None => return Err((at.start, explained)),
        }
    }
}

/// Every string in `value`, with its key and its place in the text.
fn strings<'a>(value: &'a mut Spanned<DeValue<'_>>, key: &str) -> Vec<(String, Range<usize>, &'a mut String)> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) => vec![(key.to_owned(), span, text.to_mut())],
        DeValue::Array(items) => items.iter_mut().flat_map(|item| strings(item, key)).collect(),
        DeValue::Table(table) => table.iter_mut().flat_map(|(key, item)| strings(item, key.get_ref())).collect(),
        _ => Vec::new(),
    }
}

/// Rewords the parser's message in the file's own terms, leaving out any value that it quotes.
fn explain(message: &str) -> Error {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let quoted = |text: &str| text.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
    if let Some(key) = found.strip_prefix("unknown field ") {
        Error::usage(format!("unknown key {key}")).with_fix(suggest(key.trim_matches('`'), quoted(expected)))
    } else if let Some(key) = message.strip_prefix("missing field ") {
        Error::usage(format!("this section has no {key}")).with_fix(format!("add {key} to it"))
    } else if ["invalid type", "invalid value", "unknown variant"].iter().any(|start| found.starts_with(start)) {
        let expected = match expected {
            "a sequence" => r#"a list, like ["a", "b"]"#,
            "a boolean" => "true or false, without quotes",
            "a string" => "text in quotes",
            "i32" | "i64" | "u32" | "u64" | "usize" => "a whole number, without quotes",
            other if other.starts_with("a nonzero") => "a whole number above 0, without quotes",
            other if other == "a map" || other.starts_with("struct ") => "a section with a name in brackets",
            other => other,
        };
        Error::usage(format!("expected {expected}"))
    } else if found.contains("escape") || found.contains("unicode") {
        Error::usage("a backslash in double quotes starts an escape").with_fix(BACKSLASHES)
    } else {
        Error::usage(message)
    }
}
