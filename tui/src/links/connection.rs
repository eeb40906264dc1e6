//! What every kind of link does: it gives bytes, and can be made again after it breaks.

use std::time::Duration;

use super::handle::SourceHandle;

/// How long a read may wait, and so how soon a link notices that the user has left.
pub const READ_TIMEOUT: Duration = Duration::from_millis(100);

/// The pause before each attempt to make a broken link again.
pub const RETRY_PERIOD: Duration = Duration::from_millis(500);

/// The outcome of one read from a link.
pub enum Arrival {
    /// Bytes of the stream. There are none if nothing came in time.
    Bytes(Vec<u8>),
    /// The link broke, for this reason.
    Broken(String),
    /// The other end has sent all that it has.
    End,
}

/// Why a link could not be made. Each variant holds the message for the user.
pub enum ReconnectError {
    /// Another attempt may work.
    Temporary(String),
    /// Nothing listens there any more, which a tunnel that is down can cause too.
    Refused(String),
    /// No further attempt can work.
    Permanent(String),
}

impl ReconnectError {
    pub fn into_message(self) -> String {
        let (Self::Temporary(message) | Self::Refused(message) | Self::Permanent(message)) = self;
        message
    }
}

/// A connection to something that sends a recording's stream.
pub trait Link: Send {
    /// Waits for bytes, for about [`READ_TIMEOUT`] at most.
    fn read(&mut self, handle: &SourceHandle) -> Arrival;

    /// Makes one attempt to connect again after [`Arrival::Broken`].
    fn reconnect(&mut self) -> Result<(), ReconnectError>;

    /// Whether the link gives a recording as that is made, and not a file.
    fn is_live(&self) -> bool {
        true
    }

    /// Ends the link, and returns lines that tell the user what goes on without us.
    fn close(&mut self, _recording_has_ended: bool) -> Vec<String> {
        Vec::new()
    }
}
