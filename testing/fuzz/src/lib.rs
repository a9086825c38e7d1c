//! Seeded mutation of valid inputs, for the tests of parsers.
//!
//! `WAKELINE_FUZZ_SCALE` multiplies the number of inputs, and `WAKELINE_FUZZ_SEED` picks other ones.

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
};

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

const INPUTS: u64 = 20_000;

/// Lengths and counts at their limits, and characters that delimit something or are longer than a byte.
const EDGES: &[&[u8]] = &[
    &[0; 4],
    &[0xFF; 8],
    &[0x7F, 0xFF, 0xFF, 0xFF],
    &[0x80, 0, 0, 0],
    &[0, 0, 0, 1],
    b"\"'\\[]",
    b"@:/?&=;,.*% ",
    b"-+0x9",
    "İß€😀\u{a0}".as_bytes(),
];

/// Gives `parse` mutations of `examples`. It asserts what must hold, and returns whether it accepted the input.
pub fn bytes(name: &str, examples: &[impl AsRef<[u8]>], mut parse: impl FnMut(&[u8]) -> bool) {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect("a whole number"));
    let inputs = INPUTS * setting("WAKELINE_FUZZ_SCALE", 1);
    let mut random = SmallRng::seed_from_u64(setting("WAKELINE_FUZZ_SEED", 0));
    let examples: Vec<_> = examples.iter().map(AsRef::as_ref).collect();
    let mut accepts = |input: &[u8]| {
        catch_unwind(AssertUnwindSafe(|| parse(input)))
            .unwrap_or_else(|_| panic!("{name} failed on \"{}\"", input.escape_ascii()))
    };
    for example in &examples {
        assert!(accepts(example), "{name} refused its example \"{}\"", example.escape_ascii());
    }
    let accepted = (0..inputs).filter(|_| accepts(&mutation(&examples, &mut random))).count() as u64;
    println!("fuzzed {name}: {inputs} inputs, {accepted} accepted");
    assert!(0 < accepted && accepted < inputs, "the mutations of {name} reach only one outcome");
}

/// The same for a parser of text.
pub fn text(name: &str, examples: &[&str], mut parse: impl FnMut(&str) -> bool) {
    bytes(name, examples, |input| parse(&String::from_utf8_lossy(input)));
}

/// Reads pairs of hex digits, and passes over spaces.
pub fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

fn mutation(examples: &[&[u8]], random: &mut SmallRng) -> Vec<u8> {
    let mut input = examples.choose(random).expect("there is an example").to_vec();
    for _ in 0..random.random_range(1..=4) {
        let at = random.random_range(0..=input.len());
        let donor = if random.random() { EDGES } else { examples }.choose(random).expect("neither is empty");
        let piece = &donor[random.random_range(0..=donor.len())..];
        let piece = &piece[..piece.len().min(random.random_range(1..=8))];
        let end = input.len().min(at + piece.len());
        match random.random_range(0..10) {
            0 => input.truncate(at),
            1 => drop(input.drain(at..end)),
            2 | 3 => drop(input.splice(at..at, piece.iter().copied())),
            4..7 => input[at..end].copy_from_slice(&piece[..end - at]),
            _ => input.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
        }
    }
    input
}
