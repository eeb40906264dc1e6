//! Sorts work and calls by start, which they nearly are already.

use crate::item::{Call, Work};

/// Work comes in order of launch, which is close to that of start. Insertion is then far cheaper than a general
/// sort, to which it gives way once it has moved too much.
pub(crate) fn sort_work(work: &mut [Work]) {
    let mut moves_left = work.len();
    for next in 1..work.len() {
        if work[next - 1].span.start < work[next].span.start {
            continue;
        }
        let moved = work[next];
        let distance = work[..next].iter().rev().take_while(|earlier| moved.order(earlier).is_lt()).count();
        match moves_left.checked_sub(distance) {
            Some(left) => moves_left = left,
            None => return sort_interleaved(work),
        }
        work.copy_within(next - distance..next, next - distance + 1);
        work[next - distance] = moved;
    }
}

/// Merging the launch orders of many threads would move each large `Work` several times, so this sorts numbers that
/// hold a start and an index.
fn sort_interleaved(work: &mut [Work]) {
    let index_bits = usize::BITS - work.len().leading_zeros();
    let starts = work.iter().map(|work| work.span.start);
    let (first, last) = starts.clone().fold((u64::MAX, 0), |(first, last), start| (start.min(first), start.max(last)));
    if (last - first).leading_zeros() < index_bits {
        return work.sort_by(Work::order);
    }
    let mut keys: Vec<u64> = starts.zip(0..).map(|(start, index)| (start - first) << index_bits | index).collect();
    // Unlike the unstable sort, this one finds the ordered runs and only merges them.
    keys.sort();
    let unsorted = work.to_vec();
    work.iter_mut().zip(keys).for_each(|(place, key)| *place = unsorted[(key & ((1 << index_bits) - 1)) as usize]);
    for tied in work.chunk_by_mut(|a, b| a.span.start == b.span.start).filter(|tied| tied.len() > 1) {
        tied.sort_by(Work::order);
    }
}

/// A call comes before those that it makes.
pub(crate) fn sort_calls(calls: &mut [Call]) {
    if !calls.is_sorted_by(|a, b| a.span.start < b.span.start) {
        calls.sort_by_key(|call| (call.span.start, std::cmp::Reverse(call.span.end), call.correlation));
    }
}

#[cfg(test)]
mod tests {
    use wire::Event;

    use super::*;
    use crate::NameId;

    #[test]
    fn streams_are_merged_with_ties_and_at_any_scale() {
        for tick_ns in [1, 1 << 52] {
            let work = |(lane, turn): (u32, u64)| {
                let start = turn * u64::from(lane % 3 + 1) * tick_ns;
                let event = Event { start, end: start + u64::from(8 - lane), lane, ..Event::default() };
                Work::new(wire::ProcessId(1), &event, NameId(0), false)
            };
            let mut fast: Vec<Work> =
                (0..8).flat_map(|lane| (0..300).map(move |turn| (lane, turn))).map(work).collect();
            let mut plain = fast.clone();
            sort_work(&mut fast);
            plain.sort_by(Work::order);
            assert!(fast.iter().map(Work::item).eq(plain.iter().map(Work::item)));
        }
    }
}
