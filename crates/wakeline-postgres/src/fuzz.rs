//! Mutated input makes no parser panic, hang or show a password, and what one accepts is well formed.

use bytes::BytesMut;
use wakeline_core::{TableName, value::write_json};
use wakeline_fuzz::{self as fuzz, hex};

use crate::{
    capture::pgoutput::{self, Datum, Envelope, Message},
    connection::{Failure, Settings, split_frame},
    names::Pattern,
    sql::qualified,
    values::Codec,
};

const MESSAGES: [&[u8]; 8] = [
    b"B\0\0\0\0\x01\xba\xf0\x48\0\x03\x07\x11\x22\x33\x44\x55\0\0\x02\xf0",
    b"C\0\0\0\0\0\x01\xba\xf0\x48\0\0\0\0\x01\xba\xf0\x78\0\x03\x07\x11\x22\x33\x44\x55",
    b"R\0\0\x40\x01public\0orders\0f\0\x02\x01id\0\0\0\0\x17\xff\xff\xff\xff\0note\0\0\0\0\x19\xff\xff\xff\xff",
    b"I\0\0\x40\x01N\0\x02b\0\0\0\x04\0\0\0\x07n",
    b"U\0\0\x40\x01O\0\x02t\0\0\0\x017t\0\0\0\x03newN\0\x02t\0\0\0\x018u",
    b"D\0\0\x40\x01K\0\x02t\0\0\0\x017n",
    b"T\0\0\0\x02\0\0\0\x40\x01\0\0\x40\x02",
    b"M\x01\0\0\0\0\x01\xba\xf0\x48wakeline.context\0\0\0\0\x03job",
];

fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

#[test]
fn replication_frames_are_the_same_however_they_arrive() {
    let keepalive = frame(b'd', &[&b"k"[..], &[1; 17]].concat());
    let error = frame(b'E', b"SERROR\0C57P01\0Mterminating connection\0Hwait\0\0");
    let streams = MESSAGES.map(|message| {
        [frame(b'd', &[&b"w"[..], &[1; 24], message].concat()), keepalive.clone(), error.clone()].concat()
    });
    fuzz::bytes("replication frames", &streams, |stream| {
        let split = |step: usize| {
            let (mut input, mut frames) = (BytesMut::new(), Vec::new());
            for piece in stream.chunks(step) {
                input.extend_from_slice(piece);
                while let Some(frame) = split_frame(&mut input).ok()? {
                    frames.push((frame.tag, frame.body));
                }
            }
            input.is_empty().then_some(frames)
        };
        let frames = split(usize::MAX);
        assert_eq!(frames, split(7));
        frames.is_some_and(|frames| {
            frames.iter().all(|(tag, body)| match (tag, Envelope::open(body)) {
                (b'E', _) => !Failure::from_server(body).code.is_empty(),
                (_, Ok(Envelope::Data { message, .. })) => pgoutput::parse(message).is_ok(),
                (_, envelope) => envelope.is_ok(),
            })
        })
    });
}

#[test]
fn pgoutput_rows_have_the_images_of_their_kind() {
    fuzz::bytes("pgoutput", &MESSAGES, |data| {
        let parsed = pgoutput::parse(data);
        if let Ok(Message::Row { change, .. }) = &parsed {
            // A row with no image would be passed over without a word.
            assert_eq!(change.new.is_some(), data[0] != b'D');
            assert!(change.old.is_some() || data[0] != b'D');
            let values = change.old.iter().chain(&change.new).flatten();
            assert!(values.into_iter().all(|datum| !matches!(datum, Datum::Value(value) if value.len() > data.len())));
        }
        parsed.is_ok()
    });
}

#[test]
fn binary_values_become_valid_json() {
    let values = [
        ("boolean", "01"),
        ("smallint", "8000"),
        ("integer", "7fffffff"),
        ("bigint", "8000000000000000"),
        ("oid", "ffffffff"),
        ("real", "3dcccccd"),
        ("double precision", "7ff0000000000000"),
        ("numeric", "0003 0001 4000 0002 0001 0929 1a2c"),
        ("date", "00002687"),
        ("time without time zone", "000000141dd76000"),
        ("time with time zone", "00000000d693a400 ffffb2a8"),
        ("timestamp without time zone", "0003071122334455"),
        ("timestamp with time zone", "ff1fe2ffc59c6000"),
        ("uuid", "00112233445566778899aabbccddeeff"),
        ("bytea", "00ff10"),
        ("jsonb", "01 7b2261223a20317d"),
        ("text", "61 22 5c 0a c3a9 f09f9880"),
    ];
    // An input's first byte picks the type. Each comes alone, and in an array of 1 by 2 beside a NULL.
    let (mut codecs, mut examples) = (Vec::new(), Vec::new());
    for (name, value) in values {
        let bounds = "00000002 00000001 00000000 00000001 00000001 00000002 00000001";
        let array = format!("{bounds} {:08x} {value} ffffffff", hex(value).len());
        for (name, value) in [(name.to_owned(), value), (format!("{name}[]"), &array)] {
            examples.push([vec![codecs.len() as u8], hex(value)].concat());
            codecs.push(Codec::of(&name));
        }
    }
    fuzz::bytes("PostgreSQL values", &examples, |input| {
        let Some((&index, value)) = input.split_first() else { return false };
        let (codec, mut text, mut json) = (codecs[usize::from(index) % codecs.len()], Vec::new(), Vec::new());
        let written = codec.write(&mut text, value).inspect(|()| {
            write_json(&mut json, &codec.kind(), &text);
            serde_json::from_slice::<serde_json::Value>(&json).unwrap();
        });
        written.is_ok()
    });
}

#[test]
fn a_small_array_cannot_ask_for_endless_text() {
    let array = hex(&format!("00000006 00000000 00000017 {} 00000000 00000001", "000000ff 00000001".repeat(5)));
    assert!(Codec::of("integer[]").write(&mut Vec::new(), &[array, vec![0; 255]].concat()).is_err());
}

#[test]
fn connection_strings_never_show_their_password() {
    let examples = [
        "postgres://app:hunter2@db1:1,[::1]:2/shop?sslmode=require&connect_timeout=5",
        "postgresql://app:p%40ss@/shop?host=db1,::1&port=1,2&password=hunter2&ssl=true",
        r"host = db1,::1 hostaddr=127.0.0.1 port=1,2 user=app password='hunter2\'' dbname=shop sslmode=verify-ca",
    ];
    fuzz::text("PostgreSQL connection strings", &examples, |text| {
        let parsed = Settings::parse(text, |_| None);
        match &parsed {
            Ok(settings) => assert!(!settings.hosts.is_empty() && !settings.user.is_empty()),
            Err(error) => assert!(!error.to_string().contains("hunter2"), "{error}"),
        }
        parsed.is_ok()
    });
}

#[test]
fn any_table_can_be_named() {
    fuzz::text("PostgreSQL table patterns", &["Orders", r#" Sales . "A.""b" "#, "sales.*", r#""é"."*""#], |text| {
        let name = TableName::new(text, text);
        let pattern = Pattern::parse(&qualified(&name)).unwrap();
        assert!(pattern.matches(&name) && !pattern.is_wildcard());
        Pattern::parse(text).is_ok()
    });
}
