//! Domain names and registered strings. NVTX has no way to release one, so they are shared and bounded.

use std::collections::HashMap;

use super::lasting::Lasting;

const CAPACITY_BYTES: usize = 4 << 20;
/// What a string takes beyond its text.
const OVERHEAD_BYTES: usize = 96;

/// What a handle points to. It is never freed, so handles stay valid in forked children too.
pub struct Registered(pub &'static str);

static TOO_MANY: Registered = Registered("(too many registered strings)");

/// Every handle by its address, with those from before a fork. There are more slots than strings fit the capacity.
static HANDLES: Lasting<Registered, { 1 << 16 }> = Lasting::new();

impl Registered {
    /// For a handle that was found in a payload, where a wrong schema may make any bytes look like one.
    pub fn at(address: usize) -> Option<&'static Registered> {
        let is_there = |registered: &Registered| registered.address() == address;
        if is_there(&TOO_MANY) { Some(&TOO_MANY) } else { HANDLES.find(address, is_there) }
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

#[derive(Default)]
pub struct Strings {
    by_text: HashMap<&'static str, &'static Registered>,
    bytes: usize,
}

impl Strings {
    pub fn register(&mut self, text: &str) -> &'static Registered {
        let text = wire::limits::clip(text);
        if let Some(registered) = self.by_text.get(text) {
            return registered;
        }
        if self.bytes >= CAPACITY_BYTES {
            return &TOO_MANY;
        }
        self.bytes += text.len() + OVERHEAD_BYTES;
        let registered = Box::leak(Box::new(Registered(text.to_owned().leak())));
        self.by_text.insert(registered.0, registered);
        HANDLES.insert(registered.address(), registered);
        registered
    }
}
