//! What both ends of a link must agree on, beside the stream itself. `docs/format.md` describes the handshake.

pub mod budget;
mod key;
pub mod noise;
pub mod port;

pub use key::Key;

/// Where `--listen` and `tcp://` go when they name no port.
pub const DEFAULT_PORT: u16 = 7410;

/// What a viewer sends, at once and then every second. Nothing else that it could send has any meaning.
pub const HELLO: &[u8] = b"gptui\n";

/// What a sampler says in place of a stream: that a handshake must follow, that it has no room for a viewer, or that
/// the viewer's user may not watch.
pub const KEY_NEEDED: &[u8; 12] = b"gptui noise\n";
pub const FULL: &[u8; 12] = b"gptui full.\n";
pub const DENIED: &[u8; 12] = b"gptui deny.\n";
