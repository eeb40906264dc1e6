//! The middle of some values.

/// The median of `count` durations, where `at_rank` gives each by its place in their order.
///
/// The reports and the sampler's metrics both take it so, and therefore choose the same of two
/// ranges that are nearly equal.
pub fn median_by_rank(count: u64, at_rank: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    let lower = at_rank(count.checked_sub(1)? / 2)?;
    let upper = at_rank(count / 2)?;
    Some(lower.midpoint(upper))
}

/// The upper median of some values, which is always one of them. Of none, it is the default.
pub(crate) fn median<T: Copy + Ord + Default>(values: impl IntoIterator<Item = T>) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    if values.is_empty() {
        return T::default();
    }
    let middle = values.len() / 2;
    *values.select_nth_unstable(middle).1
}
