//! Whatever the driver reads off the wire becomes valid JSON or is refused, and never panics.

use mssql_tds::datatypes::{
    column_values::{SqlDateTime, SqlDateTime2, SqlDateTimeOffset, SqlMoney, SqlSmallDateTime, SqlTime, SqlXml},
    row_writer::RowWriter,
    sql_string::EncodingType,
};
use wakeline_core::{ColumnType, value::write_json};

use super::{Cell, Cells, cell::Writer};

const KINDS: u8 = 12;

struct IsWritten(bool);

impl Cells for IsWritten {
    fn put(&mut self, _: usize, cell: Cell<'_>) {
        let kind = match cell {
            Cell::Text(..) => ColumnType::Text,
            Cell::Float64(_) => ColumnType::Float64,
            _ => ColumnType::Decimal,
        };
        let (mut text, mut json) = (Vec::new(), Vec::new());
        self.0 = cell.write(&mut text).is_ok();
        if self.0 {
            write_json(&mut json, &kind, &text);
            serde_json::from_slice::<serde_json::Value>(&json).unwrap();
        }
    }
}

#[test]
fn values_become_valid_json() {
    // An input's first byte picks the type, and the rest fills its fields, each to its width on the wire.
    let examples: Vec<_> = (0..KINDS).map(|kind| [&[kind][..], b"<\0a\0\"\0\n\0\\\0/\0>\0z\0"].concat()).collect();
    wakeline_fuzz::bytes("SQL Server values", &examples, |input| {
        let Some((kind, bytes)) = input.split_first() else { return false };
        let field = |at, width| bytes.iter().skip(at).take(width).rfold(0, |sum, &byte| sum << 8 | u128::from(byte));
        // Five bytes can count whole seconds, if a server gives them the wrong scale.
        let time = SqlTime { time_nanoseconds: field(0, 5) as u64 * 10u64.pow(field(11, 1) as u32 % 8), scale: 7 };
        let datetime2 = SqlDateTime2 { days: field(5, 3) as u32, time: time.clone() };
        let mut written = IsWritten(false);
        let mut row = Writer(&mut written);
        match kind % KINDS {
            0 => row.write_time(0, time),
            1 => row.write_datetime2(0, datetime2),
            2 => row.write_datetimeoffset(0, SqlDateTimeOffset { datetime2, offset: field(8, 2) as i16 }),
            3 => row.write_datetime(0, SqlDateTime { days: field(0, 4) as i32, time: field(4, 4) as u32 }),
            4 => row.write_smalldatetime(0, SqlSmallDateTime { days: field(0, 2) as u16, time: field(2, 2) as u16 }),
            5 => row.write_money(0, SqlMoney { msb_part: field(0, 4) as i32, lsb_part: field(4, 4) as i32 }),
            6 => row.write_f64(0, f64::from_bits(field(0, 8) as u64)),
            7 => row.write_bytes(0, bytes.into()),
            8 => row.write_string(0, bytes.into(), EncodingType::Utf16),
            9 => row.write_string(0, bytes.into(), EncodingType::Utf8),
            10 => row.write_xml(0, SqlXml { bytes: bytes.into() }),
            _ => row
                .0
                .put(0, Cell::Decimal { negative: kind & 64 > 0, magnitude: field(1, 16), scale: field(0, 1) as u8 }),
        }
        written.0
    });
}
