//! Builds T-SQL from the files in `sql/`. Names and values get into a statement only through here.
//!
//! A file parses as it stands. Its holes are `[{name}]` and `/*{name}*/`. A word that touches the second
//! kind, as in `ON/*{state}*/`, is a sample that is replaced with it.

use wakeline_core::TableName;

use crate::driver::{Param, Params};

/// The text of `sql/<name>.sql`.
macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $name, ".sql"))
    };
}

pub fn quote(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub fn quote_table(name: &TableName) -> String {
    format!("{}.{}", quote(&name.schema), quote(&name.table))
}

pub fn literal(text: &str) -> String {
    // T-SQL drops a backslash together with a line break after it, so keep the two apart.
    let join = "\\' + CAST(N'' AS nvarchar(max)) + N'";
    let text = text.replace('\'', "''").replace("\\\n", &format!("{join}\n")).replace("\\\r", &format!("{join}\r"));
    format!("N'{text}'")
}

pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(separator)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold("0x".to_owned(), |text, byte| text + &format!("{byte:02X}"))
}

/// Reads up to the `close` that is not doubled. Returns the text before it, undoubled, and the text after.
pub fn unquote(mut text: &str, close: char) -> Option<(String, &str)> {
    let mut inner = String::new();
    loop {
        let (part, rest) = text.split_once(close)?;
        inner += part;
        let Some(rest) = rest.strip_prefix(close) else { return Some((inner, rest)) };
        inner.push(close);
        text = rest;
    }
}

/// Fills the holes in one pass, so that a name which looks like a hole stays a name.
pub fn fill(template: &str, parts: &[(&str, &str)]) -> String {
    let (mut sql, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('{') {
        let (name, after) = after.split_once('}').expect("a hole is closed");
        let (before, close) = match before.strip_suffix("/*") {
            Some(before) => (before.trim_end_matches(char::is_alphanumeric), 2),
            None => (&before[..before.len() - 1], 1),
        };
        sql += before;
        sql += parts.iter().find(|(part, _)| *part == name).expect("every hole has a part").1;
        rest = &after[close..];
    }
    sql + rest
}

/// Makes a batch that can be printed and run anywhere, by declaring its parameters in front of it.
pub fn script(sql: &str, params: &Params<'_>) -> String {
    let declarations = params.iter().map(|(name, value)| {
        let (kind, value) = match value {
            Param::Bit(value) => ("bit", value.map(|value| u8::from(value).to_string())),
            Param::Int(value) => ("int", value.map(|value| value.to_string())),
            Param::BigInt(value) => ("bigint", value.map(|value| value.to_string())),
            Param::Text(value) => {
                let is_long = value.as_ref().is_some_and(|text| text.len() > 4000);
                (if is_long { "nvarchar(max)" } else { "nvarchar(4000)" }, value.as_deref().map(literal))
            }
            Param::Lsn(value) => ("binary(10)", value.map(|lsn| hex(&lsn.bytes()))),
            Param::Bytes(value) => ("varbinary(8000)", Some(hex(value))),
        };
        format!("DECLARE {name} {kind} = {};\n", value.as_deref().unwrap_or("NULL"))
    });
    declarations.collect::<String>() + sql.trim_end() + "\nGO"
}

/// Splits a script at its `GO` lines, other than those inside a string, a quoted name or a comment.
pub fn batches(script: &str) -> Vec<String> {
    let mut batches = vec![String::new()];
    let (mut close, mut comments) = (None, 0);
    for line in script.split_inclusive('\n') {
        let command = line.split("--").next().unwrap_or(line).trim();
        if close.is_none() && comments == 0 && command.eq_ignore_ascii_case("go") {
            batches.push(String::new());
            continue;
        }
        let mut chars = line.chars().peekable();
        while let Some(c) = chars.next() {
            match (close, c) {
                (Some(end), _) if c == end && chars.next_if_eq(&end).is_none() => close = None,
                (Some(_), _) => {}
                (None, '/') if chars.next_if_eq(&'*').is_some() => comments += 1,
                (None, '*') if comments > 0 && chars.next_if_eq(&'/').is_some() => comments -= 1,
                _ if comments > 0 => {}
                (None, '-') if chars.peek() == Some(&'-') => break,
                (None, '\'' | '"') => close = Some(c),
                (None, '[') => close = Some(']'),
                _ => {}
            }
        }
        batches.last_mut().expect("there is always a batch").push_str(line);
    }
    batches.retain(|batch| !batch.trim().is_empty());
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_a_hole_stays_a_name() {
        let filled = fill("SELECT [{a}] FROM t /*{b}*/;", &[("a", &quote("x]{b}")), ("b", "")]);
        assert_eq!(filled, "SELECT [x]]{b}] FROM t ;");
    }

    #[test]
    fn only_a_bare_go_ends_a_batch() {
        let quoted = "SELECT 'it''s\nGO\n', [a]]\nGO\n] /* /* */\nGO\n*/ -- don't\n";
        assert_eq!(batches(&format!("{quoted} go -- next\r\nSELECT 2\nGO")), [quoted, "SELECT 2\n"]);
    }
}
