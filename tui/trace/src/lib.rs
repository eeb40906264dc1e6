//! Indexes a trace and answers questions about it, while it loads or grows. Screens and reports
//! both ask here.
//!
//! ```text
//! bytes ─ Feed ─ blocks, left packed on disk ─ chunks ─ slices ─┬ tiles of bins ──── Picture
//!                                              (both cached)    └ sections of sums ─ Totals
//! ```
//!
//! A slice is everything about one span of time, and every answer is made of slices. Tiles and
//! sections keep what slices gave, so a question costs what its edges hold, not what lies between
//! them.
//!
//! Each module uses only those before it in this list:
//!
//! | Modules | Job |
//! |---|---|
//! | `ids`, `item`, `lane`, `job`, `shared`, `small_map`, `sums` | Small types that all the rest share |
//! | `store` | Takes in bytes, and knows where each block is and what the records say |
//! | `tracks` | A module for each kind of data, which decodes, slices, sums and paints it |
//! | `idle` | Explains the gaps in the GPU's work from several tracks |
//! | `reader` | Unpacks blocks into chunks, and caches them |
//! | `slice` | Gathers all tracks for one span of time |
//! | `picture`, `steps`, `totals`, `find`, `estimate`, `replay` | The answers |
//! | `view`, `saved`, `trace`, `moved` | The public handles, and saving what they have worked out |

mod estimate;
mod find;
mod idle;
mod ids;
mod item;
mod job;
mod lane;
mod moved;
mod picture;
mod reader;
mod replay;
mod saved;
mod shared;
mod slice;
mod small_map;
mod steps;
mod store;
mod sums;
mod totals;
mod trace;
mod tracks;
mod view;

pub use estimate::{Estimate, Estimates, Launches};
pub use find::cut::Context;
pub use find::samples::CpuWait;
pub use find::select::{Direction, Selectable};
pub use find::work::{SamplesAlike, SamplesByThread, WorkEvent};
pub use idle::gaps::Gap;
pub use idle::stacks::{Doing, IdleShare, Role};
pub use idle::sums::{DeviceTotals, GapPair, GapSides};
pub use idle::time::{ByCause, Idle};
pub use ids::{LocationId, NameId, StackId, ThreadKey};
pub use item::{Item, Launch};
pub use job::{Job, max_threads};
pub use lane::{Cause, Lane, StandIns};
pub use moved::{Caches, MAX_MOVE_NS, MovedTrace};
pub use picture::cells::{Cell, Picture, PictureRequest, PictureRow};
pub use replay::excerpt::{Dependency, DependsOn, Excerpt, GpuWork, HostCall, Sampled, Waiter};
pub use replay::path::{Stretch, Through};
pub use replay::run::Replay;
pub use saved::{Contents, SavedIndex};
pub use steps::step::{Step, StepKind, StepList, StepSource, Steps};
pub use store::UNREAD;
pub use store::facts::{Facts, Health, KernelKey, MissingParts, SiteKey, Window};
pub use store::feed::Error;
pub use store::memory::{MemoryHistory, MemoryKey, MemoryTable};
pub use store::names::{Names, Stack, StackEntry, is_common_package, is_pageable_copy};
pub use store::plan::TileSize;
pub use store::turns::Turns;
pub use sums::distribution::{Distribution, DurationCount};
pub use sums::level::Level;
pub use totals::paging::{DevicePaging, FaultTime, FaultingKernel, Paging};
pub use totals::visit::Visitor;
pub use totals::window::Totals;
pub use trace::{Feed, Trace};
pub use tracks::budget::SLICE_BYTES;
pub use tracks::ranges::table::Ranges;
pub use tracks::ranges::totals::{Instance, RangeTotals};
pub use tracks::sensors::{SampleEnds, Series, SeriesTotals, ThreadSeries};
pub use tracks::work::details::DetailGroups;
pub use tracks::work::totals::{DetailKey, Launched, WorkKey, WorkTotals};
pub use view::{BlockCounts, View};
pub use wire::measure::{Span, Tally, Total};
