//! Puts the start of CUPTI off until a `--delay` is nearly over.
//!
//! That is better than taking it out meanwhile: a graph that is instantiated while CUPTI is on stays
//! a little slower for good.

use cupti::clock::monotonic_ns;
use cupti::finalize::reason_to_stay;
use wire::probe::KeptTime;

use super::setup::GpuSettings;

/// How long before the end of a delay tracing starts, so that it is whole from then on.
const LEAD_NS: u64 = 1_000_000_000;

/// How much time must be gained for a late start to be worth its pause.
const MIN_GAIN_NS: u64 = 3_000_000_000;

/// The time at which CUPTI should start, or 0 for now.
pub fn start_time_ns(settings: &GpuSettings) -> u64 {
    let KeptTime::From(from_ns) = settings.kept_time else {
        return 0;
    };
    let start_ns = from_ns.saturating_sub(LEAD_NS);
    let can_wait = start_ns > monotonic_ns() + MIN_GAIN_NS
        && !settings.needs_early_start()
        // Starting late has been tried as much as taking CUPTI out.
        && settings.best_release().is_some_and(|release| reason_to_stay(release).is_none());
    if can_wait { start_ns } else { 0 }
}
