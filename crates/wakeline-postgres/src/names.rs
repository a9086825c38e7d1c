//! Table names as users type them: folded to lower case unless quoted, and in `public` unless qualified.

use wakeline_core::{Error, Result, TableName};

#[derive(Debug, PartialEq)]
pub struct Pattern {
    schema: String,
    /// `None` for `schema.*`.
    table: Option<String>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || {
            Error::usage(format!("{text:?} is not a table name"))
                .with_fix("write schema.table, schema.\"Mixed Case\" or schema.*")
        };
        let (first, rest) = identifier(text).ok_or_else(invalid)?;
        let (schema, table) = match rest.strip_prefix('.').map(identifier) {
            None if rest.is_empty() => ("public".to_owned(), first),
            Some(Some((table, ""))) => (first.ok_or_else(invalid)?, table),
            _ => return Err(invalid()),
        };
        Ok(Self { schema, table })
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.schema == name.schema && self.table.as_ref().is_none_or(|table| *table == name.table)
    }

    /// Whether `name` differs only in letter case or schema.
    pub fn resembles(&self, name: &TableName) -> bool {
        self.table.as_ref().is_some_and(|table| table.eq_ignore_ascii_case(&name.table))
    }

    pub fn is_wildcard(&self) -> bool {
        self.table.is_none()
    }
}

/// Keeps the items whose names match any of `patterns`, or all if there are none.
pub fn narrow<T>(mut items: Vec<T>, patterns: Option<&[String]>, name: impl Fn(&T) -> &TableName) -> Result<Vec<T>> {
    if let Some(patterns) = patterns {
        let patterns = patterns.iter().map(|pattern| Pattern::parse(pattern)).collect::<Result<Vec<_>>>()?;
        items.retain(|item| patterns.iter().any(|pattern| pattern.matches(name(item))));
    }
    Ok(items)
}

/// Returns the first identifier, which is `None` for `*`, and what follows it.
fn identifier(text: &str) -> Option<(Option<String>, &str)> {
    let text = text.trim();
    let Some(mut rest) = text.strip_prefix('"') else {
        let (word, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
        let word = word.trim_end();
        let is_name = !word.is_empty() && !word.contains(['"', '*']);
        return (is_name || word == "*").then(|| (is_name.then(|| word.to_ascii_lowercase()), rest));
    };
    let mut name = String::new();
    loop {
        let (run, after) = rest.split_once('"')?;
        name.push_str(run);
        let Some(more) = after.strip_prefix('"') else { return Some((Some(name), after.trim_start())) };
        name.push('"');
        rest = more;
    }
}

#[test]
fn names_follow_postgresql() {
    let matches = |pattern, schema, table| Pattern::parse(pattern).unwrap().matches(&TableName::new(schema, table));
    assert!(matches("Orders", "public", "orders"));
    assert!(matches(r#" Sales . "A.""b" "#, "sales", "A.\"b"));
    assert!(matches("sales.*", "sales", "anything"));
    assert!(!matches(r#"sales."*""#, "sales", "anything"));
    for text in ["", "a.b.c", "\"open", "a.", "*.a", "ord*"] {
        assert!(Pattern::parse(text).is_err(), "{text}");
    }
}
