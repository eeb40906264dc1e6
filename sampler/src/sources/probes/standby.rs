//! Wakes every probe that sleeps in a standby folder, now or later.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{DirEntry, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wire::probe::standby::EXTENSION;

use super::connection::ConnectionSettings;
use super::process_scan::ProcessScan;
use super::server::{self, ConnectionHandle, MAX_CONNECTIONS, ProbeServer};
use super::turns::Turns;
use crate::system::procfs::{self, FileId};
use crate::system::runtime_dir::watch::FolderWatch;
use crate::system::{runtime_dir, wait};

/// How often the folders are searched. A process that starts while a sampler watches waits to be
/// woken. A new socket in one of this user's own folders is noticed at once.
const SEARCH_PERIOD: Duration = Duration::from_millis(100);

/// The least time between two searches, since anyone can keep a shared folder changing.
const MIN_SEARCH_PERIOD: Duration = Duration::from_millis(5);

/// The time between two tries at a probe that another sampler has.
const RETRY_PERIOD: Duration = Duration::from_millis(500);

/// How many entries of a folder are looked at, since anyone can fill a shared folder.
const MAX_ENTRIES: usize = 16_384;

/// What tells a probe's socket from all others, although several paths may lead to its folder.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SocketId {
    folder: FileId,
    name: OsString,
}

enum ProbeState {
    Connected(ConnectionHandle),
    /// The probe is tried again at this time.
    RetryAt(Instant),
    /// The probe has sent what cannot be read, and is left alone.
    Unreadable,
}

impl ProbeState {
    fn retry_later() -> Self {
        ProbeState::RetryAt(Instant::now() + RETRY_PERIOD)
    }

    fn connection(&self) -> Option<&ConnectionHandle> {
        match self {
            ProbeState::Connected(connection) => Some(connection),
            ProbeState::RetryAt(_) | ProbeState::Unreadable => None,
        }
    }
}

/// Starts the thread that finds and wakes probes.
pub fn watch(settings: ConnectionSettings, sysroot: &Path) -> std::io::Result<ProbeServer> {
    let scan = ProcessScan::new(settings.hub.clone(), sysroot);
    ProbeServer::spawn(move |stop| {
        let watcher = Watcher {
            settings: Arc::new(settings),
            probes: HashMap::new(),
            presence: HashMap::new(),
            is_present: false,
            watch: FolderWatch::new(),
        };
        watcher.run_until(stop, scan)
    })
}

struct Watcher {
    settings: Arc<ConnectionSettings>,
    probes: HashMap<SocketId, ProbeState>,
    /// For each own folder, the locked file by which a starting probe knows that it will be woken.
    presence: HashMap<PathBuf, File>,
    /// Whether starting probes should wait to be woken.
    is_present: bool,
    watch: FolderWatch,
}

/// A standby folder that is being searched.
struct OpenFolder {
    file: File,
    /// Whether the folder is one of this user's.
    is_own: bool,
}

impl Watcher {
    /// Serves probes until `stop` becomes readable, and returns the connections that are left.
    fn run_until(mut self, stop: &UnixStream, mut scan: ProcessScan) -> Vec<ConnectionHandle> {
        wait::until_readable([stop.as_fd()], self.settings.hub.until_begin());
        while !wait::until_readable([stop.as_fd()], Duration::ZERO) {
            let is_between_turns = self.until_next_turn().is_some();
            self.is_present = !is_between_turns
                && !self
                    .settings
                    .turns
                    .as_ref()
                    .is_some_and(|turns| turns.is_for_command);
            // After a turn, this lets go of the probes that had just begun to wait.
            self.search(&scan.standby_folders());
            if is_between_turns {
                self.wait_for_turn(stop);
                continue;
            }
            if self.is_present {
                let connected_pids = self
                    .connections()
                    .map(|connection| connection.pid)
                    .collect();
                scan.run_if_due(&connected_pids);
            }

            std::thread::sleep(MIN_SEARCH_PERIOD);
            wait::until_readable(
                [stop.as_fd()].into_iter().chain(self.watch.descriptor()),
                SEARCH_PERIOD,
            );
        }

        let mut connections = Vec::new();
        for state in self.probes.into_values() {
            if let ProbeState::Connected(connection) = state {
                connections.push(connection);
            }
        }
        connections
    }

    fn until_next_turn(&self) -> Option<Duration> {
        self.settings.turns.as_deref().and_then(Turns::until_next)
    }

    /// Waits for the next turn or for `stop`, and then makes every probe due for a call.
    fn wait_for_turn(&mut self, stop: &UnixStream) {
        while let Some(time) = self.until_next_turn() {
            if wait::until_readable([stop.as_fd()], time) {
                return;
            }
        }
        for (socket_id, state) in std::mem::take(&mut self.probes) {
            let state = match state {
                ProbeState::Connected(connection) if connection.is_finished() => {
                    if connection.join() {
                        ProbeState::RetryAt(Instant::now())
                    } else {
                        ProbeState::Unreadable
                    }
                }
                ProbeState::RetryAt(_) => ProbeState::RetryAt(Instant::now()),
                unchanged => unchanged,
            };
            self.probes.insert(socket_id, state);
        }
    }

    fn connections(&self) -> impl Iterator<Item = &ConnectionHandle> {
        self.probes.values().filter_map(ProbeState::connection)
    }

    /// Looks for probes in this user's own folders and in the others.
    fn search(&mut self, other_folders: &[PathBuf]) {
        let own_folders = runtime_dir::standby_folders();
        self.watch_own_folders(&own_folders);

        let mut searched = HashSet::new();
        let mut found = HashSet::new();
        for path in own_folders.iter().chain(other_folders) {
            let Ok(file) = File::options()
                .read(true)
                .custom_flags(libc::O_DIRECTORY)
                .open(path)
            else {
                continue;
            };
            let Ok(folder_id) = file.metadata().map(|folder| FileId::of(&folder)) else {
                continue;
            };
            if !searched.insert(folder_id) {
                continue;
            }

            let folder = OpenFolder {
                file,
                is_own: own_folders.contains(path),
            };
            for entry in procfs::entries(path).take(MAX_ENTRIES) {
                if entry
                    .path()
                    .extension()
                    .is_some_and(|extension| extension == EXTENSION)
                {
                    let socket_id = SocketId {
                        folder: folder_id,
                        name: entry.file_name(),
                    };
                    self.update(&socket_id, &folder, &entry);
                    found.insert(socket_id);
                }
            }
        }

        self.probes.retain(|socket_id, state| {
            let is_running = state
                .connection()
                .is_some_and(|connection| !connection.is_finished());
            is_running || found.contains(socket_id)
        });
    }

    fn watch_own_folders(&mut self, folders: &[PathBuf]) {
        self.watch.clear();
        // A folder that has been cleaned and made again has a new file.
        self.presence.retain(|_, file| {
            self.is_present && file.metadata().is_ok_and(|file| file.nlink() > 0)
        });
        for folder in folders {
            self.watch.add(folder);
            if self.is_present
                && !self.presence.contains_key(folder)
                && let Some(file) = runtime_dir::announce_presence(folder)
            {
                self.presence.insert(folder.clone(), file);
            }
        }
    }

    /// Connects to a probe if it is time to, and notices when a connection has ended.
    fn update(&mut self, socket_id: &SocketId, folder: &OpenFolder, entry: &DirEntry) {
        let state = match self.probes.remove(socket_id) {
            Some(ProbeState::Connected(connection)) if connection.is_finished() => {
                let was_readable = connection.join();
                if was_readable {
                    ProbeState::retry_later()
                } else {
                    ProbeState::Unreadable
                }
            }
            Some(ProbeState::RetryAt(time)) if time > Instant::now() => ProbeState::RetryAt(time),
            Some(ProbeState::RetryAt(_)) | None => match self.connect(folder, entry) {
                Some(connection) => ProbeState::Connected(connection),
                None => ProbeState::retry_later(),
            },
            Some(unchanged) => unchanged,
        };
        self.probes.insert(socket_id.clone(), state);
    }

    fn connect(&self, folder: &OpenFolder, entry: &DirEntry) -> Option<ConnectionHandle> {
        if self.connections().count() >= MAX_CONNECTIONS {
            server::warn_of_overflow(&self.settings.hub);
            return None;
        }
        if self
            .settings
            .turns
            .as_ref()
            .is_some_and(|turns| !turns.may_wake(&entry.file_name()))
        {
            return None;
        }
        let owner = entry
            .metadata()
            .ok()
            .filter(|file| file.file_type().is_socket())?
            .uid();
        let path = if folder.is_own {
            entry.path()
        } else {
            // The way into another mount namespace can be too long for a socket's address.
            Path::new(&format!("/proc/self/fd/{}", folder.file.as_raw_fd())).join(entry.file_name())
        };

        let Ok(socket) = runtime_dir::connect(&path) else {
            if folder.is_own {
                runtime_dir::remove_dead_probe(&path);
            }
            return None;
        };
        // Another uid means that the name was swapped for a link to some other program's socket.
        if local::peer_of(&socket)?.uid != owner {
            return None;
        }
        ConnectionHandle::serve(socket, &self.settings)
    }
}
