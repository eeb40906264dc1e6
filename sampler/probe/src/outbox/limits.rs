//! How full the outbox may be before each class of event is dropped.

use wire::Kind;
use wire::kinds::DropClass;

/// The backlog at which even GPU work is dropped, and with it the records that are not events.
pub const MAX_BACKLOG_BYTES: usize = 28 << 20;

/// The backlog at which events of this kind are dropped. The lowest is about a second of the
/// fastest graphs, or ten of ordinary inference.
#[inline]
pub fn backlog_limit(kind: Kind) -> usize {
    match kind.info().drop_class {
        DropClass::Calls => 24 << 20,
        DropClass::Ranges | DropClass::Samples => 26 << 20,
        DropClass::Work => MAX_BACKLOG_BYTES,
    }
}

/// How many bytes were waiting in the outbox at one moment.
#[derive(Clone, Copy, Default)]
pub struct Backlog(pub(super) usize);

impl Backlog {
    /// Whether the outbox still takes events of this kind.
    #[inline]
    pub fn admits(self, kind: Kind) -> bool {
        self.0 < backlog_limit(kind)
    }
}
