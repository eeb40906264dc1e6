//! Reads what a probe had not sent when its connection ended. [`wire::probe::spool`] has the
//! layout.
//!
//! The probe can still write to its spool, and is not trusted. So the spool is read as a file and
//! never mapped, and what comes out is checked like anything from the socket.

use std::collections::HashSet;
use std::fs::File;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use wire::probe::spool::{
    self, Entry, Field, JOURNAL_BYTES, JOURNAL_OFFSET, QUEUE_BYTES, QUEUE_OFFSET,
};
use wire::{Batch, Kind, Label};

pub struct Spool(File);

/// What one read from a probe's socket has brought.
pub struct Received {
    pub length: usize,
    pub spool: Option<Spool>,
}

/// Reads from the socket, and also takes the spool if that comes with these bytes.
pub fn receive(socket: &UnixStream, buffer: &mut [u8]) -> rustix::io::Result<Received> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(buffer)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    // Only a file in memory has seals. Reading any other could wait for ever.
    let file = file.filter(|file| rustix::fs::fcntl_get_seals(file).is_ok());
    Ok(Received {
        length: received.bytes,
        spool: file.map(|file| Spool(file.into())),
    })
}

impl Spool {
    fn field(&self, field: Field) -> u64 {
        let mut bytes = [0; size_of::<u64>()];
        let _ = self
            .0
            .read_exact_at(&mut bytes, (field as usize * size_of::<u64>()) as u64);
        u64::from_ne_bytes(bytes)
    }

    /// How far the stream goes, given that it has arrived up to `offset`.
    pub fn stream_end(&self, offset: u64) -> u64 {
        self.field(Field::QueueEnd)
            .clamp(offset, offset + QUEUE_BYTES as u64)
    }

    /// Reads some of the stream from `offset` up to `end`, and returns how many bytes.
    pub fn read_stream(&self, offset: u64, end: u64, buffer: &mut [u8]) -> usize {
        let position = spool::queue_position(offset, self.field(Field::QueueBase));
        let length = buffer
            .len()
            .min((end - offset) as usize)
            .min(QUEUE_BYTES - position);
        self.0
            .read_at(&mut buffer[..length], (QUEUE_OFFSET + position) as u64)
            .unwrap_or(0)
    }

    /// The ranges and marks in the journal, unless the stream has had them as generation `sent`.
    pub fn read_journal(&self, sent: u32) -> Batch {
        let state = self.field(Field::Journal);
        let generation = (state >> 32) as u32;
        let length = state as u32 as usize;

        let mut batch = Batch::default();
        let mut bytes = vec![0; length.min(JOURNAL_BYTES)];
        if generation == sent
            || self
                .0
                .read_exact_at(&mut bytes, JOURNAL_OFFSET as u64)
                .is_err()
        {
            return batch;
        }

        let events = Entry::read_all(&bytes).map(|entry| entry.event());
        let ended: HashSet<u32> = events
            .filter(|event| event.kind == Kind::Range)
            .map(|range| range.correlation)
            .collect();
        for entry in Entry::read_all(&bytes) {
            let event = entry.event();
            let is_replaced = event.kind == Kind::OpenRange && ended.contains(&event.correlation);
            if event.kind.is_labelled() && event.has_valid_times() && !is_replaced {
                batch.push_labelled(event, Label::new(entry.domain, entry.text));
            }
        }
        batch
    }

    /// The number of events that the probe dropped, and had not reported yet.
    pub fn lost_events(&self) -> u64 {
        self.field(Field::LostEvents)
    }

    /// Whether the program has called `_exit(0)`.
    pub fn has_exited_well(&self) -> bool {
        self.field(Field::ExitedWell) == 1
    }
}
