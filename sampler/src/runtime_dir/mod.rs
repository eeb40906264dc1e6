//! The folder that holds the extracted probe and the sockets.
//!
//! It belongs to this user, and nobody else can write to it or list it. Others may pass through it, so that a
//! program which root starts under another account can still load the probe and reach its socket.

mod listener;
mod watch;

use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use rustix::fs::{FlockOperation, Mode, OFlags, StatVfsMountFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use wire::probe::standby::PRESENCE_FILE;

pub use listener::{Listener, SocketFile};
pub use watch::FolderWatch;

const PROBE: &[u8] = include_bytes!(env!("PROBE_LIBRARY"));

/// Named by its contents, so that a process of an earlier release keeps its own.
const PROBE_NAME: &str = concat!("libgptui-probe-", env!("PROBE_HASH"), ".so");

pub const VARIABLE: &str = "GPTUI_DIR";

/// A socket's whole path may have 107 bytes.
const LONGEST_FOLDER: usize = 64;

const STANDBY: &str = "standby";

#[derive(Clone)]
pub struct RuntimeDir {
    pub path: PathBuf,
    pub probe: PathBuf,
    /// Where sleeping probes put their sockets.
    pub standby: PathBuf,
}

impl RuntimeDir {
    /// Uses the first of the usual places that works, and extracts the probe there.
    pub fn prepare() -> Result<Self> {
        Self::first_of(candidates(), PROBE_NAME)
    }

    /// For paths that are pasted into other files. They outlive reboots and upgrades, and do not lie in /tmp, where
    /// another user could put a library of their own under the same name after a reboot.
    pub fn prepare_lasting() -> Result<Self> {
        Self::first_of(lasting().into_iter().collect(), &format!("libgptui-probe-{}.so", std::env::consts::ARCH))
    }

    fn first_of(candidates: Vec<PathBuf>, probe_name: &str) -> Result<Self> {
        let mut failures = Vec::from_iter(candidates.is_empty().then(|| "HOME is not set".to_owned()));
        for path in candidates {
            match make_private(&path).and_then(|()| Ok((extract_probe(&path, probe_name)?, make_standby(&path)?))) {
                Ok((probe, standby)) => return Ok(RuntimeDir { path, probe, standby }),
                Err(error) => failures.push(format!("{}: {error}", path.display())),
            }
        }
        bail!(
            "there is no folder for the probe ({}). Set GPTUI_DIR to a short path that is writable and not mounted noexec",
            failures.join("; ")
        )
    }

    /// Listens for probes, which under root may be any user's. Whoever accepts must check who is connecting.
    pub fn listen(&self, name: &str) -> std::io::Result<(Listener, SocketFile)> {
        Listener::bind(self, name, if rustix::process::geteuid().is_root() { 0o666 } else { 0o600 })
    }

    /// Fails with `AddrInUse` if a living sampler has the name.
    pub fn listen_privately(&self, name: &str) -> std::io::Result<(Listener, SocketFile)> {
        Listener::bind(self, name, 0o600)
    }

    /// Puts the probe and the standby folder back after the folder has been cleaned.
    fn refill(&self) -> Result<()> {
        extract_probe(&self.path, &self.probe.file_name().unwrap_or_default().to_string_lossy())?;
        make_standby(&self.path).map(drop)
    }

    /// Those of killed samplers.
    fn remove_dead_sockets(&self) {
        for path in self.path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.extension().is_some_and(|extension| extension == "sock") && is_dead(&path) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Unlike `UnixStream::connect`, this does not wait for a listener that has stopped accepting.
pub fn connect(path: &Path) -> std::io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = UnixStream::from(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?);
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    socket.set_nonblocking(false)?;
    Ok(socket)
}

/// The folders in which a sampler of this user may be.
pub fn existing() -> Vec<PathBuf> {
    let mut folders: Vec<_> = candidates().into_iter().filter(|path| is_private(path)).collect();
    folders.sort();
    folders.dedup();
    folders
}

/// This user's folders for sleeping probes.
pub fn standby_folders() -> Vec<PathBuf> {
    let folders = existing().into_iter().chain(lasting().filter(|folder| is_private(folder)));
    folders.map(|folder| folder.join(STANDBY)).collect()
}

/// Where root finds another user's probes, unless that user's sampler had to go elsewhere.
pub fn usual_standby_folder(uid: u32) -> Option<PathBuf> {
    (chosen().is_none() && rustix::process::geteuid().is_root()).then(|| format!("/tmp/gptui-{uid}/{STANDBY}").into())
}

/// Lets starting probes know that a sampler watches `standby`, for as long as the file is open.
pub fn announce_presence(standby: &Path) -> Option<fs::File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = rustix::fs::open(standby.join(PRESENCE_FILE), flags, Mode::empty()).ok()?;
    rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared).ok()?;
    Some(file.into())
}

/// Asks a sleeping probe to put its socket back, in case its folder has been cleaned since it started.
pub fn remind_probe(pid: u32) {
    let remind = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(&[], &SocketAddr::from_abstract_name(wire::probe::standby::reminder_name(pid))?)
    };
    // Most processes have no probe.
    let _: std::io::Result<usize> = remind();
}

/// Removes the socket of a killed process.
pub fn remove_dead_probe(path: &Path) {
    static PREFIX: LazyLock<String> = LazyLock::new(local::boot_prefix);
    if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())) && is_dead(path) {
        let _ = fs::remove_file(path);
    }
}

/// Asks with the wrong type of socket, which a living listener refuses differently, and never notices.
fn is_dead(path: &Path) -> bool {
    let answer = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
    answer.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}

/// Root's is open to all, as /tmp is, so that a service can run as its own user.
fn make_standby(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(STANDBY);
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let presence = path.join(PRESENCE_FILE);
    if fs::File::create_new(&presence).is_ok() {
        fs::set_permissions(&presence, Permissions::from_mode(0o1644))?;
    }
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(&path, Permissions::from_mode(0o1777))?;
    }
    path.read_dir()?.flatten().for_each(|entry| remove_dead_probe(&entry.path()));
    Ok(path)
}

pub fn is_our_probe(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libgptui-probe-"))
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folder that the user has named in place of all others.
pub fn chosen() -> Option<PathBuf> {
    variable(VARIABLE).map(|chosen| std::path::absolute(&chosen).unwrap_or(chosen))
}

fn lasting() -> Option<PathBuf> {
    let for_root = rustix::process::geteuid().is_root().then(|| PathBuf::from("/var/lib/gptui"));
    chosen().or(for_root).or_else(|| Some(variable("HOME").filter(|home| home.is_absolute())?.join(".gptui")))
}

/// The first is the same for a login, a service and cron, so that they find each other.
fn candidates() -> Vec<PathBuf> {
    if let Some(chosen) = chosen() {
        return vec![chosen];
    }
    let uid = rustix::process::geteuid();
    let shared = ["/tmp", "/var/tmp", "/dev/shm"].map(|folder| Some(PathBuf::from(folder)));
    let beside_us = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let own =
        [variable("TMPDIR"), variable("XDG_RUNTIME_DIR"), variable("HOME").map(|home| home.join(".cache")), beside_us];
    let parents = shared.into_iter().chain(own).flatten().filter(|parent| parent.is_absolute());
    let for_root = uid.is_root().then(|| PathBuf::from("/run/gptui"));
    for_root.into_iter().chain(parents.map(|parent| parent.join(format!("gptui-{}", uid.as_raw())))).collect()
}

fn make_private(path: &Path) -> Result<()> {
    if path.as_os_str().len() > LONGEST_FOLDER {
        bail!("too long for a socket");
    }
    if !path.exists() {
        if path.parent().is_some_and(|parent| rustix::fs::statvfs(parent).is_ok_and(is_noexec)) {
            bail!("mounted noexec");
        }
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o711))?;
    }
    if !is_private(path) {
        bail!("not a folder that only this user can write to");
    }
    if is_noexec(rustix::fs::statvfs(path)?) {
        bail!("mounted noexec");
    }
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

fn is_private(path: &Path) -> bool {
    let uid = rustix::process::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(|folder| folder.is_dir() && folder.uid() == uid && folder.mode() & 0o022 == 0)
}

fn is_noexec(disk: rustix::fs::StatVfs) -> bool {
    disk.f_flag.contains(StatVfsMountFlags::NOEXEC)
}

/// Renamed into place, so that no program ever loads half of it.
fn extract_probe(folder: &Path, name: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|bytes| bytes == PROBE) {
        let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
        fresh.write_all(PROBE)?;
        fresh.as_file().set_permissions(Permissions::from_mode(0o555))?;
        fresh.persist(&path)?;
    }
    Ok(path)
}
