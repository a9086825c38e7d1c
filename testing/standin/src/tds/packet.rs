//! Packets, and reading the fields of a message.

use std::io::{self, Read, Write};

use crate::error::Result;

pub const SQL_BATCH: u8 = 1;
pub const RPC: u8 = 3;
pub const REPLY: u8 = 4;
pub const ATTENTION: u8 = 6;
pub const TOKEN: u8 = 8;
pub const TRANSACTION: u8 = 14;
pub const LOGIN: u8 = 16;
pub const PRELOGIN: u8 = 18;

pub const HEADER: usize = 8;
pub const FIRST_SIZE: usize = 4096;

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Message {
    pub kind: u8,
    /// Whether the client asks for a fresh session first, as pools do.
    pub reset: bool,
    pub body: Vec<u8>,
}

pub fn read(stream: &mut dyn Read) -> io::Result<Message> {
    let mut message = Message { kind: 0, reset: false, body: Vec::new() };
    loop {
        let mut header = [0; HEADER];
        stream.read_exact(&mut header)?;
        let length = usize::from(u16::from_be_bytes([header[2], header[3]])).checked_sub(HEADER);
        let start = message.body.len();
        message.body.resize(start + length.ok_or(io::ErrorKind::InvalidData)?, 0);
        stream.read_exact(&mut message.body[start..])?;
        message.kind = header[0];
        message.reset |= header[1] & 0x08 != 0;
        if header[1] & 1 != 0 {
            return Ok(message);
        }
    }
}

/// Writes packets of at most `size` bytes. The final one ends the message if `last` is set.
pub fn write(stream: &mut dyn Write, kind: u8, body: &[u8], size: usize, last: bool) -> io::Result<()> {
    let mut packets = Vec::with_capacity(body.len() + body.len() / 256 + HEADER);
    let chunks = body.chunks(size - HEADER);
    let count = chunks.len();
    for (at, chunk) in chunks.enumerate() {
        let [high, low] = ((chunk.len() + HEADER) as u16).to_be_bytes();
        packets.extend([kind, u8::from(last && at + 1 == count), high, low, 0, 0, (at + 1) as u8, 0]);
        packets.extend_from_slice(chunk);
    }
    stream.write_all(&packets)
}

/// The unread rest of a message.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| error!(4002, "The incoming TDS stream ended unexpectedly."))
    }

    /// A little-endian number of that many bytes.
    pub fn number(&mut self, width: usize) -> Result<usize> {
        Ok(unsigned(self.bytes(width)?) as usize)
    }

    /// Text after its length in characters, which takes `width` bytes.
    pub fn text(&mut self, width: usize) -> Result<String> {
        let length = self.number(width)?;
        self.bytes(length * 2).map(utf16)
    }
}

pub fn unsigned(bytes: &[u8]) -> u128 {
    bytes.iter().rfold(0, |number, byte| number << 8 | u128::from(*byte))
}

pub fn utf16(bytes: &[u8]) -> String {
    encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0.into_owned()
}

pub trait Put {
    fn number(&mut self, number: impl TryInto<i128>, width: usize);
    fn utf16(&mut self, text: &str);
    /// Writes something after its length in bytes, which takes `width` bytes.
    fn sized(&mut self, width: usize, write: impl FnOnce(&mut Self));
    /// Writes text after its length in characters.
    fn text(&mut self, text: &str, width: usize);
}

impl Put for Vec<u8> {
    fn number(&mut self, number: impl TryInto<i128>, width: usize) {
        self.extend_from_slice(&number.try_into().unwrap_or(0).to_le_bytes()[..width]);
    }

    fn utf16(&mut self, text: &str) {
        text.encode_utf16().for_each(|unit| self.extend_from_slice(&unit.to_le_bytes()));
    }

    fn sized(&mut self, width: usize, write: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.number(0, width);
        write(self);
        let length = (self.len() - start - width).to_le_bytes();
        self[start..start + width].copy_from_slice(&length[..width]);
    }

    fn text(&mut self, text: &str, width: usize) {
        self.number(text.encode_utf16().count(), width);
        self.utf16(text);
    }
}
