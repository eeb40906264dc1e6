//! The tracks. Each is the one module that decodes, slices, sums and paints a kind of data.
//!
//! The table below sends each kind of event to its track. A new kind that only needs to be listed,
//! drawn and selected takes a line with [`PlainTrack`]. One that has sums, or needs a compact
//! layout, takes a module that implements [`Track`](track::Track), as [`calls`] does, and a line.

pub(crate) mod budget;
pub(crate) mod calls;
pub(crate) mod canvas;
pub(crate) mod counters;
pub(crate) mod decode;
pub(crate) mod host_samples;
pub(crate) mod plain;
pub(crate) mod range_index;
pub(crate) mod ranges;
mod registry;
mod runs;
pub(crate) mod sensors;
pub(crate) mod track;
pub(crate) mod work;

use wire::Kind;

use plain::PlainTrack;

// The format promises that the kinds with codes below 16 are GPU work.
registry::tracks! {
    work: work::WorkTrack =>
        Kind::Kernel | Kind::Copy | Kind::Memset | Kind::Graph | Kind::Unknown(..16),
    calls: calls::CallTrack => Kind::Call,
    ranges: ranges::RangeTrack => Kind::Range | Kind::OpenRange,
    overheads: PlainTrack => Kind::Overhead | Kind::Unknown(16..),
    host_samples: host_samples::SampleTrack => Kind::HostSample,
    marks: PlainTrack => Kind::Mark,
    stream_events: PlainTrack => Kind::EventRecord | Kind::StreamWait,
    paging: PlainTrack => Kind::Migration | Kind::PageFaults,
    allocations: PlainTrack => Kind::Allocation | Kind::Release,
    sensors: sensors::SensorTrack => Kind::Sample,
    counters: counters::CounterTrack => Kind::CounterSample,
}
