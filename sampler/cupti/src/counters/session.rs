//! What CUPTI's two interfaces for measuring a launch have in common.

use super::host::Config;
use crate::error::Error;

/// The `CUpti_ProfilerRange` in which each kernel is counted by itself.
pub(super) const RANGE_FOR_EACH_KERNEL: u32 = 1;

/// The `CUpti_ProfilerReplayMode` that expects the whole program to be run again for each pass.
pub(super) const REPLAY_BY_RERUN: u32 = 1;

/// The `CUpti_ProfilerReplayMode` that leaves it to the caller to repeat work for each pass.
pub(super) const REPLAY_BY_CALLER: u32 = 3;

/// A hold on a context's counters, which ends when it is dropped.
pub(super) trait Session {
    /// The buffer for the raw counts of one launch, with a place for each of the plan's metrics. It
    /// stays at one address.
    fn image(&mut self) -> &mut [u8];

    /// Removes all counts from the image.
    fn clear_image(&mut self) -> Result<(), Error>;

    /// Whether the session can go on with this configuration. If not, a new one must be opened.
    fn accepts(&self, config: &Config) -> bool;

    /// Counts one pass of `config` during the next launch.
    fn begin(&mut self, config: &Config, pass: usize) -> Result<(), Error>;

    /// Waits for the kernel, and adds its counts to the image.
    fn end(&mut self) -> Result<(), Error>;
}
