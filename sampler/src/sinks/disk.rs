//! Writes encoded bytes from a thread of its own, watches the free space, and makes the bytes durable.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use wire::codes::{HoleCause, Level};

use super::backlog::Chunk;
use super::kept_file::KeptFile;
use super::output::{self, Output};
use super::series::Series;
use crate::hub::{Hub, Subscription};
use crate::report::{self, size};

/// Boards lose power without warning.
const SYNC_PERIOD: Duration = Duration::from_secs(1);

const RETRY_PERIOD: Duration = Duration::from_millis(250);

/// How much of a recording is written twice. A job that overwrites its output mostly does so at its start, and a
/// service must not wear out an SD card twice as fast.
const MAX_SPARE_BYTES: u64 = 64_000_000;

/// Rotated files that are kept open, in case their folder is removed.
const MAX_KEPT_PARTS: usize = 256;

/// What the rest of the sampler can see of the writing.
#[derive(Default)]
pub struct Progress {
    pub bytes: AtomicU64,
    /// Like `bytes`, with those that were written again.
    pub work: AtomicU64,
    /// How often a new file has been begun.
    pub turns: AtomicU64,
    /// Earlier files of this recording that are no longer there.
    pub removed_parts: AtomicU64,
    /// Set when the recording is over, so that a write that fails is not tried for ever.
    pub closing: AtomicBool,
    pub repairs: Mutex<Repairs>,
}

/// What was done about files that were removed or replaced.
#[derive(Default)]
pub struct Repairs {
    /// Lines for the user.
    pub news: Vec<String>,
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

pub struct Disk {
    target: Target,
    /// As the user wrote it.
    name: PathBuf,
    min_free: Option<u64>,
    parts: Series,
    /// The newest rotated files, oldest first.
    kept_parts: VecDeque<KeptFile>,
    /// The rotated files that are no longer kept open.
    released_parts: Vec<PathBuf>,
    hub: Arc<Hub>,
    subscription: Subscription,
    progress: Arc<Progress>,
}

impl Disk {
    pub fn new(
        output: Output,
        parts: &Series,
        hub: Arc<Hub>,
        subscription: Subscription,
        progress: Arc<Progress>,
    ) -> Self {
        let parts = parts.absolute();
        let target = match output.min_free {
            Some(_) => Target::File(KeptFile::new(output.file, &parts.base, true)),
            None => Target::Stream(output.file),
        };
        Disk {
            target,
            name: output.path,
            min_free: output.min_free,
            parts,
            kept_parts: VecDeque::new(),
            released_parts: Vec::new(),
            hub,
            subscription,
            progress,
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
        self.put_back();
        self.forget_removed_parts();
        match self.target {
            Target::File(kept) => written.and_then(|()| kept.file.sync_data()),
            Target::Stream(_) => written,
        }
    }

    fn write_chunks(&mut self, chunks: Receiver<Chunk>) -> io::Result<()> {
        let mut _syncing = self.sync_periodically()?;
        let mut is_low = false;
        loop {
            match chunks.recv_timeout(RETRY_PERIOD) {
                Ok(Chunk::Bytes(bytes)) => self.write(&bytes)?,
                Ok(Chunk::NextFile) => match self.next_file() {
                    Ok(()) => _syncing = self.sync_periodically()?,
                    // Two parts in one file are a trace too.
                    Err(error) => {
                        let text = format!("{} cannot be rotated, so it grows on: {error}", self.name.display());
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
            self.subscription.pause(is_low.then_some(HoleCause::DISK_FULL));
        }
    }

    fn next_file(&mut self) -> io::Result<()> {
        self.put_back();
        self.file().sync_data()?;
        if !output::is_at(&self.parts.base, self.file()) {
            return Err(io::Error::other("another file has its name"));
        }
        let retired = self.parts.retire_base()?;
        let file = match output::successor(&self.parts.base) {
            Ok(file) => file,
            Err(error) => return std::fs::rename(retired, &self.parts.base).and(Err(error)),
        };
        let has_spare = self.progress.bytes.load(Relaxed) < MAX_SPARE_BYTES;
        let next = Target::File(KeptFile::new(file, &self.parts.base, has_spare));
        if let Target::File(mut part) = std::mem::replace(&mut self.target, next) {
            // A reader takes a locked file to be growing.
            let _ = part.file.unlock();
            part.drop_spare();
            part.path = retired;
            self.kept_parts.push_back(part);
        }
        self.progress.turns.fetch_add(1, Relaxed);
        if let Err(error) = self.parts.remove_oldest() {
            self.hub.note(Level::WARNING, &format!("old files cannot be removed for --keep: {error}"));
        }
        self.forget_removed_parts();
        self.release_parts(MAX_KEPT_PARTS);
        Ok(())
    }

    /// A part that has gone while the newest file stayed was removed on purpose: by `--keep`, or by a job that ships
    /// logs. It is not written again, but the closing line counts it.
    fn forget_removed_parts(&mut self) {
        let before = self.kept_parts.len() + self.released_parts.len();
        self.kept_parts.retain(KeptFile::is_in_place);
        self.released_parts.retain(|part| part.exists());
        let removed = before - self.kept_parts.len() - self.released_parts.len();
        self.progress.removed_parts.fetch_add(removed as u64, Relaxed);
    }

    fn release_parts(&mut self, keep: usize) {
        let surplus = self.kept_parts.len().saturating_sub(keep);
        self.released_parts.extend(self.kept_parts.drain(..surplus).map(|part| part.path));
    }

    /// Whatever is only kept in case of a removal takes room, and so does a removed file that is still open.
    fn give_up_space(&mut self) {
        self.release_parts(0);
        if let Target::File(kept) = &mut self.target {
            kept.drop_spare();
        }
    }

    /// If the newest file has been removed or replaced, writes it again, and the earlier ones that went with it.
    fn put_back(&mut self) {
        let Target::File(newest) = &mut self.target else { return };
        let outcome = newest.put_back(&self.progress.work);
        if matches!(outcome, Ok(None)) {
            return;
        }
        let mut gone_parts = self.released_parts.extract_if(.., |part| !part.exists()).count() as u64;
        for part in &mut self.kept_parts {
            gone_parts += u64::from(part.put_back(&self.progress.work).is_err());
            let _ = part.file.unlock();
        }
        let mut repairs = self.progress.repairs.lock().unwrap_or_else(PoisonError::into_inner);
        repairs.moved_to = Some(newest.path.clone()).filter(|path| *path != self.parts.base);
        repairs.is_gone = outcome.is_err();
        match outcome {
            Ok(news) => repairs.news.extend(news),
            Err(error) => repairs.loss = Some(format!("it was removed, and cannot be written again: {error:#}")),
        }
        if newest.has_lost_its_start {
            repairs.loss = Some("another program overwrote it, so all before that is lost".to_owned());
        } else if gone_parts > 0 {
            repairs.loss = Some(format!(
                "{} removed for good",
                report::count(gone_parts, "earlier file was", "earlier files were")
            ));
        }
    }

    /// Keeps what could not be written and tries again, since someone may make room.
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = match &mut self.target {
                Target::File(kept) => {
                    if self.progress.bytes.load(Relaxed) > MAX_SPARE_BYTES {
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
                    self.progress.bytes.fetch_add(written as u64, Relaxed);
                    self.progress.work.fetch_add(written as u64, Relaxed);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if self.progress.closing.load(Relaxed) => return Err(error),
                Err(error) => {
                    self.give_up_space();
                    self.subscription.pause(Some(HoleCause::DISK_FULL));
                    self.warn(&format!("cannot be written: {error}"));
                    std::thread::sleep(RETRY_PERIOD);
                }
            }
        }
        Ok(())
    }

    fn is_below(&self, free_bytes: u64) -> bool {
        self.min_free.is_some() && output::free_and_total(self.file()).is_some_and(|(free, _)| free < free_bytes)
    }

    fn is_low_on_space(&self, was_low: bool) -> bool {
        let min_free = self.min_free.unwrap_or(0);
        let is_low = self.is_below(if was_low { min_free.saturating_add(min_free / 8) } else { min_free });
        if is_low && !was_low {
            self.warn(&format!("is on a disk with less than {} free (--min-free)", size(min_free)));
        }
        is_low
    }

    fn warn(&self, trouble: &str) {
        let text = format!("{} {trouble}. Events are dropped and counted until there is room", self.name.display());
        self.hub.note(Level::WARNING, &text);
    }

    /// Syncing can take seconds on an SD card, so it must not stand in the way of writing. It stops with the guard.
    fn sync_periodically(&self) -> io::Result<mpsc::Sender<()>> {
        let (guard, stopped) = mpsc::channel();
        let file = self.file().try_clone()?;
        let progress = self.progress.clone();
        let mut synced = 0;
        std::thread::Builder::new().name("sync".into()).spawn(move || {
            while stopped.recv_timeout(SYNC_PERIOD) == Err(RecvTimeoutError::Timeout) {
                let written = progress.bytes.load(Relaxed);
                if written > synced && file.sync_data().is_ok() {
                    synced = written;
                }
            }
        })?;
        Ok(guard)
    }
}
