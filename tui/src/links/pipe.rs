//! Reads a pipe with a time limit, which takes a thread.

use std::io::{ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};

use super::connection::{Arrival, Link, READ_TIMEOUT, ReconnectError};
use super::handle::SourceHandle;

const CHUNK_BYTES: usize = 64 << 10;
const MAX_QUEUED_CHUNKS: usize = 16;

/// The reading end of a pipe.
pub struct Pipe {
    chunks: Receiver<Vec<u8>>,
}

impl Pipe {
    pub fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, chunks) = mpsc::sync_channel(MAX_QUEUED_CHUNKS);
        std::thread::spawn(move || forward(pipe, &sender));
        Pipe { chunks }
    }

    /// The next bytes, which are none if nothing came in time. It gives `None` at the pipe's end.
    pub fn next(&self) -> Option<Vec<u8>> {
        match self.chunks.recv_timeout(READ_TIMEOUT) {
            Ok(bytes) => Some(bytes),
            Err(RecvTimeoutError::Timeout) => Some(Vec::new()),
            Err(RecvTimeoutError::Disconnected) => None,
        }
    }
}

/// Sends on what a pipe gives, until it ends or nobody listens.
fn forward(mut pipe: impl Read, chunks: &SyncSender<Vec<u8>>) {
    let mut bytes = vec![0; CHUNK_BYTES];
    loop {
        let length = match pipe.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(length) => length,
        };
        if chunks.send(bytes[..length].to_vec()).is_err() {
            return;
        }
    }
}

impl Link for Pipe {
    fn read(&mut self, _: &SourceHandle) -> Arrival {
        self.next().map_or(Arrival::End, Arrival::Bytes)
    }

    fn reconnect(&mut self) -> Result<(), ReconnectError> {
        Err(ReconnectError::Permanent("the pipe has closed".into()))
    }
}
