//! `hierarchyid` in its stored form, whose byte order is depth-first order.

use crate::error::Result;

/// The lowest label of each range, and its bits: `x` holds the label, and one more bit follows to end a level.
const RANGES: [(i64, &str); 10] = [
    (-4168, "00011011xxxxx0xxx0x1xxx"),
    (-72, "0010xx0x1xxx"),
    (-8, "00111xxx"),
    (0, "01xx"),
    (4, "100xx"),
    (8, "101xxx"),
    (16, "110xx0x1xxx"),
    (80, "1110xxx0xxx0x1xxx"),
    (1104, "11110xxxxx0xxx0x1xxx"),
    (5200, "111110xxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
];

pub fn parse(text: &str) -> Result<Vec<u8>> {
    let invalid = || error!(6522, "24001: SqlHierarchyId.Parse failed because the input string '{text}' is not valid.");
    let levels = text.strip_prefix('/').filter(|_| text.ends_with('/')).ok_or_else(invalid)?;
    let mut bits = Vec::new();
    for level in levels.split_terminator('/') {
        let mut labels = level.split('.').peekable();
        while let Some(label) = labels.next() {
            let last = labels.peek().is_none();
            let label = i64::from(label.parse::<i32>().map_err(|_| invalid())?) + i64::from(!last);
            let (lowest, pattern) = RANGES.iter().rfind(|range| range.0 <= label).ok_or_else(invalid)?;
            let mut left = pattern.matches('x').count();
            for symbol in pattern.chars() {
                left -= usize::from(symbol == 'x');
                bits.push(if symbol == 'x' { (label - lowest) >> left & 1 == 1 } else { symbol == '1' });
            }
            bits.push(last);
        }
    }
    Ok(bits.chunks(8).map(|bits| bits.iter().enumerate().map(|(at, bit)| u8::from(*bit) << (7 - at)).sum()).collect())
}

pub fn text(bytes: &[u8]) -> Result<String> {
    let bits: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
    let (mut rest, mut text) = (bits.as_str(), String::from("/"));
    while rest.contains('1') {
        let fits = |pattern: &str| {
            rest.len() > pattern.len()
                && pattern.chars().zip(rest.chars()).all(|(want, bit)| want == 'x' || want == bit)
        };
        let Some((lowest, pattern)) = RANGES.iter().find(|range| fits(range.1)) else {
            fail!(6522, "24000: SqlHierarchyId operation failed because the binary form is not valid.")
        };
        let label_bits = pattern.chars().zip(rest.chars()).filter(|pair| pair.0 == 'x');
        let label = lowest + label_bits.fold(0, |label, (_, bit)| label << 1 | i64::from(bit == '1'));
        text += &if rest[pattern.len()..].starts_with('1') { format!("{label}/") } else { format!("{}.", label - 1) };
        rest = &rest[pattern.len() + 1..];
    }
    Ok(text)
}
