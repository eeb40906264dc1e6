//! Keeps any number of items in their order, in bounded memory.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::spool::Spool;
use crate::Error;

/// This many items go to the spool at a time.
const CHUNK_ITEMS: usize = 4096;

pub struct Backlog<T> {
    spool: Spool,
    chunk_offsets: Vec<u64>,
    newest: Vec<T>,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Backlog {
            spool: Spool::default(),
            chunk_offsets: Vec::new(),
            newest: Vec::new(),
        }
    }
}

impl<T: Serialize + DeserializeOwned> Backlog<T> {
    pub fn push(&mut self, item: T) -> Result<(), Error> {
        self.newest.push(item);
        if self.newest.len() == CHUNK_ITEMS {
            self.chunk_offsets.push(self.spool.append(&self.newest)?);
            self.newest.clear();
        }
        Ok(())
    }

    /// Visits every item, the oldest first.
    pub fn for_each(
        &mut self,
        mut visit: impl FnMut(&T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for &offset in &self.chunk_offsets {
            let chunk: Vec<T> = self.spool.read(offset)?;
            chunk.iter().try_for_each(&mut visit)?;
        }
        self.newest.iter().try_for_each(visit)
    }
}
