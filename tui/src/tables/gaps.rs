//! The gaps of all devices together.

use std::cmp::Reverse;

use trace::{Gap, GapPair, NameId, Totals};

/// Of all devices, longest first.
pub fn longest(totals: &Totals) -> Vec<&Gap> {
    let mut gaps: Vec<&Gap> = totals.devices.values().flat_map(|device| &device.longest).collect();
    gaps.sort_by_key(|gap| (Reverse(gap.span.duration()), gap.span.start));
    gaps
}

/// The gaps that recur between the same two names on a device, most time first.
pub fn repeating(totals: &Totals) -> Vec<(wire::DeviceId, (NameId, NameId), &GapPair)> {
    let pairs = totals
        .devices
        .iter()
        .flat_map(|(&id, it)| it.pairs.iter().map(move |(&names, pair)| (id, (names.before, names.after), pair)));
    let mut pairs: Vec<_> = pairs.filter(|(_, _, pair)| pair.durations.count > 1).collect();
    pairs.sort_by_key(|(_, _, pair)| (Reverse(pair.durations.total_ns), pair.longest));
    pairs
}
