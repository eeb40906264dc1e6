//! Works out what each call and each piece of GPU work waited for, and replays that with changes.
//!
//! An [`Excerpt`](excerpt::Excerpt) is the graph of one process in one span of time. A
//! [`Replay`](run::Replay) goes through it from start to end, and begins each call and each piece of
//! work as soon as what it depends on has ended. Taking a cost out first shows what the run would
//! have taken without it. Walking back along what came last gives the critical path.

mod calls;
pub(crate) mod excerpt;
mod load;
pub(crate) mod path;
pub(crate) mod plan;
pub(crate) mod read;
pub(crate) mod run;
mod streams;
