//! Decoding against bytes worked out from the TDS specification, sent by a server that knows nothing else.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{Cell, Cells, Login};
use crate::settings::Settings;

/// A column's TYPE_INFO, one value as it lies in a row, and its text.
const EXAMPLES: &[(&str, &str, &str)] = &[
    ("68 01", "01 01", "true"),
    ("26 01", "01 ff", "255"),
    ("26 02", "02 0080", "-32768"),
    ("26 08", "08 ffffffffffffff7f", "9223372036854775807"),
    ("26 04", "00", "NULL"),
    ("6d 04", "04 cdcccc3d", "0.1"),
    ("6d 08", "08 000000000000f8bf", "-1.5"),
    // Money counts ten-thousandths, with the high half first.
    ("6e 08", "08 ffffff7f ffffffff", "922337203685477.5807"),
    ("6e 08", "08 00000080 00000000", "-922337203685477.5808"),
    ("6e 08", "08 ffffffff ffffffff", "-0.0001"),
    ("6e 04", "04 fef60000", "6.3230"),
    // A sign, where 1 is positive, and then 10^38 - 1 = 0x4b3b4ca85a86c47a098a223fffffffff.
    ("6a 11 26 00", "11 01 ffffffff3f228a097ac4865aa84c3b4b", "99999999999999999999999999999999999999"),
    ("6c 11 26 26", "11 00 ffffffff3f228a097ac4865aa84c3b4b", "-0.99999999999999999999999999999999999999"),
    ("6a 05 05 03", "05 01 05000000", "0.005"),
    // Days from 0001-01-01. The last is 3,652,058.
    ("28", "03 000000", "0001-01-01"),
    ("28", "03 dab937", "9999-12-31"),
    // Units of the scale since midnight: 863,999,999,999 and 3,723,250.
    ("29 07", "05 ffbf692ac9", "23:59:59.9999999"),
    ("29 03", "04 f2cf3800", "01:02:03.25"),
    ("2a 07", "08 0100000000 3af90a", "1970-01-01T00:00:00.0000001"),
    // The time is in UTC, and then come minutes of offset: 840, and -330.
    ("2b 00", "08 000000 000000 4803", "0001-01-01T14:00:00+14:00"),
    ("2b 00", "08 100e00 3af90a b6fe", "1969-12-31T19:30:00-05:30"),
    ("2b 00", "08 000000 000000 0000", "0001-01-01T00:00:00Z"),
    // Days from 1900-01-01 (-53,690), and ticks of 1/300 s (25,919,999; 1; 2).
    ("6f 08", "08 462effff ff818b01", "1753-01-01T23:59:59.997"),
    ("6f 08", "08 00000000 01000000", "1900-01-01T00:00:00.003"),
    ("6f 08", "08 00000000 02000000", "1900-01-01T00:00:00.007"),
    ("6f 04", "04 ffff 9f05", "2079-06-06T23:59:00"),
    // The first three groups are little-endian.
    ("24 10", "10 33221100 5544 7766 8899 aabbccddeeff", "00112233-4455-6677-8899-aabbccddeeff"),
    ("a5 0800", "0300 00ff10", "AP8Q"),
    // A collation is a locale, flags and a sort order: code pages 1252, 1251, 932 and 437, then UTF-8.
    ("a7 0a00 0904d00034", "0200 80e9", "€é"),
    ("a7 0a00 1904d00000", "0200 c4e0", "Да"),
    ("a7 0a00 1104d00000", "0400 93fa967b", "日本"),
    ("a7 0a00 0904d00020", "0100 82", "é"),
    ("a7 0a00 0904d02400", "0400 f09f9880", "😀"),
    ("e7 0a00 0904d00034", "0600 6100 3dd800de", "a😀"),
    ("e7 0a00 0904d00034", "0000", ""),
    ("e7 0a00 0904d00034", "ffff", "NULL"),
    ("e7 0a00 0904d00034", "0200 3dd8", "invalid"),
    ("a7 0a00 0904d02400", "0100 ff", "invalid"),
    // A (max) value of unknown length, in chunks that split a character.
    ("e7 ffff 0904d00034", "feffffffffffffff 03000000 6100e9 01000000 00 00000000", "aé"),
    ("f1 00", "0800000000000000 08000000 3c0061002f003e00 00000000", "<a/>"),
    // A sql_variant has a length, its base type, and that type's own properties.
    ("62 491f0000", "06000000 38 00 2a000000", "42"),
    ("62 491f0000", "0a000000 3c 00 00000000 10270000", "1.0000"),
    ("62 491f0000", "09000000 6a 02 0502 00 39300000", "-123.45"),
    ("62 491f0000", "0b000000 a7 07 1904d00000 0a00 c4e0", "Да"),
    ("62 491f0000", "0b000000 2b 01 00 000000 000000 4803", "0001-01-01T14:00:00+14:00"),
];

const DONE: &str = "fd 0000 0000 0000000000000000";

async fn answer(stream: &mut TcpStream, hex: &str) {
    let mut header = [0; 8];
    while header[1] & 1 == 0 {
        stream.read_exact(&mut header).await.unwrap();
        let length = usize::from(u16::from_be_bytes([header[2], header[3]]));
        stream.read_exact(&mut vec![0; length - 8]).await.unwrap();
    }
    let hex = hex.replace(' ', "");
    let body = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
    let [high, low] = (hex.len() as u16 / 2 + 8).to_be_bytes();
    let packet: Vec<_> = [4, 1, high, low, 0, 0, 1, 0].into_iter().chain(body).collect();
    stream.write_all(&packet).await.unwrap();
}

struct Text(String);

impl Cells for Text {
    fn put(&mut self, _: usize, cell: Cell<'_>) {
        let mut text = Vec::new();
        self.0 = match cell.write(&mut text) {
            _ if matches!(cell, Cell::Null) => "NULL".into(),
            Ok(()) => String::from_utf8(text).unwrap(),
            Err(_) => "invalid".into(),
        };
    }
}

#[tokio::test]
async fn values_decode_as_the_specification_says() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("sqlserver://a:b@{}?encrypt=false", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (stream, _) = &mut listener.accept().await.unwrap();
        // A version and no encryption; then a database and its collation, a packet size and a login acknowledgement.
        answer(stream, "00 000b 0006 01 0011 0001 ff 100003e80000 02").await;
        let collation = "e3 0500 01 01 6400 00 e3 0800 07 05 0904d00034 00";
        let packet_size = "e3 1300 04 04 3400300039003600 04 3400300039003600";
        answer(stream, &format!("{collation} {packet_size} ad 0c00 01 74000004 01 5300 100003e8 {DONE}")).await;
        answer(stream, DONE).await;
        for (kind, value, _) in EXAMPLES {
            answer(stream, &format!("81 0100 00000000 0100 {kind} 00 d1 {value} {DONE}")).await;
        }
    });
    let login = Login::new(Settings::parse(&url).unwrap());
    let mut connection = login.connect(&login.settings.hosts[0], None).await.unwrap();
    for (kind, value, expected) in EXAMPLES {
        let mut text = Text(String::new());
        connection.start("SELECT 1", &[]).await.unwrap();
        assert!(connection.next_set().await.unwrap() && connection.next_row(&mut text).await.unwrap());
        assert_eq!(text.0, *expected, "{kind}: {value}");
        connection.rest().await.unwrap();
    }
}
