//! An ordered list that is cheap to clone and to change: a two-level tree that is copied on write.

use std::sync::Arc;

const CHUNK: usize = 512;

/// A chunk, and a place within it.
pub type Position = (usize, usize);

/// No chunk is empty. Callers keep the order.
#[derive(Clone)]
pub struct Sorted<T> {
    chunks: Arc<Vec<Arc<Vec<T>>>>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self { chunks: Arc::default() }
    }
}

impl<T: Clone> Sorted<T> {
    pub fn len(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.len()).sum()
    }

    pub fn end(&self) -> Position {
        (self.chunks.len(), 0)
    }

    pub fn get(&self, at: Position) -> Option<&T> {
        self.chunks.get(at.0)?.get(at.1)
    }

    pub fn last(&self) -> Option<&T> {
        self.chunks.last()?.last()
    }

    /// The first item that is not `before` what is sought.
    pub fn seek(&self, before: impl Fn(&T) -> bool) -> Position {
        if self.last().is_none_or(&before) {
            return self.end();
        }
        let chunk = self.chunks.partition_point(|chunk| before(&chunk[chunk.len() - 1]));
        (chunk, self.chunks[chunk].partition_point(before))
    }

    pub fn range(&self, from: Position, to: Position) -> impl DoubleEndedIterator<Item = &T> {
        let to = to.max(from);
        (from.0..self.chunks.len().min(to.0 + 1)).flat_map(move |at| {
            let chunk = &self.chunks[at];
            &chunk[if at == from.0 { from.1 } else { 0 }..if at == to.0 { to.1 } else { chunk.len() }]
        })
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.range((0, 0), self.end())
    }

    pub fn push(&mut self, item: T) {
        let chunks = Arc::make_mut(&mut self.chunks);
        match chunks.last_mut() {
            Some(last) if last.len() < CHUNK => Arc::make_mut(last).push(item),
            _ => chunks.push(Arc::new(vec![item])),
        }
    }

    pub fn insert(&mut self, at: Position, item: T) {
        if at == self.end() {
            return self.push(item);
        }
        let chunks = Arc::make_mut(&mut self.chunks);
        let chunk = Arc::make_mut(&mut chunks[at.0]);
        chunk.insert(at.1, item);
        if chunk.len() > CHUNK {
            let upper = chunk.split_off(CHUNK / 2);
            chunks.insert(at.0 + 1, Arc::new(upper));
        }
    }

    pub fn remove(&mut self, at: Position) {
        let chunks = Arc::make_mut(&mut self.chunks);
        Arc::make_mut(&mut chunks[at.0]).remove(at.1);
        if chunks[at.0].is_empty() {
            chunks.remove(at.0);
        }
    }

    /// Removes the leading items that are `before` what is kept.
    pub fn trim(&mut self, before: impl Fn(&T) -> bool) {
        let at = self.seek(before);
        let chunks = Arc::make_mut(&mut self.chunks);
        chunks.drain(..at.0);
        if at.1 > 0 {
            Arc::make_mut(&mut chunks[0]).drain(..at.1);
        }
    }
}
