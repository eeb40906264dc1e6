//! Encoded bytes on their way to the disk.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};

use crate::hub::Subscription;

const MAX_CHUNKS: usize = 64;

/// What the encoding thread hands to the writing thread.
pub enum Chunk {
    Bytes(Vec<u8>),
    /// The file is whole, and what follows belongs in a new one.
    NextFile,
}

/// The encoder's end of the backlog. Probes wait for the encoder only while it has room here, so a
/// slow disk holds up no other sink.
pub struct Backlog {
    chunks: SyncSender<Chunk>,
    subscription: Subscription,
}

impl Backlog {
    pub fn open(subscription: &Subscription) -> (Self, Receiver<Chunk>) {
        let (chunks, receiver) = mpsc::sync_channel(MAX_CHUNKS);
        subscription.set_backpressure(true);
        (
            Backlog {
                chunks,
                subscription: subscription.clone(),
            },
            receiver,
        )
    }

    /// Says that the file is whole.
    pub fn begin_next_file(&self) -> io::Result<()> {
        self.send(Chunk::NextFile)
    }

    /// Waits for room, and fails if the disk has been given up.
    fn send(&self, chunk: Chunk) -> io::Result<()> {
        if let Err(TrySendError::Full(chunk) | TrySendError::Disconnected(chunk)) =
            self.chunks.try_send(chunk)
        {
            self.subscription.set_backpressure(false);
            self.chunks
                .send(chunk)
                .map_err(|_| io::ErrorKind::BrokenPipe)?;
            self.subscription.set_backpressure(true);
        }
        Ok(())
    }
}

impl embedded_io::ErrorType for Backlog {
    type Error = io::Error;
}

impl embedded_io::Write for Backlog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Chunk::Bytes(bytes.to_vec()))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
