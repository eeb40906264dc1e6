//! Writes encoded bytes from a thread of its own, watches the free space, and makes the bytes
//! durable.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use wire::codes::{HoleCause, Level};

use super::backlog::Chunk;
use crate::hub::{Hub, Subscription};
use crate::system::storage::kept_file::KeptFile;
use crate::system::storage::numbered_files::NumberedFiles;
use crate::system::storage::output_file::{self, DiskSpace, OutputFile};
use crate::system::{messages, thread};

/// How often the file is made durable. Boards lose power without warning.
const SYNC_PERIOD: Duration = Duration::from_secs(1);

/// How often a write that failed is tried again, and the free space is looked at.
const RETRY_PERIOD: Duration = Duration::from_millis(250);

/// How much of a recording is written twice. A job that overwrites its output mostly does so at its
/// start, and a service must not wear out an SD card twice as fast.
const MAX_SPARE_BYTES: u64 = 64_000_000;

/// How many rotated files are kept open, in case their folder is removed.
const MAX_KEPT_PARTS: usize = 256;

/// What the writing thread and the main thread tell each other.
#[derive(Default)]
pub struct DiskStatus {
    /// How much of the recording has been written.
    pub bytes: AtomicU64,
    /// The same as `bytes`, plus what was written again after a removal.
    pub bytes_with_repairs: AtomicU64,
    /// How often a new file has been begun.
    pub rotations: AtomicU64,
    /// The number of earlier files of this recording that are no longer there.
    pub removed_parts: AtomicU64,
    /// Whether the recording is over, so that a write that fails is not tried for ever.
    pub is_closing: AtomicBool,
    pub repairs: Mutex<Repairs>,
}

/// What was done about files that were removed or replaced.
#[derive(Default)]
pub struct Repairs {
    /// Lines for the user.
    pub messages: Vec<String>,
    /// Where the newest file is, if that is not where it was asked for.
    pub moved_to: Option<PathBuf>,
    /// Why some of the recording is gone.
    pub loss: Option<String>,
    /// Whether the newest file is gone altogether.
    pub is_gone: bool,
}

enum Target {
    File(KeptFile),
    /// A pipe or a device.
    Stream(std::fs::File),
}

pub struct DiskWriter {
    target: Target,
    /// The path as the user wrote it.
    name: PathBuf,
    /// The free space below which writing pauses. It is `None` for a pipe or a device.
    min_free: Option<u64>,
    parts: NumberedFiles,
    /// The newest rotated files, oldest first.
    kept_parts: VecDeque<KeptFile>,
    /// The rotated files that are no longer kept open.
    released_parts: Vec<PathBuf>,
    hub: Arc<Hub>,
    subscription: Subscription,
    status: Arc<DiskStatus>,
}

impl DiskWriter {
    pub fn new(
        output: OutputFile,
        parts: &NumberedFiles,
        hub: Arc<Hub>,
        subscription: Subscription,
        status: Arc<DiskStatus>,
    ) -> Self {
        let parts = parts.absolute();
        let target = if output.is_ordinary_file() {
            Target::File(KeptFile::with_spare(output.file, &parts.base))
        } else {
            Target::Stream(output.file)
        };
        DiskWriter {
            target,
            name: output.path,
            min_free: output.min_free,
            parts,
            kept_parts: VecDeque::new(),
            released_parts: Vec::new(),
            hub,
            subscription,
            status,
        }
    }

    fn file(&self) -> &std::fs::File {
        match &self.target {
            Target::File(kept) => &kept.file,
            Target::Stream(file) => file,
        }
    }

    /// Writes every chunk, and returns once the last is durable.
    pub fn write_all(mut self, chunks: Receiver<Chunk>) -> io::Result<()> {
        let written = self.write_chunks(chunks);
        self.restore_files();
        self.forget_removed_parts();
        match self.target {
            Target::File(kept) => written.and_then(|()| kept.file.sync_data()),
            Target::Stream(_) => written,
        }
    }

    fn write_chunks(&mut self, chunks: Receiver<Chunk>) -> io::Result<()> {
        let mut _sync_guard = self.sync_periodically()?;
        let mut is_low = false;
        loop {
            match chunks.recv_timeout(RETRY_PERIOD) {
                Ok(Chunk::Bytes(bytes)) => self.write(&bytes)?,
                Ok(Chunk::NextFile) => match self.next_file() {
                    Ok(()) => _sync_guard = self.sync_periodically()?,
                    // Two parts in one file are a trace too.
                    Err(error) => {
                        let text = format!(
                            "{} cannot be rotated, so it grows on: {error}",
                            self.name.display()
                        );
                        self.hub.note(Level::WARNING, &text);
                    }
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }

            if self.is_below(self.min_free.unwrap_or(0).saturating_mul(2)) {
                self.give_up_space();
            }
            is_low = self.is_low_on_space(is_low);
            if is_low {
                self.subscription.pause(HoleCause::DISK_FULL);
            } else {
                self.subscription.resume();
            }
        }
    }

    fn next_file(&mut self) -> io::Result<()> {
        self.restore_files();
        self.file().sync_data()?;
        if !output_file::is_at(&self.parts.base, self.file()) {
            return Err(io::Error::other("another file has its name"));
        }
        let numbered = self.parts.number_base()?;
        let file = match output_file::create_next_part(&self.parts.base) {
            Ok(file) => file,
            Err(error) => {
                std::fs::rename(numbered, &self.parts.base)?;
                return Err(error);
            }
        };

        let next = if self.status.bytes.load(Relaxed) < MAX_SPARE_BYTES {
            KeptFile::with_spare(file, &self.parts.base)
        } else {
            KeptFile::new(file, &self.parts.base)
        };
        if let Target::File(mut part) = std::mem::replace(&mut self.target, Target::File(next)) {
            // A reader takes a locked file to be growing.
            let _ = part.file.unlock();
            part.drop_spare();
            part.path = numbered;
            self.kept_parts.push_back(part);
        }
        self.status.rotations.fetch_add(1, Relaxed);

        if let Err(error) = self.parts.remove_oldest() {
            self.hub.note(
                Level::WARNING,
                &format!("old files cannot be removed for --keep: {error}"),
            );
        }
        self.forget_removed_parts();
        self.release_parts(MAX_KEPT_PARTS);
        Ok(())
    }

    /// Counts the parts that have gone while the newest file stayed, for the closing line. They
    /// were removed on purpose, by `--keep` or by a job that ships logs, and are not written again.
    fn forget_removed_parts(&mut self) {
        let before = self.kept_parts.len() + self.released_parts.len();
        self.kept_parts.retain(KeptFile::is_in_place);
        self.released_parts.retain(|part| part.exists());
        let removed = before - self.kept_parts.len() - self.released_parts.len();
        self.status.removed_parts.fetch_add(removed as u64, Relaxed);
    }

    /// Closes all but the newest `keep` of the rotated files.
    fn release_parts(&mut self, keep: usize) {
        let surplus = self.kept_parts.len().saturating_sub(keep);
        self.released_parts
            .extend(self.kept_parts.drain(..surplus).map(|part| part.path));
    }

    /// Frees the room that is taken by the spare, and by removed files that are still open.
    fn give_up_space(&mut self) {
        self.release_parts(0);
        if let Target::File(kept) = &mut self.target {
            kept.drop_spare();
        }
    }

    /// If the newest file has been removed or replaced, writes it again, and the earlier ones that
    /// went with it.
    fn restore_files(&mut self) {
        let Target::File(newest) = &mut self.target else {
            return;
        };
        let outcome = newest.restore(&self.status.bytes_with_repairs);
        if matches!(outcome, Ok(None)) {
            return;
        }

        let mut gone_parts = self
            .released_parts
            .extract_if(.., |part| !part.exists())
            .count() as u64;
        for part in &mut self.kept_parts {
            if part.restore(&self.status.bytes_with_repairs).is_err() {
                gone_parts += 1;
            }
            let _ = part.file.unlock();
        }

        let mut repairs = self.status.repairs.lock();
        repairs.moved_to = if newest.path == self.parts.base {
            None
        } else {
            Some(newest.path.clone())
        };
        repairs.is_gone = outcome.is_err();
        match outcome {
            Ok(message) => repairs.messages.extend(message),
            Err(error) => {
                repairs.loss = Some(format!(
                    "it was removed, and cannot be written again: {error:#}"
                ))
            }
        }
        if newest.has_lost_its_start {
            repairs.loss =
                Some("another program overwrote it, so all before that is lost".to_owned());
        } else if gone_parts > 0 {
            let files = printable::counted(gone_parts, "earlier file");
            let were = messages::agreeing(gone_parts, "was", "were");
            repairs.loss = Some(format!("{files} {were} removed for good"));
        }
    }

    /// Writes all the bytes. A write that fails is tried again, since someone may make room.
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = match &mut self.target {
                Target::File(kept) => {
                    if self.status.bytes.load(Relaxed) > MAX_SPARE_BYTES {
                        kept.drop_spare();
                    }
                    kept.write(bytes)
                }
                Target::Stream(file) => file.write(bytes),
            };
            match written {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    bytes = &bytes[written..];
                    self.status.bytes.fetch_add(written as u64, Relaxed);
                    self.status
                        .bytes_with_repairs
                        .fetch_add(written as u64, Relaxed);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if self.status.is_closing.load(Relaxed) => return Err(error),
                Err(error) => {
                    self.give_up_space();
                    self.subscription.pause(HoleCause::DISK_FULL);
                    self.warn(&format!("cannot be written: {error}"));
                    std::thread::sleep(RETRY_PERIOD);
                }
            }
        }
        Ok(())
    }

    fn is_below(&self, free_bytes: u64) -> bool {
        self.min_free.is_some()
            && DiskSpace::of(self.file()).is_some_and(|space| space.free < free_bytes)
    }

    fn is_low_on_space(&self, was_low: bool) -> bool {
        let min_free = self.min_free.unwrap_or(0);
        // Writing resumes only with some room to spare, so that it does not pause again at once.
        let limit = if was_low {
            min_free.saturating_add(min_free / 8)
        } else {
            min_free
        };
        let is_low = self.is_below(limit);
        if is_low && !was_low {
            self.warn(&format!(
                "is on a disk with less than {} free (--min-free)",
                messages::size(min_free)
            ));
        }
        is_low
    }

    fn warn(&self, trouble: &str) {
        let text = format!(
            "{} {trouble}. Events are dropped and counted until there is room",
            self.name.display()
        );
        self.hub.note(Level::WARNING, &text);
    }

    /// Syncs the file on another thread until the returned guard is dropped. Syncing can take
    /// seconds on an SD card, so it must not stand in the way of writing.
    fn sync_periodically(&self) -> io::Result<mpsc::Sender<()>> {
        let (guard, stopped) = mpsc::channel();
        let file = self.file().try_clone()?;
        let status = self.status.clone();
        let mut synced = 0;
        thread::spawn("sync", move || {
            while stopped.recv_timeout(SYNC_PERIOD) == Err(RecvTimeoutError::Timeout) {
                let written = status.bytes.load(Relaxed);
                if written > synced && file.sync_data().is_ok() {
                    synced = written;
                }
            }
        })?;
        Ok(guard)
    }
}
