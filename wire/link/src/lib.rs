//! What both ends of a link must agree on, beside the stream itself, and the budget of a slow link.
//! `docs/format.md` describes the handshake.

pub mod budget;
mod key;
pub mod noise;
pub mod port;
mod protocol;

pub use key::Key;
pub use protocol::{DEFAULT_PORT, DENIED, FULL, HELLO, KEY_NEEDED};
