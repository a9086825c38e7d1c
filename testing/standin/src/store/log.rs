//! The transaction log: sequence numbers, and the space that it takes.

use crate::types::Value;

pub const PAGE: u64 = 8192;
pub const MEGABYTE: u64 = 1 << 20;

/// Ten bytes: file sequence, block and slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Eq, Ord)]
pub struct Lsn(pub [u8; 10]);

impl Lsn {
    const SLOTS: u64 = 200;
    const BLOCKS: u64 = 4096;
    const BLOCK_BYTES: u64 = 4096;
    /// The size of each virtual log file.
    pub const FILE_BYTES: u64 = Self::BLOCKS * Self::BLOCK_BYTES;

    pub fn of(value: &Value) -> Option<Self> {
        value.bytes()?.try_into().ok().map(Self)
    }

    pub fn parts(self) -> [u64; 3] {
        [0..4, 4..8, 8..10].map(|part| self.0[part].iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    fn from_parts(file: u64, block: u64, slot: u64) -> Self {
        Self::from_number(u128::from(file) << 48 | u128::from(block) << 16 | u128::from(slot))
    }

    fn from_number(number: u128) -> Self {
        Self(std::array::from_fn(|at| number.to_be_bytes()[at + 6]))
    }

    /// The neighbouring value, which need not be a record.
    pub fn offset(self, step: i128) -> Self {
        Self::from_number(
            self.0.iter().fold(0u128, |number, byte| number << 8 | u128::from(*byte)).wrapping_add_signed(step),
        )
    }

    /// The record that many records later.
    pub fn after(self, records: u64) -> Self {
        let [file, block, slot] = self.parts();
        let count = (file * Self::BLOCKS + block / 8) * Self::SLOTS + slot - 1 + records;
        let blocks = count / Self::SLOTS;
        Self::from_parts(blocks / Self::BLOCKS, blocks % Self::BLOCKS * 8, count % Self::SLOTS + 1)
    }

    pub fn text(self) -> String {
        let [file, block, slot] = self.parts();
        format!("{file:08X}:{block:08X}:{slot:04X}")
    }
}

impl From<Lsn> for Value {
    fn from(lsn: Lsn) -> Self {
        lsn.0.as_slice().into()
    }
}

/// Sizes are in bytes.
#[derive(Clone)]
pub struct File {
    pub id: i32,
    pub name: String,
    pub path: String,
    pub size: u64,
    pub max_size: Option<u64>,
    pub growth: u64,
    /// The log offset when the file was last written to.
    pub used_until: u64,
}

/// Offsets count every byte ever logged.
#[derive(Clone)]
pub struct Log {
    pub end: Lsn,
    pub written: u64,
    /// The log before this offset is free for reuse.
    pub truncated: u64,
    /// The offset and time of the last log backup. Without a full backup, the log truncates itself.
    pub backup: Option<(u64, i64)>,
    /// A write found no room, and none has been made since.
    pub full: bool,
    pub data_file: File,
    pub files: Vec<File>,
}

impl Log {
    pub fn new(database: &str) -> Self {
        let file = |id, name: String, extension: &str| {
            let path = format!("/var/opt/mssql/data/{name}.{extension}");
            File { id, name, path, size: 8 * MEGABYTE, max_size: None, growth: 64 * MEGABYTE, used_until: 0 }
        };
        Self {
            end: Lsn::from_parts(0x27, 0x110, 1),
            written: 0,
            truncated: 0,
            backup: None,
            full: false,
            data_file: file(1, database.to_owned(), "mdf"),
            files: vec![file(2, format!("{database}_log"), "ldf")],
        }
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    pub fn used(&self) -> u64 {
        if self.full { self.size() } else { self.size().min(self.written - self.truncated) }
    }

    pub fn append(&mut self, records: u64, bytes: u64) {
        self.end = self.end.after(records.max(bytes * Lsn::SLOTS / Lsn::BLOCK_BYTES));
        self.written += bytes;
        let mut left = self.written - self.truncated;
        for file in &mut self.files {
            if left > 0 {
                file.used_until = self.written;
            }
            left = left.saturating_sub(file.size);
        }
    }

    pub fn truncate(&mut self, offset: u64) {
        if offset > self.truncated {
            (self.truncated, self.full) = (offset, false);
        }
    }

    /// Grows files until `bytes` more fit. `room` gives the free bytes on a path's volume.
    pub fn reserve(&mut self, bytes: u64, room: impl Fn(&str) -> u64) -> bool {
        let wanted = self.written - self.truncated + bytes;
        for at in 0..self.files.len() {
            let missing = wanted.saturating_sub(self.size());
            let file = &mut self.files[at];
            if missing > 0 && file.growth > 0 {
                let limit = file.max_size.unwrap_or(u64::MAX).min(file.size + room(&file.path));
                file.size = (file.size + missing.next_multiple_of(file.growth)).min(limit).max(file.size);
            }
        }
        self.full |= wanted > self.size();
        !self.full
    }
}
