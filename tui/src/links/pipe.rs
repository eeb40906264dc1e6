//! Reads a pipe with a time limit, which takes a thread.

use std::io::{ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use super::{Arrival, Link, READ_TIMEOUT, Setback, SourceHandle};

pub struct Pipe(Receiver<Vec<u8>>);

impl Pipe {
    pub fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let (chunks, received) = mpsc::sync_channel(16);
        std::thread::spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            loop {
                match pipe.read(&mut bytes) {
                    Ok(length @ 1..) if chunks.send(bytes[..length].to_vec()).is_ok() => {}
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    _ => return,
                }
            }
        });
        Pipe(received)
    }

    /// Empty if nothing came in time, and `None` at the end.
    pub fn next(&self) -> Option<Vec<u8>> {
        match self.0.recv_timeout(READ_TIMEOUT) {
            Err(RecvTimeoutError::Disconnected) => None,
            bytes => Some(bytes.unwrap_or_default()),
        }
    }
}

impl Link for Pipe {
    fn read(&mut self, _: &SourceHandle) -> Arrival {
        self.next().map_or(Arrival::Over, Arrival::Bytes)
    }

    fn reconnect(&mut self) -> Result<(), Setback> {
        Err(Setback::ForGood("the pipe has closed".into()))
    }
}
