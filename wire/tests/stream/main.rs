//! The format's promises, through the crate's public interface.

mod budget;
mod console;
mod coverage;
mod damage;
mod encoder;
mod growth;
mod limits;
mod losses;
mod overrides;
mod support;
mod unreported;
