//! The errors of reading and writing frames.

/// Why bytes could not be read as, or written into, a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the frame's checksum does not match")]
    Checksum,
    #[error("malformed {0}")]
    Malformed(&'static str),
    #[error("{0} is over the format's limit")]
    TooLarge(&'static str),
    #[error("the block uses codec {0}, which this build cannot read")]
    UnknownCodec(u8),
    #[error("the trace has format version {0}, and this build reads up to version {newest}", newest = crate::version::VERSION)]
    NewerVersion(u32),
}
