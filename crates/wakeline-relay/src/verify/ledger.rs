//! Checksums by key, in temporary files, compared in chunks so that memory does not grow with the table.

use std::{
    collections::HashMap,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

use tempfile::SpooledTempFile;

/// The most entries that are compared in memory at once.
const CHUNK: u64 = if cfg!(test) { 64 } else { 1 << 19 };
/// A ledger of up to this many bytes needs no file.
const SMALL: usize = 64 << 10;
/// More entries than a chunk are split by this many bits of their keys.
const SPLIT_BITS: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Source,
    Sink,
}

#[derive(Clone, Copy)]
pub(super) enum Entry {
    /// The checksum of the key's row, or 0 if it has none.
    Set(Side, u64),
    /// Where the whole row stands in for a key: how many more there are of it.
    Count(Side, i64),
    /// Any difference so far does not count.
    Excuse,
}

/// Entries in order, each under the hash of its key.
pub(super) struct Ledger {
    file: BufWriter<SpooledTempFile>,
    len: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(SMALL)), len: 0 }
    }
}

impl Ledger {
    pub fn push(&mut self, key: u64, entry: Entry) -> io::Result<()> {
        let (kind, value) = match entry {
            Entry::Set(side, sum) => (side as u8, sum),
            Entry::Count(side, step) => (2 + side as u8, step as u64),
            Entry::Excuse => (4, 0),
        };
        self.len += 1;
        self.file.write_all(&[kind])?;
        self.file.write_all(&(u128::from(key) << 64 | u128::from(value)).to_le_bytes())
    }

    fn replay(self, mut take: impl FnMut(u64, Entry) -> io::Result<()>) -> io::Result<()> {
        let mut file = self.file.into_inner()?;
        file.rewind()?;
        let (mut file, mut bytes) = (BufReader::new(file), [0; 17]);
        for _ in 0..self.len {
            file.read_exact(&mut bytes)?;
            let [kind, rest @ ..] = bytes;
            let (both, side) = (u128::from_le_bytes(rest), if kind % 2 == 0 { Side::Source } else { Side::Sink });
            let entry = match kind / 2 {
                0 => Entry::Set(side, both as u64),
                1 => Entry::Count(side, both as i64),
                _ => Entry::Excuse,
            };
            take((both >> 64) as u64, entry)?;
        }
        Ok(())
    }
}

/// Takes a key that differs, with what the source and the sink have for it.
type Differs<'a> = dyn FnMut(u64, [u64; 2]) -> io::Result<()> + 'a;

/// Replays the ledgers one after another. Returns how many differences were excused.
pub(super) fn compare(ledgers: Vec<Ledger>, differs: &mut Differs<'_>) -> io::Result<u64> {
    compare_from(0, ledgers, differs)
}

/// The keys have their first `bits` in common.
fn compare_from(bits: u32, ledgers: Vec<Ledger>, differs: &mut Differs<'_>) -> io::Result<u64> {
    if bits < u64::BITS && ledgers.iter().map(|ledger| ledger.len).sum::<u64>() > CHUNK {
        let mut parts: [Ledger; 1 << SPLIT_BITS] = Default::default();
        for ledger in ledgers {
            ledger.replay(|key, entry| parts[(key << bits >> (u64::BITS - SPLIT_BITS)) as usize].push(key, entry))?;
        }
        return parts.into_iter().map(|part| compare_from(bits + SPLIT_BITS, vec![part], differs)).sum();
    }
    let (mut rows, mut excused) = (HashMap::<u64, [u64; 2]>::new(), 0);
    for ledger in ledgers {
        ledger.replay(|key, entry| {
            let sums = rows.entry(key).or_default();
            match entry {
                Entry::Set(side, sum) => sums[side as usize] = sum,
                Entry::Count(side, step) => sums[side as usize] = sums[side as usize].saturating_add_signed(step),
                Entry::Excuse => {
                    excused += u64::from(sums[0] != sums[1]);
                    *sums = [0, 0];
                }
            }
            Ok(())
        })?;
    }
    rows.into_iter().filter(|(_, [source, sink])| source != sink).try_for_each(|(key, sums)| differs(key, sums))?;
    Ok(excused)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_chunks_compare_as_one() -> io::Result<()> {
        let key = |id: u64| id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let [mut source, mut sink] = <[Ledger; 2]>::default();
        for id in 1..=10_000 {
            source.push(key(id), Entry::Set(Side::Source, id))?;
            sink.push(key(id), Entry::Set(Side::Sink, 1))?;
            sink.push(key(id), Entry::Set(Side::Sink, if id % 4000 == 0 { 0 } else { id }))?;
        }
        // One key with more entries than a chunk, which no split can part.
        for step in [1, 1, -1].repeat(100) {
            sink.push(key(20_000), Entry::Count(Side::Sink, step))?;
        }
        sink.push(key(4000), Entry::Excuse)?;
        sink.push(key(4001), Entry::Excuse)?;

        let mut found = HashMap::new();
        let excused = compare(vec![source, sink], &mut |key, sums| {
            assert!(found.insert(key, sums).is_none());
            Ok(())
        })?;
        assert_eq!((excused, found), (1, HashMap::from([(key(8000), [8000, 0]), (key(20_000), [0, 100])])));
        Ok(())
    }
}
