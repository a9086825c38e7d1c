//! The type that a copy gives each column, and the text that PostgreSQL reads for each value.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;
use wakeline_core::{Column, ColumnType};

/// Built-in types that events carry as the server's text, and that every PostgreSQL reads back.
const TEXT_TYPES: [&str; 19] = [
    "interval",
    "inet",
    "cidr",
    "macaddr",
    "macaddr8",
    "tsvector",
    "point",
    "line",
    "lseg",
    "path",
    "polygon",
    "circle",
    "pg_lsn",
    "int4range",
    "int8range",
    "numrange",
    "daterange",
    "tsrange",
    "tstzrange",
];

/// Each holds every value of those before it, with the same text.
const NUMBERS: [&str; 4] = ["smallint", "integer", "bigint", "numeric"];

/// As `format_type` names it. It has no length or scale, so a copy need not follow changes of those.
pub fn type_of(column: &Column) -> String {
    name(&column.kind, &column.source_type)
}

fn name(kind: &ColumnType, source_type: &str) -> String {
    let scalar = match kind {
        ColumnType::Array(element) => return name(element, source_type.trim_end_matches("[]")) + "[]",
        ColumnType::Bool => "boolean",
        ColumnType::Int16 => "smallint",
        ColumnType::Int32 => "integer",
        ColumnType::Int64 => "bigint",
        ColumnType::Float32 => "real",
        ColumnType::Float64 => "double precision",
        ColumnType::Decimal => "numeric",
        ColumnType::Date => "date",
        ColumnType::Time => "time without time zone",
        ColumnType::Timestamp => "timestamp without time zone",
        ColumnType::TimestampTz => "timestamp with time zone",
        ColumnType::Uuid => "uuid",
        ColumnType::Bytes => "bytea",
        ColumnType::Json if source_type == "jsonb" => "jsonb",
        ColumnType::Json => "json",
        ColumnType::Text if TEXT_TYPES.contains(&source_type) => source_type,
        ColumnType::Text => "text",
    };
    scalar.to_owned()
}

/// The one of two types that holds the values of both, if that is known.
pub fn widest<'a>(a: &'a str, b: &'a str) -> Option<&'a str> {
    let rank = |name| NUMBERS.iter().position(|number| *number == name);
    // A fraction does not survive the source's conversion to an integer, so those rows have changed.
    Some(if rank(a)? >= rank(b)? { a } else { b }).filter(|_| a != "numeric")
}

/// Turns canonical text into input text, in `scratch` if it has to change.
#[inline]
pub fn write_input<'a>(scratch: &'a mut Vec<u8>, kind: &ColumnType, text: &'a [u8]) -> &'a [u8] {
    use ColumnType::*;
    scratch.clear();
    match kind {
        Bytes => write_bytes(scratch, text),
        Date | Time | Timestamp | TimestampTz if !text.ends_with(b"infinity") => write_time(scratch, text),
        Array(element) => write_array(scratch, element, &String::from_utf8_lossy(text)),
        _ => return text,
    }
    scratch
}

fn write_bytes(out: &mut Vec<u8>, base64: &[u8]) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let bytes = BASE64_STANDARD.decode(base64).expect("a batch holds bytes as base64");
    out.extend_from_slice(br"\x");
    out.extend(bytes.iter().flat_map(|byte| [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]));
}

/// PostgreSQL has no year 0 and no signed years, and would round a seventh digit up, even into the next day.
fn write_time(out: &mut Vec<u8>, mut text: &[u8]) {
    let mut era = "";
    if text.starts_with(b"0000-") || matches!(text.first(), Some(b'+' | b'-')) {
        let digits = 1 + text[1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let year: i64 = String::from_utf8_lossy(&text[..digits]).parse().expect("a date starts with its year");
        write!(out, "{:04}", if year > 0 { year } else { 1 - year }).expect("a Vec takes every write");
        (text, era) = (&text[digits..], if year > 0 { "" } else { " BC" });
    }
    let fraction = text.iter().position(|&byte| byte == b'.').map_or(text.len(), |dot| dot + 1);
    let digits = text[fraction..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    for part in [&text[..fraction + digits.min(6)], &text[fraction + digits..], era.as_bytes()] {
        out.extend_from_slice(part);
    }
}

fn write_array(out: &mut Vec<u8>, element: &ColumnType, json: &str) {
    let items: Vec<&RawValue> = serde_json::from_str(json).expect("a batch holds an array as JSON");
    let mut scratch = Vec::new();
    out.push(b'{');
    for (index, item) in items.iter().map(|item| item.get()).enumerate() {
        out.extend((index > 0).then_some(b','));
        if item.starts_with('[') {
            write_array(out, element, item);
        } else if let Ok(Some(text)) = serde_json::from_str::<Option<String>>(item) {
            out.push(b'"');
            for &byte in write_input(&mut scratch, element, text.as_bytes()) {
                out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]));
            }
            out.push(b'"');
        } else {
            // Numbers, booleans and null are spelled the same.
            out.extend_from_slice(item.as_bytes());
        }
    }
    out.push(b'}');
}
