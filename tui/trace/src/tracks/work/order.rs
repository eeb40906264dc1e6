//! Sorts work by start, which it nearly is already.

use wire::measure::Span;

use crate::item::Work;
use crate::tracks::runs::Timed;

impl Timed for Work {
    #[inline]
    fn span(&self) -> Span {
        self.span
    }

    /// Work comes in order of launch, which is close to that of start. Insertion is then far
    /// cheaper than a general sort, to which it gives way once it has moved too much.
    fn sort(work: &mut [Work]) {
        let mut moves_left = work.len();
        for next in 1..work.len() {
            if work[next - 1].span.start < work[next].span.start {
                continue;
            }
            let moved = work[next];
            let distance = work[..next]
                .iter()
                .rev()
                .take_while(|earlier| moved.order(earlier).is_lt())
                .count();
            if distance > moves_left {
                return sort_interleaved(work);
            }
            moves_left -= distance;
            work.copy_within(next - distance..next, next - distance + 1);
            work[next - distance] = moved;
        }
    }
}

/// Sorts the work of many threads. Merging their launch orders would move each large `Work` several
/// times, so this sorts numbers that hold a start and an index.
fn sort_interleaved(work: &mut [Work]) {
    let mut first_start = u64::MAX;
    let mut last_start = 0;
    for work in &*work {
        first_start = first_start.min(work.span.start);
        last_start = last_start.max(work.span.start);
    }
    let index_bits = usize::BITS - work.len().leading_zeros();
    if (last_start - first_start).leading_zeros() < index_bits {
        return work.sort_by(Work::order);
    }

    let offsets = work.iter().map(|work| work.span.start - first_start);
    let mut keys: Vec<u64> = offsets
        .zip(0..)
        .map(|(offset, index)| offset << index_bits | index)
        .collect();
    // Unlike the unstable sort, this one finds the ordered runs and only merges them.
    keys.sort();

    let unsorted = work.to_vec();
    let index_mask = (1 << index_bits) - 1;
    for (place, key) in work.iter_mut().zip(keys) {
        *place = unsorted[(key & index_mask) as usize];
    }
    for tied in work
        .chunk_by_mut(|a, b| a.span.start == b.span.start)
        .filter(|tied| tied.len() > 1)
    {
        tied.sort_by(Work::order);
    }
}

#[cfg(test)]
mod tests {
    use wire::{Event, ProcessId};

    use super::*;
    use crate::ids::NameId;

    #[test]
    fn streams_are_merged_with_ties_and_at_any_scale() {
        for tick_ns in [1, 1 << 52] {
            let mut fast = Vec::new();
            for lane in 0..8 {
                for turn in 0..300 {
                    let start = turn * u64::from(lane % 3 + 1) * tick_ns;
                    let event = Event {
                        start,
                        end: start + u64::from(8 - lane),
                        lane,
                        ..Event::default()
                    };
                    fast.push(Work::new(ProcessId(1), &event, NameId(0), false));
                }
            }

            let mut plain = fast.clone();
            Work::sort(&mut fast);
            plain.sort_by(Work::order);
            assert!(fast.iter().map(Work::item).eq(plain.iter().map(Work::item)));
        }
    }
}
