//! Keeps the code of the modules that the program loads, since CUPTI shows it only at that moment.

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use crate::cubin::Cubin;

/// The most bytes of modules that are kept.
const MAX_BYTES: usize = 64 << 20;

/// A module without source lines is kept only up to this size. Those of libraries are far larger,
/// and their users cannot change them.
const MAX_BYTES_WITHOUT_LINES: usize = 1 << 20;

/// Such modules are kept only while less than this is taken, which leaves room for those with lines.
const ROOM_WITHOUT_LINES: usize = 8 << 20;

/// A module, which is read when it is first needed, on a thread of ours.
pub type Module = LazyLock<Cubin, Box<dyn FnOnce() -> Cubin + Send>>;

/// The modules by their checksums. They outlast a recording, since the next one cannot get them.
#[derive(Default)]
pub struct Modules {
    by_checksum: FxHashMap<u64, Arc<Module>>,
    bytes: usize,
}

impl Modules {
    /// Whether a module of this size is to be kept.
    pub fn wants(&self, bytes: usize, has_lines: bool) -> bool {
        if has_lines {
            self.bytes + bytes <= MAX_BYTES
        } else {
            bytes <= MAX_BYTES_WITHOUT_LINES && self.bytes + bytes <= ROOM_WITHOUT_LINES
        }
    }

    pub fn add(&mut self, checksum: u64, image: &[u8]) {
        self.by_checksum.entry(checksum).or_insert_with(|| {
            self.bytes += image.len();
            let image = image.to_vec();
            Arc::new(Module::new(Box::new(move || Cubin::read(&image))))
        });
    }

    pub fn get(&self, checksum: u64) -> Option<Arc<Module>> {
        self.by_checksum.get(&checksum).cloned()
    }
}
