//! Finds single events and samples: by time, by name, and from one to another. All of it works on
//! what the tracks list, so a new kind of event is found with no change here.

pub(crate) mod cut;
pub(crate) mod samples;
pub(crate) mod select;
pub(crate) mod work;
