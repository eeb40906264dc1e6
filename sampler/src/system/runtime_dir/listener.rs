//! A socket in the runtime folder that comes back when the folder is cleaned, as `rm -r /tmp/*` in
//! a job's script does.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::RuntimeDir;
use crate::system::sudo;

/// How long a folder whose files are being removed gets to go as well. Putting a file back earlier
/// would make `rm -r` fail.
const REMOVAL_TIMEOUT: Duration = Duration::from_millis(50);

pub struct Listener {
    /// The listening socket, which does not block.
    pub socket: UnixListener,
    pub folder: RuntimeDir,
    path: PathBuf,
    mode: u32,
    /// Whether the [`SocketFile`] is still there.
    is_wanted: Arc<Mutex<bool>>,
}

/// Removes the socket's name for good when it is dropped.
pub struct SocketFile {
    pub path: PathBuf,
    is_wanted: Arc<Mutex<bool>>,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        *self.is_wanted.lock() = false;
        let _ = fs::remove_file(&self.path);
    }
}

impl Listener {
    /// How often to call [`restore`](Self::restore) where nothing tells of a removal.
    pub const CHECK_PERIOD: Duration = Duration::from_secs(1);

    /// Listens for probes, which under root may be any user's. Whoever accepts must check who
    /// connects.
    pub fn for_probes(folder: &RuntimeDir, name: &str) -> io::Result<(Self, SocketFile)> {
        let mode = if sudo::is_root() { 0o666 } else { 0o600 };
        Listener::bind(folder, name, mode)
    }

    /// Listens for this user alone. Fails with `AddrInUse` if a living sampler has the name.
    pub fn for_own_user(folder: &RuntimeDir, name: &str) -> io::Result<(Self, SocketFile)> {
        Listener::bind(folder, name, 0o600)
    }

    fn bind(folder: &RuntimeDir, name: &str, mode: u32) -> io::Result<(Self, SocketFile)> {
        let path = folder.path.join(name);
        let socket = bind(folder, &path, mode)?;
        let is_wanted = Arc::new(Mutex::new(true));
        let file = SocketFile {
            path: path.clone(),
            is_wanted: is_wanted.clone(),
        };
        Ok((
            Listener {
                socket,
                folder: folder.clone(),
                path,
                mode,
                is_wanted,
            },
            file,
        ))
    }

    /// Makes the folder, the socket and the probe again if any is missing, and says whether one
    /// was. Connections that have not been accepted are lost with the old socket.
    pub fn restore(&mut self) -> Result<bool> {
        let is_wanted = self.is_wanted.lock();
        if !*is_wanted || (self.path.exists() && self.folder.probe.exists()) {
            return Ok(false);
        }

        let began = Instant::now();
        while self.folder.path.exists() && began.elapsed() < REMOVAL_TIMEOUT {
            std::thread::sleep(Duration::from_micros(100));
        }

        super::make_private(&self.folder.path)?;
        // The socket comes first: a program that finds the probe connects at once.
        if !self.path.exists() {
            self.socket = bind(&self.folder, &self.path, self.mode)?;
        }
        self.folder.refill()?;
        Ok(true)
    }
}

fn bind(folder: &RuntimeDir, path: &std::path::Path, mode: u32) -> io::Result<UnixListener> {
    // Without the lock, the socket of a sampler that is about to listen could be taken for a dead
    // one.
    let folder_lock = fs::File::open(&folder.path)?;
    let _ = folder_lock.lock();
    folder.remove_dead_sockets();
    let socket = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
