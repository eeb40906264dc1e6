//! Keeps the index of a large trace between two runs of the viewer. `docs/viewer.md` describes it.
//!
//! The cache only saves time. So whatever goes wrong with it, the viewer works the index out again
//! and says nothing.

mod folder;

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use trace::{Contents, Feed, SavedIndex, View};
use twox_hash::XxHash64;

use self::folder::Folder;

/// A trace with fewer events than this is indexed in about a second.
const MIN_EVENTS: u64 = 10_000_000;

/// The indexes of all traces together take no more than this.
const MAX_BYTES: u64 = 2 << 30;

pub struct Cache {
    folder: Folder,
    min_events: u64,
    /// The running program. It is opened at the start, since an upgrade may replace it later.
    program: File,
    build: OnceLock<Option<u64>>,
}

impl Cache {
    /// The user's cache, unless it is turned off or has no place.
    pub fn of_user() -> Result<Option<Arc<Cache>>> {
        let setting = std::env::var_os("GPTUI_CACHE").unwrap_or_default();
        let min_events = match setting.to_str() {
            Some("" | "auto") => MIN_EVENTS,
            Some("always") => 0,
            Some("off") => return Ok(None),
            _ => bail!("GPTUI_CACHE is {setting:?}; set it to auto, always or off"),
        };
        Ok(Cache::new(min_events).map(Arc::new))
    }

    fn new(min_events: u64) -> Option<Cache> {
        let program =
            File::open("/proc/self/exe").or_else(|_| File::open(std::env::current_exe()?));
        Some(Cache {
            folder: Folder::of_user(MAX_BYTES)?,
            min_events,
            program: program.ok()?,
            build: OnceLock::new(),
        })
    }

    /// Has a feed look here for its trace's index.
    pub fn offer_to(self: &Arc<Self>, feed: &mut Feed) {
        let cache = self.clone();
        feed.restore_index(move |contents| {
            Some(SavedIndex {
                file: cache.folder.open(&cache.name_for(contents)?)?,
                build: cache.build()?,
            })
        });
    }

    /// Keeps the index of a trace, all of which has been analysed, unless it came from here.
    pub fn keep(&self, view: &View) {
        if !view.is_restored()
            && let Some(name) = view.contents().and_then(|contents| self.name_for(contents))
            && let Some(build) = self.build()
        {
            let _ = self.folder.put(&name, |out| view.save_index(build, out));
        }
    }

    /// The name of a trace's index, if the trace is large enough to have one. All builds use the
    /// same, so that an upgrade replaces the old indexes.
    fn name_for(&self, contents: Contents) -> Option<String> {
        (contents.events >= self.min_events).then(|| format!("{:016x}", contents.fingerprint))
    }

    /// A hash of the program's file. A version number would miss all changes between two releases.
    fn build(&self) -> Option<u64> {
        *self.build.get_or_init(|| hash(&self.program).ok())
    }
}

fn hash(mut file: &File) -> io::Result<u64> {
    let mut hasher = XxHash64::default();
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.write(&buffer[..length]);
    }
    Ok(hasher.finish())
}
