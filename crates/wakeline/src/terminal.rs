//! Talking to a person. Text that came from a database goes through [`escape`] before it is shown.

use std::{
    borrow::Cow,
    env,
    fmt::{Display, Write as _},
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
use wakeline_core::{Error, Result};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();

static CLOSED: AtomicBool = AtomicBool::new(false);

/// Styles are dropped on the way out where the output is no terminal, or `NO_COLOR` is set.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Writes to standard output. A closed pipe is no error: the command goes on, unless it asks [`is_closed`].
pub fn write(text: &str) -> Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => CLOSED.store(true, Ordering::Relaxed),
        written => written.map_err(|error| Error::failed(format!("cannot write the output: {error}")))?,
    }
    Ok(())
}

pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Relaxed)
}

pub fn print(line: impl Display) -> Result<()> {
    write(&format!("{line}\n"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(escape_except(&serde_json::to_string_pretty(value).map_err(Error::failed)?, &['\n']))
}

/// Writes a remark to standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{} {}", paint(YELLOW, "note:"), escape(&text.to_string()));
}

/// Rewrites the last line of standard error, if that is a terminal. Empty text clears it.
pub fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r{}\x1b[K", clip(&escape(text), width() - 1));
    }
}

pub fn report(error: &Error) {
    let text = hide_secret_arguments(error.to_string());
    let _ = writeln!(anstream::stderr(), "{} {}", paint(RED.bold(), "error:"), escape_except(&text, &['\n']));
}

/// A connection string typed in the wrong place would otherwise be quoted back, password and all.
pub fn hide_secret_arguments(text: String) -> String {
    env::args_os().skip(1).fold(text, |text, argument| {
        let argument = argument.to_string_lossy();
        let value = argument.strip_prefix("--").and_then(|option| option.split_once('='));
        let value = value.map_or(&*argument, |(_, value)| value);
        if may_hold_password(value) { text.replace(value, "<connection string>") } else { text }
    })
}

pub fn may_hold_password(text: &str) -> bool {
    let text = text.to_lowercase();
    let user = text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    user.is_some_and(|(user, _)| user.contains(':')) || ["password=", "pwd="].iter().any(|key| text.contains(key))
}

/// Asks on the terminal and returns the answer, or `None` if nobody is there.
pub fn ask(question: &str) -> Result<Option<String>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    anstream::eprint!("{question} ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Error::failed)?;
    Ok(Some(answer.trim().to_owned()))
}

/// Spells out each character that could move the cursor, start an escape sequence or reorder text.
pub fn escape(text: &str) -> Cow<'_, str> {
    escape_except(text, &[])
}

/// The spelling is JSON's, so JSON keeps its meaning.
pub fn escape_except<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let is_unsafe = |c: char| {
        (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')) && !kept.contains(&c)
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        let _ = match c {
            _ if !is_unsafe(c) => escaped.write_char(c),
            '\n' | '\r' | '\t' => write!(escaped, "{}", c.escape_default()),
            _ => write!(escaped, "\\u{:04x}", u32::from(c)),
        };
    }
    escaped.into()
}

pub fn width() -> usize {
    terminal_size::terminal_size_of(io::stdout()).map_or(80, |(width, _)| usize::from(width.0).max(40))
}

/// The columns that `text` takes, not counting its styles.
pub fn width_of(text: &str) -> usize {
    anstream::adapter::strip_str(text).map(UnicodeWidthStr::width).sum()
}

/// Cuts unstyled text down to `width` columns, ending in `…` if any was cut.
pub fn clip(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Fills lines with `words`, starting after `lead` and indenting the later lines by `indent`.
pub fn wrap(lead: &str, indent: usize, words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let (mut text, mut used, width) = (lead.to_owned(), width_of(lead), width());
    for word in words {
        let needed = 1 + width_of(word.as_ref());
        if used + needed > width && used > indent {
            used = indent.saturating_sub(1);
            text = text.trim_end().to_owned() + "\n" + &" ".repeat(used);
        }
        text = text + " " + word.as_ref();
        used += needed;
    }
    text
}

/// Escapes and wraps a sentence, hanging it after `lead`.
pub fn paragraph(lead: &str, sentence: &str) -> String {
    wrap(lead, width_of(lead) + 1, sentence.split_whitespace().map(escape))
}

/// Pads cells so that their columns line up, and returns a line for each row.
pub fn align(rows: &[Vec<String>]) -> Vec<String> {
    let column_width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| width_of(cell)).max();
    let widths: Vec<_> = (0..).map_while(column_width).collect();
    let pad = |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width + 2 - width_of(cell));
    rows.iter().map(|row| row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned()).collect()
}

/// `1 table`, `2 tables`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Says which of the `known` names was probably meant, or lists them.
pub fn suggest(unknown: &str, known: impl IntoIterator<Item = impl ToString>) -> String {
    const MOST_LISTED: usize = 50;
    let known: Vec<_> = known.into_iter().map(|name| name.to_string()).collect();
    let likeness = |name: &String| {
        // A table may have been typed without its schema.
        let name = name.split_once('.').filter(|_| !unknown.contains('.')).map_or(&**name, |(_, table)| table);
        strsim::jaro_winkler(&unknown.to_lowercase(), &name.to_lowercase())
    };
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".to_owned(),
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(_) if known.len() > MOST_LISTED => format!("use one of {}, …", list(&known[..MOST_LISTED])),
        Some(_) => format!("use one of {}", list(&known)),
    }
}
