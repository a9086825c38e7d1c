//! Text to tokens.

use crate::error::Result;
use crate::types::{Kind, MAX, Type, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Word(String),
    Quoted(String),
    Variable(String),
    Literal(Value, Type),
    Symbol(&'static str),
    End,
}

pub struct Lexeme {
    pub token: Token,
    pub start: usize,
    pub end: usize,
}

const SYMBOLS: [&str; 28] = [
    "<>", "!=", "<=", ">=", "+=", "-=", "*=", "/=", "|=", "&=", "::", "(", ")", ",", ";", ".", "=", "<", ">", "+", "-",
    "*", "/", "%", "&", "|", "^", "~",
];

pub fn tokens(text: &str) -> Result<Vec<Lexeme>> {
    let (mut rest, mut lexemes) = (text, Vec::new());
    loop {
        rest = skip_blanks(rest)?;
        let start = text.len() - rest.len();
        let token = token(&mut rest)?;
        let last = token == Token::End;
        lexemes.push(Lexeme { token, start, end: text.len() - rest.len() });
        if last {
            return Ok(lexemes);
        }
    }
}

/// Splits names, quoted or not, at a separator.
pub fn split(mut rest: &str, separator: char) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    loop {
        rest = rest.trim_start();
        parts.push(match rest.chars().next() {
            Some('[') => quoted(&mut rest, ']').ok()?,
            Some('"') => quoted(&mut rest, '"').ok()?,
            _ => take(&mut rest, |letter| letter != separator).trim_end().to_owned(),
        });
        if rest.trim().is_empty() {
            return Some(parts);
        }
        rest = rest.trim_start().strip_prefix(separator)?;
    }
}

fn skip_blanks(mut rest: &str) -> Result<&str> {
    let mut depth = 0;
    loop {
        rest = rest.trim_start();
        if let Some(inside) = rest.strip_prefix("/*") {
            (depth, rest) = (depth + 1, inside);
        } else if depth == 0 && rest.starts_with("--") {
            rest = rest.split_once('\n').unwrap_or_default().1;
        } else if depth == 0 {
            return Ok(rest);
        } else if let Some(after) = rest.strip_prefix("*/") {
            (depth, rest) = (depth - 1, after);
        } else {
            ensure!(!rest.is_empty(), 113, "Missing end comment mark '*/'.");
            rest = &rest[rest.ceil_char_boundary(1)..];
        }
    }
}

fn take<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|letter| !wanted(letter)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn quoted(rest: &mut &str, close: char) -> Result<String> {
    let mut text = String::new();
    loop {
        let Some((part, after)) = rest[1..].split_once(close) else {
            fail!(105, "Unclosed quotation mark after the character string '{}'.", &rest[1..])
        };
        text.push_str(part);
        *rest = after;
        if !after.starts_with(close) {
            return Ok(text);
        }
        text.push(close);
    }
}

fn sized(kind: Kind, length: usize, limit: usize) -> Type {
    Type::sized(kind, if length > limit { MAX } else { length.max(1) as i32 })
}

fn token(rest: &mut &str) -> Result<Token> {
    let in_word = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '@' | '#' | '$');
    let token = match rest.as_bytes() {
        [] => Token::End,
        [b'[', ..] => Token::Quoted(quoted(rest, ']')?),
        [b'"', ..] => Token::Quoted(quoted(rest, '"')?),
        [b'\'', ..] => {
            let text = quoted(rest, '\'')?;
            let ty = sized(Kind::VarChar, text.len(), 8000);
            Token::Literal(text.into(), ty)
        }
        [b'N' | b'n', b'\'', ..] => {
            *rest = &rest[1..];
            let text = quoted(rest, '\'')?;
            let ty = sized(Kind::NVarChar, text.encode_utf16().count(), 4000);
            Token::Literal(text.into(), ty)
        }
        [b'0', b'x' | b'X', ..] => {
            *rest = &rest[2..];
            let digits = take(rest, |letter| letter.is_ascii_hexdigit()).as_bytes();
            let nibble = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
            let byte = |pair: &[u8]| pair.iter().fold(0, |byte, digit| byte << 4 | nibble(digit));
            let bytes: Vec<u8> = digits.rchunks(2).rev().map(byte).collect();
            let ty = sized(Kind::VarBinary, bytes.len(), 8000);
            Token::Literal(bytes.into(), ty)
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest)?,
        [b'@', ..] => Token::Variable(take(rest, in_word).to_owned()),
        _ if rest.starts_with(in_word) => Token::Word(take(rest, in_word).to_owned()),
        _ => {
            let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) else {
                fail!(102, "Incorrect syntax near '{}'.", &rest[..rest.ceil_char_boundary(1)])
            };
            *rest = &rest[symbol.len()..];
            Token::Symbol(symbol)
        }
    };
    if let Token::Word(name) | Token::Quoted(name) = &token {
        ensure!(name.chars().count() <= 128, 103, "The identifier '{name}' is too long. Maximum length is 128.");
    }
    Ok(token)
}

fn number(rest: &mut &str) -> Result<Token> {
    let digits = take(rest, |letter| letter.is_ascii_digit() || letter == '.');
    if let [b'e' | b'E', b'0'..=b'9' | b'+' | b'-', ..] = rest.as_bytes() {
        let marker = &rest[..2];
        *rest = &rest[2..];
        let text = format!("{digits}{marker}{}", take(rest, |letter| letter.is_ascii_digit()));
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        let number = number.ok_or_else(|| error!(168, "The floating point value '{text}' is out of range."))?;
        return Ok(Token::Literal(Value::Float(number), Type::FLOAT));
    }
    if let Ok(number) = digits.parse::<i32>() {
        return Ok(Token::Literal(number.into(), Type::INT));
    }
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
    let Some(units) = format!("{whole}{fraction}").parse().ok().filter(|_| precision <= 38) else {
        fail!(1007, "The number '{digits}' is out of the range for numeric representation (maximum precision 38).")
    };
    let scale = fraction.len() as u8;
    Ok(Token::Literal(Value::decimal(units, scale), Type::decimal(precision as u8, scale)))
}
