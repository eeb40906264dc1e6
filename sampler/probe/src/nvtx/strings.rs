//! Domain names and registered strings. NVTX has no way to release one, so equal ones are shared,
//! and their memory is bounded.

use std::collections::HashMap;
use std::sync::Mutex;

use super::insert_only::InsertOnlyTable;
use crate::process::PerProcess;
use crate::system::lock;

/// The most memory that a process's strings take.
const MAX_BYTES: usize = 4 << 20;
/// What a string takes beyond its text.
const OVERHEAD_BYTES: usize = 96;

/// What a handle points to. It is never freed, so handles stay valid in forked children too.
pub struct Registered(pub &'static str);

/// The handle for each new string once the limit is reached.
static TOO_MANY: Registered = Registered("(too many registered strings)");

/// Every handle by its address, with those from before a fork. There are more slots than strings
/// fit into [`MAX_BYTES`].
static HANDLES: InsertOnlyTable<Registered, { 1 << 16 }> = InsertOnlyTable::new();

impl Registered {
    /// The string with this handle, if there is one. It is for handles that were found in a
    /// payload, where a wrong schema may make any bytes look like one.
    pub fn at(address: usize) -> Option<&'static Registered> {
        if TOO_MANY.address() == address {
            return Some(&TOO_MANY);
        }
        HANDLES.find(address, |registered| registered.address() == address)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// Gives the handle for a string.
pub fn register(text: &str) -> &'static Registered {
    static STRINGS: PerProcess<Mutex<Strings>> = PerProcess::new();
    lock(STRINGS.get_or_start(Mutex::default, |_| {})).register(text)
}

/// The strings that this process has registered.
#[derive(Default)]
struct Strings {
    by_text: HashMap<&'static str, &'static Registered>,
    bytes: usize,
}

impl Strings {
    fn register(&mut self, text: &str) -> &'static Registered {
        let text = wire::limits::clip(text);
        if let Some(registered) = self.by_text.get(text) {
            return registered;
        }
        if self.bytes >= MAX_BYTES {
            return &TOO_MANY;
        }
        self.bytes += text.len() + OVERHEAD_BYTES;
        let registered = Box::leak(Box::new(Registered(text.to_owned().leak())));
        self.by_text.insert(registered.0, registered);
        HANDLES.insert(registered.address(), registered);
        registered
    }
}
