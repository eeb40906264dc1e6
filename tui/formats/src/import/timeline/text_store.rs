//! Names, labels and launch shapes of events that wait to be sorted. Every range may have a text of
//! its own, so they are spooled, and only the recent ones are remembered for reuse.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};
use wire::Label;
use wire::limits::clip;
use wire::record::Shape;

use super::spool::Spool;
use crate::Error;

/// The memory that a cache of recent texts may take.
pub const CACHE_BYTES: usize = 16 << 20;

/// The memory that an entry of such a cache is taken to need, beside its text.
pub const CACHE_ENTRY_BYTES: usize = 128;

/// Stores texts and shapes, and hands out offsets that stand for them until they are read back.
#[derive(Default)]
pub struct TextStore {
    spool: Spool,
    /// The recent labels, by the hash of their key.
    recent_labels: FxHashMap<u64, RecentLabel>,
    /// The keys of the recent labels, one after another. An allocation for each would take a fifth
    /// of the time.
    recent_keys: Vec<u8>,
    /// The offsets of the recent kernels.
    recent_kernels: FxHashMap<StoredKernel, u64>,
    /// The memory that the recent labels and kernels take.
    recent_bytes: usize,
    /// The key of the label that is being looked up: the domain's length, the domain and the text.
    key: Vec<u8>,
}

struct RecentLabel {
    /// Where its key lies in `recent_keys`.
    key: Range<usize>,
    offset: u64,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct StoredKernel {
    name_offset: u64,
    shape: Shape,
}

impl TextStore {
    /// Stores the text of a range or mark, and returns its offset.
    pub fn add_label(&mut self, domain: &str, text: &str) -> Result<u64, Error> {
        let domain = clip(domain);
        let text = clip(text);
        self.key.clear();
        self.key
            .extend_from_slice(&(domain.len() as u32).to_le_bytes());
        self.key.extend_from_slice(domain.as_bytes());
        self.key.extend_from_slice(text.as_bytes());
        let hash = FxBuildHasher.hash_one(&self.key);
        if let Some(recent) = self.recent_labels.get(&hash)
            && self.recent_keys[recent.key.clone()] == self.key
        {
            return Ok(recent.offset);
        }
        self.make_room(self.key.len());
        // These are the bytes of a `Label`, without the allocations.
        let offset = self.spool.append(&(domain, text))?;
        let key_start = self.recent_keys.len();
        self.recent_keys.extend_from_slice(&self.key);
        self.recent_labels.insert(
            hash,
            RecentLabel {
                key: key_start..self.recent_keys.len(),
                offset,
            },
        );
        Ok(offset)
    }

    /// Stores a name, such as a call's, and returns its offset.
    pub fn add_name(&mut self, name: &str) -> Result<u64, Error> {
        self.add_label("", name)
    }

    /// Stores a kernel's name with the shape of its launch, and returns their offset.
    pub fn add_kernel(&mut self, name: &str, shape: Shape) -> Result<u64, Error> {
        let kernel = StoredKernel {
            name_offset: self.add_name(name)?,
            shape,
        };
        if let Some(&offset) = self.recent_kernels.get(&kernel) {
            return Ok(offset);
        }
        self.make_room(size_of::<Shape>());
        let offset = self.spool.append(&kernel)?;
        self.recent_kernels.insert(kernel, offset);
        Ok(offset)
    }

    pub fn read_label(&mut self, offset: u64) -> Result<Label, Error> {
        self.spool.read(offset)
    }

    pub fn read_name(&mut self, offset: u64) -> Result<String, Error> {
        Ok(self.read_label(offset)?.text)
    }

    /// Reads a kernel's name and the shape of its launch.
    pub fn read_kernel(&mut self, offset: u64) -> Result<(String, Shape), Error> {
        let kernel: StoredKernel = self.spool.read(offset)?;
        Ok((self.read_name(kernel.name_offset)?, kernel.shape))
    }

    /// Counts a new entry with this many bytes, and forgets all recent ones if they have grown too
    /// large.
    fn make_room(&mut self, bytes: usize) {
        self.recent_bytes += bytes + CACHE_ENTRY_BYTES;
        if self.recent_bytes > CACHE_BYTES {
            self.recent_labels.clear();
            self.recent_keys.clear();
            self.recent_kernels.clear();
            self.recent_bytes = 0;
        }
    }
}
