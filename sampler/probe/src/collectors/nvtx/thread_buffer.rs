//! The ranges that one thread has open, and the events that it has finished.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use wildmatch::WildMatch;
use wire::limits::clip;
use wire::{Event, Kind, ThreadId};

use super::event_log::EventLog;
use super::shared::{LargeBlock, Shared, TOO_MANY_OPEN};
use crate::outbox::Message;
use crate::system::without_signals;

/// A thread reserves this many range ids at a time.
const IDS_PER_RESERVATION: u32 = 256;

/// A thread reserves at least this much of the memory for open ranges at a time.
const BYTES_PER_RESERVATION: usize = 2 << 10;

/// When a call was made, and in which domain.
#[derive(Clone, Copy)]
pub struct CallInfo {
    pub time: u64,
    pub domain: &'static str,
}

/// What the program is given to end a range with, on any thread. The lower half is the range's id,
/// and the upper half tells which buffer has the range. It is 0 for a range that was left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RangeHandle(pub u64);

impl RangeHandle {
    fn new(buffer_index: usize, id: u32) -> Self {
        RangeHandle((buffer_index as u64 + 1) << 32 | u64::from(id))
    }

    /// The index of the range's buffer, or `None` if the program has kept only the lower half.
    pub fn buffer_index(self) -> Option<usize> {
        ((self.0 >> 32) as usize).checked_sub(1)
    }

    fn id(self) -> u32 {
        self.0 as u32
    }
}

struct OpenRange {
    event: Event,
    domain: &'static str,
    text: Arc<str>,
    /// Whether a flush has sent it as an open range.
    is_announced: bool,
}

/// The memory that a range with this text takes, with the slack of the collection that holds it.
fn open_range_bytes(text: &str) -> usize {
    2 * size_of::<OpenRange>() + text.len()
}

/// The ranges that a thread has pushed in one domain.
#[derive(Default)]
struct RangeStack {
    ranges: Vec<OpenRange>,
    /// Pushes that found no room, whose pops must not close an outer range.
    skipped: usize,
}

impl RangeStack {
    fn depth(&self) -> usize {
        self.ranges.len() + self.skipped
    }
}

/// All that one thread has recorded through NVTX and not yet sent.
pub struct ThreadBuffer {
    shared: &'static Shared,
    /// The buffer's place in the registry.
    index: usize,
    /// The thread that has the buffer, or `None` while it is free.
    pub owner: Option<ThreadId>,
    /// Whether there has been a call since the last periodic flush.
    pub was_used: bool,
    pub log: EventLog,
    /// The names of the ranges of `--capture-range`.
    pub watched: Option<Arc<WildMatch>>,
    /// Whether the current call has opened one of those.
    pub has_begun_watched_range: bool,
    /// The pushed ranges, by domain.
    stacks: FxHashMap<&'static str, RangeStack>,
    /// The started ranges, by id.
    started: FxHashMap<u32, OpenRange>,
    next_id: u32,
    ids_left: u32,
    /// Memory for open ranges that this thread has reserved and is not using.
    spare_bytes: usize,
    /// Saves a thread that keeps giving cause for one warning from asking the shared list.
    last_warning: String,
}

/// The calls of NVTX.
impl ThreadBuffer {
    pub fn mark(&mut self, call: CallInfo, text: &str) {
        let event = Event {
            kind: Kind::Mark,
            start: call.time,
            end: call.time,
            lane: self.lane(),
            ..Event::default()
        };
        self.log.add(self.shared, &event, call.domain, clip(text));
    }

    /// Opens a nested range, and returns its depth, from 0.
    pub fn push(&mut self, call: CallInfo, text: &str) -> usize {
        let has_skipped = self
            .stacks
            .get(call.domain)
            .is_some_and(|stack| stack.skipped > 0);
        let opened = if has_skipped {
            None
        } else {
            self.open(call, text, 0)
        };
        let stack = self.stacks.entry(call.domain).or_default();
        let depth = stack.depth();
        match opened {
            Some(range) => stack.ranges.push(range),
            // A skipped push is only counted inside a range, or threads that have ended could take
            // up memory without limit.
            None if depth > 0 => stack.skipped += 1,
            None => {}
        }
        depth
    }

    /// Closes the innermost range, and returns its depth if there was one. `late_text` is for a
    /// range that was opened without any.
    pub fn pop(&mut self, call: CallInfo, late_text: &str) -> Option<usize> {
        let stack = self.stacks.get_mut(call.domain)?;
        let depth = stack.depth().checked_sub(1)?;
        if stack.skipped > 0 {
            stack.skipped -= 1;
        } else if let Some(range) = stack.ranges.pop() {
            self.close(range, call.time, late_text);
        }
        Some(depth)
    }

    /// Opens a range that need not nest.
    pub fn start(&mut self, call: CallInfo, text: &str) -> RangeHandle {
        let Some(range) = self.open(call, text, Event::UNNESTED) else {
            return RangeHandle::default();
        };
        let id = range.event.correlation;
        self.started.insert(id, range);
        RangeHandle::new(self.index, id)
    }

    /// Closes a range that was started in this buffer.
    pub fn end(&mut self, call: CallInfo, handle: RangeHandle, late_text: &str) {
        if let Some(range) = self.started.remove(&handle.id()) {
            self.close(range, call.time, late_text);
        }
    }

    /// The text of the range that was pushed last, in any domain, and is still open.
    pub fn innermost_range(&self) -> Option<&Arc<str>> {
        let tops = self.stacks.values().filter_map(|stack| stack.ranges.last());
        Some(&tops.max_by_key(|range| range.event.start)?.text)
    }

    /// Sends a warning, unless this recording has had it.
    pub fn warn_once(&mut self, text: &str) {
        if self.last_warning != text {
            without_signals(|| {
                self.last_warning = text.to_owned();
                self.shared.warn_once(text);
            });
        }
    }

    fn is_watched(&self, text: &str) -> bool {
        self.watched
            .as_ref()
            .is_some_and(|pattern| pattern.matches(text))
    }

    fn lane(&self) -> u32 {
        self.owner.unwrap_or_default().0
    }

    fn open(&mut self, call: CallInfo, text: &str, value: i64) -> Option<OpenRange> {
        let text = clip(text);
        if !self.take_open_bytes(open_range_bytes(text)) {
            self.warn_once(TOO_MANY_OPEN);
            return None;
        }
        let event = Event {
            kind: Kind::OpenRange,
            start: call.time,
            lane: self.lane(),
            correlation: self.take_id(),
            value,
            ..Event::default()
        };
        self.log.write_journal(&event, call.domain, text);
        self.has_begun_watched_range = self.is_watched(text);
        Some(OpenRange {
            event,
            domain: call.domain,
            text: text.into(),
            is_announced: false,
        })
    }

    fn close(&mut self, range: OpenRange, time: u64, late_text: &str) {
        self.return_open_bytes(open_range_bytes(&range.text));
        let event = Event {
            kind: Kind::Range,
            end: time.max(range.event.start),
            ..range.event
        };
        // NVTX would let the end rename any range. But the sampler may have acted on the first name
        // already, as for `--capture-range`, and waits for a range of that name to end.
        let text = if range.text.is_empty() {
            clip(late_text)
        } else {
            &range.text
        };
        self.log.add(self.shared, &event, range.domain, text);
    }

    /// Gives an id that no other range of the process has, and that is never 0.
    fn take_id(&mut self) -> u32 {
        loop {
            if self.ids_left == 0 {
                self.next_id = self.shared.reserve_ids(IDS_PER_RESERVATION);
                self.ids_left = IDS_PER_RESERVATION;
            }
            let id = self.next_id;
            self.next_id = id.wrapping_add(1);
            self.ids_left -= 1;
            if id != 0 {
                return id;
            }
        }
    }

    /// Says whether there is room for an open range of this size.
    fn take_open_bytes(&mut self, bytes: usize) -> bool {
        if self.spare_bytes < bytes {
            let reservation = bytes.max(BYTES_PER_RESERVATION);
            if !self.shared.reserve_open_bytes(reservation) {
                return false;
            }
            self.spare_bytes += reservation;
        }
        self.spare_bytes -= bytes;
        true
    }

    fn return_open_bytes(&mut self, bytes: usize) {
        self.spare_bytes += bytes;
        if self.spare_bytes > 2 * BYTES_PER_RESERVATION {
            self.shared
                .release_open_bytes(self.spare_bytes - BYTES_PER_RESERVATION);
            self.spare_bytes = BYTES_PER_RESERVATION;
        }
    }
}

/// What the registry does with a buffer.
impl ThreadBuffer {
    pub(super) fn new(shared: &'static Shared, index: usize) -> Self {
        ThreadBuffer {
            shared,
            index,
            owner: None,
            was_used: false,
            log: EventLog::default(),
            watched: None,
            has_begun_watched_range: false,
            stacks: FxHashMap::default(),
            started: FxHashMap::default(),
            next_id: 0,
            ids_left: 0,
            spare_bytes: 0,
            last_warning: String::new(),
        }
    }

    /// Adds the open ranges that no flush has sent yet, so that a kill cannot hide them. The last
    /// of them stay in `block`.
    pub(super) fn announce_open_ranges(
        &mut self,
        now: u64,
        block: &mut LargeBlock,
        message: &mut Message,
    ) {
        let pushed = self.stacks.values_mut().flat_map(|stack| &mut stack.ranges);
        for range in pushed.chain(self.started.values_mut()) {
            if range.is_announced {
                continue;
            }
            range.is_announced = true;
            let event = Event {
                end: now.max(range.event.start),
                ..range.event
            };
            while !block.push_labelled(&event, range.domain, &range.text) {
                message.take_events(block);
            }
        }
    }

    pub(super) fn has_open_watched_range(&self) -> bool {
        let pushed = self.stacks.values().flat_map(|stack| &stack.ranges);
        let mut open = pushed.chain(self.started.values());
        self.watched.is_some() && open.any(|range| self.is_watched(&range.text))
    }

    /// Frees what a buffer that has just been drained can do without. If it has not been used since
    /// the last time and has no open range, it loses its owner, who may well have ended.
    pub(super) fn release_unused(&mut self) {
        self.stacks.retain(|_, stack| stack.depth() > 0);
        if std::mem::take(&mut self.was_used) {
            return;
        }
        self.log.free_memory();
        self.shared
            .release_open_bytes(std::mem::take(&mut self.spare_bytes));
        if self.stacks.is_empty() && self.started.is_empty() {
            self.reset();
        }
    }

    /// Forgets everything but the ids that are still unused.
    pub(super) fn reset(&mut self) {
        *self = ThreadBuffer {
            next_id: self.next_id,
            ids_left: self.ids_left,
            ..Self::new(self.shared, self.index)
        };
    }
}
