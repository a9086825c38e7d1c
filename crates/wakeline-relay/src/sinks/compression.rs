//! How finished files are compressed.

use std::io::{self, Read, Write};

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
}

impl Compression {
    /// What a file's name gains.
    pub fn suffix(self) -> &'static str {
        ".gz"
    }

    pub fn compress(self, mut from: impl Read, to: impl Write) -> io::Result<()> {
        let mut encoder = flate2::write::GzEncoder::new(to, flate2::Compression::fast());
        io::copy(&mut from, &mut encoder)?;
        encoder.finish()?.flush()
    }

    pub fn decompress(self, from: impl Read) -> impl Read {
        flate2::read::MultiGzDecoder::new(from)
    }
}
