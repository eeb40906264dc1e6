//! Collects failures of the disk while the viewer runs. They do not close it, since what it holds
//! may not be had again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use trace::{Error, View};

use crate::messages::say;

/// The first failure of each kind. Clones share them, so that the reader's thread can have one.
#[derive(Clone, Default)]
pub struct DiskErrors(Arc<Mutex<Messages>>);

#[derive(Default)]
struct Messages {
    /// Why the copy for `--save` has stopped.
    copy: Option<String>,
    /// Why events could not be kept in the temporary file.
    spool: Option<String>,
    /// Why the source could not be read to its end.
    reader: Option<String>,
    /// The newest of these, until it has been on the screen.
    unseen: Option<String>,
}

impl DiskErrors {
    fn lock(&self) -> MutexGuard<'_, Messages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that the copy or the temporary file could not be written.
    pub fn note_write(&self, error: Error) {
        let messages = &mut *self.lock();
        let is_of_copy = matches!(error, Error::Copy(_));
        let text = match error {
            Error::Copy(cause) => format!("--save has stopped, so its file lacks the end: {cause}"),
            other => format!("events are missing here: {other}"),
        };
        let slot = if is_of_copy {
            &mut messages.copy
        } else {
            &mut messages.spool
        };
        if slot.is_none() {
            *slot = Some(text.clone());
            messages.unseen = Some(text);
        }
    }

    /// Notes the error that ended the reader, if it is the disk's and what was read before it is
    /// worth showing. Any other error is passed on.
    pub fn note_read(&self, error: anyhow::Error, view: &View) -> Result<()> {
        let is_of_disk = matches!(error.downcast_ref(), Some(Error::Spool(_) | Error::Read(_)));
        if !is_of_disk || !view.has_begun() {
            return Err(error);
        }
        let mut messages = self.lock();
        messages.reader = Some(format!("{error:#}"));
        messages.unseen = messages.reader.clone();
        Ok(())
    }

    /// Gives the newest failure, once.
    pub fn take_unseen(&self) -> Option<String> {
        self.lock().unseen.take()
    }

    /// Whether the copy for `--save` lacks its end.
    pub fn has_lost_copy(&self) -> bool {
        self.lock().copy.is_some()
    }

    /// Writes all failures to stderr, and returns whether there were any.
    pub fn say_all(&self) -> bool {
        let messages = self.lock();
        let texts: Vec<&String> = [&messages.spool, &messages.reader, &messages.copy]
            .into_iter()
            .flatten()
            .collect();
        for text in &texts {
            say(text);
        }
        !texts.is_empty()
    }
}
