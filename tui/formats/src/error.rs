//! The one error type of imports and exports.

use std::io;

/// Why an import or export failed. Each message names the cause and, where there is one, the next
/// step.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it cannot be read: {0}")]
    Read(io::Error),
    #[error("the result cannot be written: {0}")]
    Write(io::Error),
    #[error("a temporary file failed: {0}. Set TMPDIR to a folder with free space")]
    Temporary(io::Error),
    /// The file's format is known, but it is not one that we read.
    #[error("it is {what}. {advice}")]
    Unreadable { what: &'static str, advice: String },
    #[error("{what} is past the limit of {limit}. Check that the file is what its tool wrote")]
    Limit { what: String, limit: String },
    #[error(
        "the trace has no stacks. Record it with sampler, without --stacks off, or with PyTorch's \
         profiler and with_stack=True"
    )]
    NoStacks,
    #[error("{0}")]
    Malformed(String),
}

impl Error {
    pub(crate) fn limit(what: impl Into<String>, limit: impl ToString) -> Self {
        Error::Limit {
            what: what.into(),
            limit: limit.to_string(),
        }
    }

    pub(crate) fn size_limit(what: String, bytes: usize) -> Self {
        Self::limit(what, format_args!("{} MiB", bytes >> 20))
    }
}
