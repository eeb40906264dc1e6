//! The trace library against a plain model, on real recordings, and on streams that went wrong.

mod budget;
mod history;
mod hostile;
mod model;
mod moved;
mod properties;
mod real;
mod replay;
mod saved;
mod serial;
mod stacks;
mod streams;
mod support;
mod tracks;
mod variety;
