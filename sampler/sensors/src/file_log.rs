//! Remembers which of a machine's files the sensors looked at and what they found, so that it can be played back.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fixture::Entry;

use crate::sensor::Missing;

/// The files by their paths from the machine's root. Clones share them.
#[derive(Clone, Default)]
pub struct FileLog(Arc<Mutex<BTreeMap<String, Entry>>>);

impl FileLog {
    /// What is known so far. Links have been followed, so there are none.
    pub fn files(&self) -> BTreeMap<String, Entry> {
        let mut files = self.lock().clone();
        let paths: Vec<String> = files.keys().cloned().collect();
        // A folder needs no entry if something inside it has one. A closed folder stands for all that it holds.
        for path in &paths {
            for folder in fixture::folders_of(path) {
                let is_closed = files.get(folder) == Some(&Entry::Closed);
                files.remove(if is_closed { path.as_str() } else { folder });
            }
        }
        files
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn exists(&self, path: &Path) {
        self.lock().entry(key(path)).or_insert(Entry::Unread);
    }

    /// A file counts as hanging until its first reading has returned.
    pub(crate) fn starts_reading(&self, path: &Path) {
        let mut files = self.lock();
        let entry = files.entry(key(path)).or_insert(Entry::Unread);
        if *entry == Entry::Unread {
            *entry = Entry::Hangs;
        }
    }

    pub(crate) fn has_read(&self, root: &Path, path: &Path, text: Result<&str, Missing>) {
        match text {
            Ok(text) => self.set(path, Entry::Text(text.to_owned())),
            Err(Missing::Denied) => self.was_refused(root, path),
            // A path through a file fails too, and there is nothing at its end.
            Err(Missing::Failed) if root.join(path).exists() => self.set(path, Entry::Fails),
            Err(_) => _ = self.lock().remove(&key(path)),
        }
    }

    /// Notes the folder on the way that is closed, or else the file itself.
    pub(crate) fn was_refused(&self, root: &Path, path: &Path) {
        let is_hidden =
            |path: &&Path| root.join(path).try_exists().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        match path.ancestors().take_while(is_hidden).last().and_then(Path::parent) {
            Some(folder) if folder.as_os_str().is_empty() => _ = self.lock().remove(&key(path)),
            Some(folder) => self.set(folder, Entry::Closed),
            None => self.set(path, Entry::Denied),
        }
    }

    fn set(&self, path: &Path, entry: Entry) {
        self.lock().insert(key(path), entry);
    }
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
