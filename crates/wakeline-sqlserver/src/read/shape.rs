//! What a table's delivered values looked like, so that DDL which rewrites them is noticed after any pause.

use serde::{Deserialize, Serialize};

use crate::{catalog::Column, sql};

/// `column id:hash` for each column, where the hash covers its name and the class of its type. Id 0 is the key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shape(String);

pub struct Difference {
    /// Rows that consumers hold now have other values, names or keys.
    pub is_rewritten: bool,
    /// Column ids.
    pub added: Vec<i32>,
}

impl Shape {
    pub fn of(columns: &[Column], key: &[usize]) -> Self {
        let key = (0, sql::list(key.iter().map(|&place| columns[place].column_id.to_string()), " "));
        let columns = columns.iter().map(|column| (column.column_id, format!("{} {}", column.name, column.class())));
        Self(sql::list(columns.chain([key]).map(|(id, text)| format!("{id}:{:x}", hash(&text) >> 32)), " "))
    }

    fn parts(&self) -> impl Iterator<Item = (i32, &str)> {
        self.0
            .split(' ')
            .filter_map(|part| part.split_once(':'))
            .filter_map(|(id, hash)| Some((id.parse().ok()?, hash)))
    }

    pub fn since(&self, earlier: &Self) -> Difference {
        let mut difference = Difference { is_rewritten: false, added: Vec::new() };
        // A captured column has a negative id once it is dropped, on servers that forget its own.
        for (id, hash) in self.parts().filter(|(id, _)| *id >= 0) {
            match earlier.parts().find(|(earlier, _)| *earlier == id) {
                Some((_, earlier)) => difference.is_rewritten |= earlier != hash,
                None => difference.added.push(id),
            }
        }
        difference
    }
}

/// FNV-1a. Its results are stored, so it must never change.
pub fn hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
