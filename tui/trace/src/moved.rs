//! A trace whose times are all later by the same amount, so that several share one axis.
//!
//! Its views are ordinary ones. So whatever is asked of a view is answered on the shared axis, and
//! no track, report or screen has to know that the trace was moved.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::reader::BlockCache;
use crate::slice::SliceCache;
use crate::trace::Trace;
use crate::view::{Shared, View};

/// The most that a trace is moved, about 73 years. The format's times then still fit into 63 bits.
pub const MAX_MOVE_NS: u64 = 1 << 61;

/// The memory for unpacked events. Traces that share it hold no more together than one does alone.
pub struct Caches {
    blocks: BlockCache,
    slices: SliceCache,
}

impl Default for Caches {
    fn default() -> Self {
        Caches {
            blocks: BlockCache::new(),
            slices: SliceCache::new(),
        }
    }
}

/// A handle on a moved trace, which follows the original while that grows.
pub struct MovedTrace {
    original: Trace,
    by_ns: u64,
    caches: Arc<Caches>,
    copy: Mutex<Option<MovedCopy>>,
}

/// A moved store, and the one that it was made from.
struct MovedCopy {
    original: Arc<Shared>,
    moved: Arc<Shared>,
}

impl MovedTrace {
    /// Moves a trace by up to [`MAX_MOVE_NS`]. This reads nothing.
    pub fn new(original: Trace, by_ns: u64, caches: Arc<Caches>) -> Self {
        MovedTrace {
            original,
            by_ns: by_ns.min(MAX_MOVE_NS),
            caches,
            copy: Mutex::default(),
        }
    }

    /// The original trace, moved by another amount.
    pub fn moved_instead(&self, by_ns: u64) -> Self {
        MovedTrace::new(self.original.clone(), by_ns, self.caches.clone())
    }

    /// The trace as it is now. Later bytes do not change the view.
    pub fn view(&self) -> View {
        let original = self.original.shared();
        let mut copy = self.copy.lock();
        // A trace that forgets its oldest part gets another store.
        copy.take_if(|copy| !Arc::ptr_eq(&copy.original, &original));
        let copy = copy.get_or_insert_with(|| {
            let moved = Shared::with_caches(
                original.store.moved(self.by_ns),
                self.caches.blocks.for_another_store(),
                self.caches.slices.for_another_store(),
            );
            MovedCopy {
                original,
                moved: Arc::new(moved),
            }
        });
        copy.moved.store.catch_up_with(&copy.original.store);
        View::new(copy.moved.clone())
    }
}
