//! Remembers which of a machine's files the sensors looked at and what they found, so that the
//! machine can be played back.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fixture::Entry;

use crate::reading::ReadError;

/// The files that the sensors looked at, by their paths from the machine's root. Clones share them.
#[derive(Clone, Default)]
pub struct FileLog(Arc<Mutex<BTreeMap<String, Entry>>>);

impl FileLog {
    /// The files that are known so far. Links have been followed, so there are none.
    pub fn files(&self) -> BTreeMap<String, Entry> {
        let mut files = self.lock().clone();
        let paths: Vec<String> = files.keys().cloned().collect();
        for path in &paths {
            for folder in fixture::folders_of(path) {
                if files.get(folder) == Some(&Entry::Closed) {
                    // A closed folder stands for all that it holds.
                    files.remove(path);
                } else {
                    // A folder needs no entry if something inside it has one.
                    files.remove(folder);
                }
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

    /// Notes the file as hanging, until its first reading has returned.
    pub(crate) fn starts_reading(&self, path: &Path) {
        let mut files = self.lock();
        let entry = files.entry(key(path)).or_insert(Entry::Unread);
        if *entry == Entry::Unread {
            *entry = Entry::Hangs;
        }
    }

    pub(crate) fn has_read(&self, root: &Path, path: &Path, text: Result<&str, ReadError>) {
        match text {
            Ok(text) => self.set(path, Entry::Text(text.to_owned())),
            Err(ReadError::Denied) => self.was_refused(root, path),
            // A path through a file fails too, and there is nothing at its end.
            Err(ReadError::Failed) if root.join(path).exists() => self.set(path, Entry::Fails),
            Err(_) => self.remove(path),
        }
    }

    /// Notes the folder on the way that is closed, or else the file itself.
    pub(crate) fn was_refused(&self, root: &Path, path: &Path) {
        let hidden = path
            .ancestors()
            .take_while(|ancestor| is_behind_closed_folder(&root.join(ancestor)));
        match hidden.last().and_then(Path::parent) {
            Some(folder) if folder.as_os_str().is_empty() => self.remove(path),
            Some(folder) => self.set(folder, Entry::Closed),
            None => self.set(path, Entry::Denied),
        }
    }

    fn set(&self, path: &Path, entry: Entry) {
        self.lock().insert(key(path), entry);
    }

    fn remove(&self, path: &Path) {
        self.lock().remove(&key(path));
    }
}

/// Whether a folder on the way to `path` is closed to this user.
pub(crate) fn is_behind_closed_folder(path: &Path) -> bool {
    path.try_exists()
        .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
