//! The tokens of a reply.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::sync::Arc;

use super::encode;
use super::packet::{self, Put, Stream};
use crate::error::{Result, SqlError};
use crate::session::{Actual, Event, Output};
use crate::types::{Kind, Type, Value};

const DONE: u8 = 0xFD;
const DONE_PROCEDURE: u8 = 0xFE;
const DONE_IN_PROCEDURE: u8 = 0xFF;
const MORE: u16 = 0x01;
const FAILED: u16 = 0x02;
const COUNTED: u16 = 0x10;
const CANCELLED: u16 = 0x20;

/// Bytes gathered before they are sent.
const BUFFER: usize = 128 * 1024;

pub struct Response {
    pub stream: Box<dyn Stream>,
    socket: Arc<TcpStream>,
    pub packet_size: usize,
    pub server: String,
    pub in_procedure: bool,
    tokens: Vec<u8>,
    /// The last `DONE` token, held until it is known whether more follows.
    done: Option<(u8, u16, u64)>,
    /// The types of the open result set.
    columns: Option<Vec<Type>>,
    text_size: Option<usize>,
    failed: bool,
    transaction: u64,
}

impl Response {
    pub fn new(stream: Box<dyn Stream>, socket: Arc<TcpStream>) -> Self {
        Self {
            stream,
            socket,
            packet_size: packet::FIRST_SIZE,
            server: String::new(),
            in_procedure: false,
            tokens: Vec::new(),
            done: None,
            columns: None,
            text_size: None,
            failed: false,
            transaction: 0,
        }
    }

    fn write_done(&mut self, (token, status, count): (u8, u16, u64)) {
        self.tokens.push(token);
        self.tokens.number(status, 2);
        self.tokens.number(if status & COUNTED == 0 { 0 } else { 0xC1 }, 2);
        self.tokens.number(count, 8);
    }

    /// Starts a token, and gives the buffer for the rest of it.
    pub fn token(&mut self, token: u8) -> &mut Vec<u8> {
        if let Some((kind, status, count)) = self.done.take() {
            self.write_done((kind, status | MORE, count));
        }
        self.tokens.push(token);
        &mut self.tokens
    }

    fn end_with(&mut self, token: u8, status: u16, count: u64) {
        if let Some((kind, status, count)) = self.done.replace((token, status, count)) {
            self.write_done((kind, status | MORE, count));
        }
        self.columns = None;
    }

    fn end_statement(&mut self, status: u16, count: u64) {
        self.end_with(if self.in_procedure { DONE_IN_PROCEDURE } else { DONE }, status, count);
    }

    pub fn environment(&mut self, kind: u8, write: impl FnOnce(&mut Vec<u8>)) {
        self.token(0xE3).sized(2, |out| {
            out.push(kind);
            write(out);
        });
    }

    pub fn end_procedure(&mut self, status: Option<i32>, actuals: &[Actual]) {
        if let Some(status) = status {
            self.token(0x79).number(status, 4);
            for (at, actual) in actuals.iter().enumerate().filter(|(_, actual)| actual.output) {
                let out = self.token(0xAC);
                out.number(at, 2);
                out.text(actual.name.as_deref().unwrap_or_default(), 1);
                out.extend([1, 0, 0, 0, 0, 0, 0]);
                encode::type_info(out, actual.ty);
                encode::value(out, actual.ty, actual.value.as_ref().unwrap_or(&Value::Null), None);
            }
        }
        let status = if std::mem::take(&mut self.failed) { FAILED } else { 0 };
        self.end_with(DONE_PROCEDURE, status, 0);
    }

    /// Ends the reply.
    pub fn finish(&mut self) -> io::Result<()> {
        let done = self.done.take().unwrap_or((DONE, 0, 0));
        self.write_done(done);
        (self.failed, self.in_procedure, self.columns) = (false, false, None);
        self.send_message()
    }

    /// Sends the tokens so far as a whole message.
    pub fn send_message(&mut self) -> io::Result<()> {
        packet::write(&mut self.stream, packet::REPLY, &std::mem::take(&mut self.tokens), self.packet_size, true)
    }

    pub fn acknowledge_attention(&mut self) -> io::Result<()> {
        self.end_with(DONE, CANCELLED, 0);
        self.finish()
    }

    pub fn message(&mut self, error: &SqlError) {
        let (server, is_error) = (self.server.clone(), error.severity > 10);
        self.token(if is_error { 0xAA } else { 0xAB }).sized(2, |out| {
            out.number(error.number, 4);
            out.extend([error.state, error.severity]);
            out.text(&String::from_iter(error.message.chars().take(4000)), 2);
            out.text(&server, 1);
            out.text("", 1);
            out.number(1, 4);
        });
        if is_error {
            self.failed = true;
            self.end_statement(FAILED, 0);
        }
    }
}

impl Output for Response {
    fn send(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Columns(fields, text_size) => {
                let out = self.token(0x81);
                out.number(fields.len(), 2);
                for field in fields {
                    out.number(if field.ty.kind == Kind::RowVersion { 80 } else { 0 }, 4);
                    out.number(1, 2);
                    encode::type_info(out, field.ty);
                    if field.ty.is_legacy_lob() {
                        out.push(1);
                        out.text("t", 2);
                    }
                    out.text(&field.name, 1);
                }
                (self.columns, self.text_size) = (Some(fields.iter().map(|field| field.ty).collect()), text_size);
            }
            Event::Row(row) => {
                // Like the server, put NULLs in a bitmap when there are some.
                let (types, has_nulls) = (self.columns.as_deref().unwrap_or_default(), row.iter().any(Value::is_null));
                self.tokens.push(if has_nulls { 0xD2 } else { 0xD1 });
                if has_nulls {
                    let bits =
                        |values: &[Value]| values.iter().rfold(0, |bits, value| bits << 1 | u8::from(value.is_null()));
                    self.tokens.extend(row.chunks(8).map(bits));
                }
                for (ty, value) in types.iter().zip(row.iter()).filter(|(_, value)| !value.is_null()) {
                    encode::value(&mut self.tokens, *ty, value, self.text_size);
                }
            }
            Event::Done(Some(count)) => self.end_statement(COUNTED, count),
            Event::Done(None) if self.columns.is_some() => self.end_statement(0, 0),
            Event::Done(None) => {}
            Event::Message(error) => self.message(error),
            Event::Database(name, collation) => {
                self.environment(1, |out| [name, "master"].into_iter().for_each(|name| out.text(name, 1)));
                self.environment(7, |out| out.extend([5].into_iter().chain(collation.wire()).chain([0])));
            }
            Event::Begin => {
                self.transaction += 1;
                let descriptor = self.transaction.to_le_bytes();
                self.environment(8, |out| out.extend([8].into_iter().chain(descriptor).chain([0])));
            }
            Event::Commit | Event::Rollback => {
                let (kind, descriptor) =
                    (if let Event::Commit = event { 9 } else { 10 }, self.transaction.to_le_bytes());
                self.environment(kind, |out| out.extend([0, 8].into_iter().chain(descriptor)));
            }
        }
        if self.tokens.len() < BUFFER {
            return Ok(());
        }
        let whole = self.tokens.len() - self.tokens.len() % (self.packet_size - packet::HEADER);
        let sent = packet::write(&mut self.stream, packet::REPLY, &self.tokens[..whole], self.packet_size, false);
        self.tokens.drain(..whole);
        sent.map_err(|_| SqlError::cancelled()).and_then(|()| self.check())
    }

    /// A client sends nothing during a reply except to cancel it.
    fn check(&mut self) -> Result<()> {
        let peeked = self.socket.set_nonblocking(true).and_then(|()| self.socket.peek(&mut [0]));
        match (peeked, self.socket.set_nonblocking(false)) {
            (Err(error), Ok(())) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            _ => Err(SqlError::cancelled()),
        }
    }
}
