//! What every collector does for the control thread.

/// Why a recording ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The program is exiting.
    Exit,
    /// The sampler has said stop or has gone, and the program runs on.
    Stop,
}

/// Gathers one kind of data, and puts it into the outbox that it was made with.
///
/// A collector lives as long as its process, and serves one recording after another. It is flushed
/// and stopped in each of them, even if it was never started, as when the program does not use
/// CUDA. Times are on the monotonic clock.
pub trait Collector: Sync {
    /// All that the collector needs to know about one recording.
    type Settings
    where
        Self: Sized;

    /// Begins a recording. A failure becomes a note, and never stops the other collectors.
    fn start(&'static self, settings: Self::Settings)
    where
        Self: Sized;

    /// Sends what has finished, and returns the time up to which all that is due has been sent or
    /// marked by a hole. It runs on the control thread, ten times a second.
    fn flush(&self, now: u64) -> u64;

    /// Like [`flush`](Self::flush), for the last time in a recording. At an exit, the exiting
    /// thread may hold any lock that the program's threads take.
    fn stop(&self, now: u64, ending: Ending) -> u64;

    /// Does the work that needs files. It runs often on the link thread, the only one whose
    /// descriptors are out of the program's reach.
    fn poll(&self) {}
}
