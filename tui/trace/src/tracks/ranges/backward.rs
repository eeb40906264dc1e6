//! Recognises the threads on which PyTorch runs a backward pass while its caller waits.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::ThreadKey;
use crate::item::Item;
use crate::store::facts::Facts;
use crate::store::names::Names;

/// How the name of such a thread begins.
const THREAD_NAME: &str = "pt_autograd";

/// How many of a thread's outermost ranges are looked at.
const RANGES_LOOKED_AT: u8 = 8;

/// How far a thread's ranges have been looked through.
#[derive(Default)]
struct Progress {
    outermost_end: u64,
    outermost_count: u8,
}

/// The threads that have this name, or that have a node of the backward pass in no other range.
/// `ranges` are in order.
pub(super) fn threads(ranges: &[Item], facts: &Facts, names: &Names) -> BTreeSet<ThreadKey> {
    let mut found = BTreeSet::new();
    let mut threads = BTreeMap::<ThreadKey, Progress>::new();
    for range in ranges {
        let key = range.thread();
        let progress = threads.entry(key).or_default();
        if range.event.start < progress.outermost_end
            || progress.outermost_count == RANGES_LOOKED_AT
        {
            continue;
        }
        progress.outermost_end = range.event.end;
        progress.outermost_count += 1;
        let thread_name = facts.threads.get(&key);
        if thread_name.is_some_and(|name| name.starts_with(THREAD_NAME))
            || is_node(names.raw(range.name))
        {
            found.insert(key);
        }
    }
    found
}

/// Whether a range is named like a node: by the engine's function, or like `MmBackward0`.
fn is_node(name: &str) -> bool {
    let numbered = name.split_once("Backward").map(|(_, rest)| rest);
    name.contains("autograd::")
        || numbered.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || c == '#'))
}
