//! The fixed words of a TCP link.

/// The port of `--listen` and `tcp://` when they name none.
pub const DEFAULT_PORT: u16 = 7410;

/// The greeting that a viewer sends, at once and then every second. Nothing else that a viewer
/// could send has any meaning.
pub const HELLO: &[u8] = b"gptui\n";

/// A sampler's answer, in place of a stream, when a handshake must follow.
pub const KEY_NEEDED: &[u8; 12] = b"gptui noise\n";

/// A sampler's answer when it has no room for another viewer.
pub const FULL: &[u8; 12] = b"gptui full.\n";

/// A sampler's answer when the viewer's user may not watch.
pub const DENIED: &[u8; 12] = b"gptui deny.\n";
