//! Collations: a code page for `char` columns, a rule for case, and five bytes on the wire.

use std::cmp::Ordering;

use encoding_rs::{self as page, Encoding};

use crate::error::Result;

#[derive(Debug, PartialEq)]
pub struct Collation {
    pub name: &'static str,
    locale: u32,
    sort_id: u8,
    pub code_page: i32,
    encoding: &'static Encoding,
    ignores_case: bool,
}

const fn known(name: &'static str, locale: u32, sort_id: u8, code_page: i32, encoding: &'static Encoding) -> Collation {
    Collation { name, locale, sort_id, code_page, encoding, ignores_case: locale & 0x0010_0000 != 0 }
}

static KNOWN: [Collation; 17] = [
    known("SQL_Latin1_General_CP1_CI_AS", 0x00D0_0409, 52, 1252, &page::WINDOWS_1252_INIT),
    known("SQL_Latin1_General_CP1_CS_AS", 0x00C0_0409, 51, 1252, &page::WINDOWS_1252_INIT),
    known("Latin1_General_CI_AS", 0x00D0_0409, 0, 1252, &page::WINDOWS_1252_INIT),
    known("Latin1_General_CS_AS", 0x00C0_0409, 0, 1252, &page::WINDOWS_1252_INIT),
    known("Latin1_General_BIN", 0x0100_0409, 0, 1252, &page::WINDOWS_1252_INIT),
    known("Latin1_General_BIN2", 0x0200_0409, 0, 1252, &page::WINDOWS_1252_INIT),
    known("Latin1_General_100_BIN2", 0x2200_0409, 0, 1252, &page::WINDOWS_1252_INIT),
    known("Latin1_General_100_CI_AS_SC_UTF8", 0x24D0_0409, 0, 65001, &page::UTF_8_INIT),
    known("Cyrillic_General_CI_AS", 0x00D0_0419, 0, 1251, &page::WINDOWS_1251_INIT),
    known("Greek_CI_AS", 0x00D0_0408, 0, 1253, &page::WINDOWS_1253_INIT),
    known("Polish_CI_AS", 0x00D0_0415, 0, 1250, &page::WINDOWS_1250_INIT),
    known("Hebrew_CI_AS", 0x00D0_040D, 0, 1255, &page::WINDOWS_1255_INIT),
    known("Arabic_CI_AS", 0x00D0_0401, 0, 1256, &page::WINDOWS_1256_INIT),
    known("Thai_CI_AS", 0x00D0_041E, 0, 874, &page::WINDOWS_874_INIT),
    known("Japanese_CI_AS", 0x00D0_0411, 0, 932, &page::SHIFT_JIS_INIT),
    known("Chinese_PRC_CI_AS", 0x00D0_0804, 0, 936, &page::GBK_INIT),
    known("Korean_Wansung_CI_AS", 0x00D0_0412, 0, 949, &page::EUC_KR_INIT),
];

impl Collation {
    pub const DEFAULT: &'static Self = &KNOWN[0];

    pub fn named(name: &str) -> Result<&'static Self> {
        match KNOWN.iter().find(|known| known.name.eq_ignore_ascii_case(name)) {
            Some(known) => Ok(known),
            None => unsupported!("the collation {name}"),
        }
    }

    pub fn from_wire(bytes: &[u8]) -> &'static Self {
        KNOWN.iter().find(|known| known.wire() == bytes).unwrap_or(Self::DEFAULT)
    }

    pub fn wire(&self) -> [u8; 5] {
        let [a, b, c, d] = self.locale.to_le_bytes();
        [a, b, c, d, self.sort_id]
    }

    /// Text in the code page, with `?` for what it lacks.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let (bytes, _, lossy) = self.encoding.encode(text);
        if !lossy {
            return bytes.into_owned();
        }
        let one = |letter: char| match self.encoding.encode(letter.encode_utf8(&mut [0; 4])) {
            (bytes, _, false) => bytes.into_owned(),
            _ => vec![b'?'; letter.len_utf16()],
        };
        text.chars().flat_map(one).collect()
    }

    pub fn decode(&self, bytes: &[u8]) -> String {
        self.encoding.decode_without_bom_handling(bytes).0.into_owned()
    }

    pub fn fold(&self, letter: char) -> char {
        if self.ignores_case { letter.to_lowercase().next().unwrap_or(letter) } else { letter }
    }

    /// Trailing spaces never count.
    pub fn compare(&self, a: &str, b: &str) -> Ordering {
        let (a, b) = (a.trim_end_matches(' '), b.trim_end_matches(' '));
        if self.locale & 0x0300_0000 != 0 || a == b {
            return a.cmp(b);
        }
        let letters = a.chars().flat_map(char::to_lowercase).cmp(b.chars().flat_map(char::to_lowercase));
        if self.ignores_case { letters } else { letters.then_with(|| b.cmp(a)) }
    }
}
