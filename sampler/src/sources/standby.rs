//! Wakes every probe that sleeps in a standby folder, now or later.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wire::probe::standby::EXTENSION;

use super::census::Census;
use super::probes::{self, MAX_CONNECTIONS, Probes, Served, Setup};
use crate::runtime_dir::{self, FolderWatch};
use crate::wait;

/// A process that starts while a sampler watches waits for its call. A new socket in one of our own folders is noticed
/// at once, and elsewhere within this time.
const LOOK_PERIOD: Duration = Duration::from_millis(100);

/// Anyone can keep a shared folder changing.
const MIN_LOOK_PERIOD: Duration = Duration::from_millis(5);

/// Between calls to a probe that another sampler has.
const RETRY_PERIOD: Duration = Duration::from_millis(500);

/// Anyone can fill a shared folder.
const MAX_ENTRIES: usize = 16_384;

/// The device and inode of a folder, which several paths may lead to, and a name in it.
type Address = ((u64, u64), OsString);

enum Contact {
    Open(Served),
    Waiting(Instant),
    /// It sent what cannot be read.
    Unfit,
}

pub fn watch(setup: Setup, sysroot: &Path) -> std::io::Result<Probes> {
    let setup = Arc::new(setup);
    let mut census = Census::new(setup.hub.clone(), sysroot);
    Probes::spawn(move |alarm| {
        let mut watcher =
            Watcher { setup, contacts: HashMap::new(), presence: HashMap::new(), watch: FolderWatch::new() };
        wait::until_readable([alarm.as_fd()], watcher.setup.hub.until_begin());
        while !wait::until_readable([alarm.as_fd()], Duration::ZERO) {
            watcher.look(census.folders());
            census.take_if_due(&watcher.reached_pids());
            std::thread::sleep(MIN_LOOK_PERIOD);
            wait::until_readable([alarm.as_fd()].into_iter().chain(watcher.watch.descriptor()), LOOK_PERIOD);
        }
        let open = |contact| if let Contact::Open(served) = contact { Some(served) } else { None };
        watcher.contacts.into_values().filter_map(open).collect()
    })
}

struct Watcher {
    setup: Arc<Setup>,
    contacts: HashMap<Address, Contact>,
    /// Locked files, by which a starting probe knows that a call is coming.
    presence: HashMap<PathBuf, Option<File>>,
    watch: FolderWatch,
}

impl Watcher {
    fn look(&mut self, others: Vec<PathBuf>) {
        let own = runtime_dir::standby_folders();
        self.watch.clear();
        // A folder that has been cleaned and made again has a new file.
        let is_in_place = |file: &File| file.metadata().is_ok_and(|file| file.nlink() > 0);
        self.presence.retain(|_, file| file.as_ref().is_some_and(is_in_place));
        for folder in &own {
            self.watch.add(folder);
            self.presence.entry(folder.clone()).or_insert_with(|| runtime_dir::announce_presence(folder));
        }
        let (mut folders, mut present) = (HashSet::new(), HashSet::new());
        for path in own.iter().chain(&others) {
            let Ok(folder) = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path) else { continue };
            let identity = folder.metadata().map(|folder| (folder.dev(), folder.ino()));
            let Some(identity) = identity.ok().filter(|&identity| folders.insert(identity)) else { continue };
            let entries = path.read_dir().into_iter().flatten().flatten().take(MAX_ENTRIES);
            for entry in entries.filter(|entry| entry.path().extension().is_some_and(|it| it == EXTENSION)) {
                let address = (identity, entry.file_name());
                self.attend(&address, &folder, &entry, own.contains(path));
                present.insert(address);
            }
        }
        let is_running = |contact: &Contact| matches!(contact, Contact::Open(served) if !served.is_finished());
        self.contacts.retain(|address, contact| is_running(contact) || present.contains(address));
    }

    fn attend(&mut self, address: &Address, folder: &File, entry: &std::fs::DirEntry, is_own: bool) {
        let later = || Contact::Waiting(Instant::now() + RETRY_PERIOD);
        let contact = match self.contacts.remove(address) {
            Some(Contact::Open(served)) if served.is_finished() => {
                if served.was_readable() {
                    later()
                } else {
                    Contact::Unfit
                }
            }
            Some(Contact::Waiting(time)) if time > Instant::now() => Contact::Waiting(time),
            Some(Contact::Waiting(_)) | None => self.call(folder, entry, is_own).map_or_else(later, Contact::Open),
            Some(unchanged) => unchanged,
        };
        self.contacts.insert(address.clone(), contact);
    }

    fn call(&self, folder: &File, entry: &std::fs::DirEntry, is_own: bool) -> Option<Served> {
        if self.contacts.values().filter(|contact| matches!(contact, Contact::Open(_))).count() >= MAX_CONNECTIONS {
            probes::note_overflow(&self.setup.hub);
            return None;
        }
        let owner = entry.metadata().ok().filter(|file| file.file_type().is_socket())?.uid();
        // The way into another mount namespace can be too long for a socket's address.
        let short = || Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(entry.file_name());
        let Ok(socket) = runtime_dir::connect(&if is_own { entry.path() } else { short() }) else {
            if is_own {
                runtime_dir::remove_dead_probe(&entry.path());
            }
            return None;
        };
        // Otherwise the name was swapped for a link to some other program's socket.
        local::peer_of(&socket).filter(|&(_, uid)| uid == owner)?;
        probes::serve(socket, &self.setup)
    }

    fn reached_pids(&self) -> HashSet<u32> {
        let pid = |contact: &Contact| if let Contact::Open(served) = contact { Some(served.pid) } else { None };
        self.contacts.values().filter_map(pid).collect()
    }
}
