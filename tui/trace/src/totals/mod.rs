//! The totals of any window: kept sections for its inside, and fresh slices for its edges.

pub(crate) mod paging;
mod reduced;
pub(crate) mod sections;
mod sums;
pub(crate) mod visit;
pub(crate) mod window;

use crate::job::Job;
use crate::store::facts::Window;
use sections::Sections;
use window::Totals;

/// The totals of a window, with at least the `keep_gaps` longest gaps. They include what a link
/// sent only as totals. The result is `None` if the job was cancelled.
pub(crate) fn sum(
    sections: Sections<'_>,
    window: Window,
    keep_gaps: usize,
    job: &Job,
) -> Option<Totals> {
    let mut totals = sections.sum_events(window, keep_gaps, job)?;
    reduced::complete(&mut totals, sections, window, keep_gaps, job)?;
    Some(totals)
}
