//! What the [stub](crate::stub)'s machine code and the rest of this crate agree on.

/// The signals that the stub blocks, and its new thread with it. glibc's signal 33 stays open,
/// since `setuid` waits until every thread has taken it.
pub const BLOCKED_SIGNALS: u64 = !(1 << 32);

/// What the stub begins with, in this release and in any other.
pub const MAGIC: u64 = u64::from_le_bytes(*b"gptui-in");

/// The size of the mailbox's mapping, most of which is room for a call's text.
pub const MAILBOX_BYTES: usize = 256 << 10;

/// How long the new thread sleeps between two looks at its mailbox, and after how many it gives up.
pub const POLL_NS: u64 = 5_000_000;
pub const MAX_POLLS: u32 = 2000;

/// The values of [`Mailbox::state`] beside 0, with which it begins. The new thread sets `IDLE`, and
/// only then does the other side set one of the others.
pub const IDLE: u8 = 1;
pub const CALL: u8 = 2;
pub const QUIT: u8 = 3;

/// The layout of the memory through which the new thread takes calls. It is never unmapped, so that
/// a late write cannot hit anything else.
#[repr(C)]
pub struct Mailbox {
    pub state: u8,
    /// The new thread's `pthread_t`.
    pub thread: u64,
    /// Its id, as its own process knows it.
    pub tid: u64,
    /// The descriptor of the file in memory, or a negative error number.
    pub file: i64,
    pub function: u64,
    pub arguments: [u64; 2],
    pub result: u64,
}
