//! The folder that holds the extracted probe and the sockets.
//!
//! The folder belongs to this user, and nobody else can write to it or list it. Others may pass
//! through it, so that a program which root starts under another account can still load the probe
//! and reach its socket.

pub mod listener;
pub mod watch;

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

use super::{procfs, sudo};

/// The probe's file name. It follows from the contents, so that a process of an earlier release
/// keeps its own.
const PROBE_NAME: &str = concat!("libgptui-probe-", env!("PROBE_HASH"), ".so");

/// The environment variable with which the user names the folder.
pub const VARIABLE: &str = "GPTUI_DIR";

/// The limit for the folder's path, since a socket's whole path may have only 107 bytes.
const MAX_FOLDER_BYTES: usize = 64;

const STANDBY: &str = "standby";

/// Unpacks the probe's library, which the sampler holds compressed.
pub fn probe_library() -> Vec<u8> {
    const PACKED: &[u8] = include_bytes!(env!("PACKED_PROBE"));
    let length = env!("PROBE_BYTES")
        .parse()
        .expect("the build script gives a number");
    zstd::bulk::decompress(PACKED, length).expect("the build script has compressed the probe")
}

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

    /// Prepares a folder whose paths can be pasted into other files. It outlives reboots and
    /// upgrades, and does not lie in /tmp, where another user could put a library of their own
    /// under the same name after a reboot.
    pub fn prepare_lasting() -> Result<Self> {
        let probe_name = format!("libgptui-probe-{}.so", std::env::consts::ARCH);
        Self::first_of(Vec::from_iter(lasting()), &probe_name)
    }

    fn first_of(candidates: Vec<PathBuf>, probe_name: &str) -> Result<Self> {
        let mut failures = Vec::new();
        if candidates.is_empty() {
            failures.push("HOME is not set".to_owned());
        }
        for path in candidates {
            match Self::prepare_at(&path, probe_name) {
                Ok(folder) => return Ok(folder),
                Err(error) => failures.push(format!("{}: {error}", path.display())),
            }
        }
        bail!(
            "there is no folder for the probe ({}). Set GPTUI_DIR to a short path that is writable \
             and not mounted noexec",
            failures.join("; ")
        )
    }

    fn prepare_at(path: &Path, probe_name: &str) -> Result<Self> {
        make_private(path)?;
        let probe = extract_probe(path, probe_name)?;
        let standby = make_standby(path)?;
        Ok(RuntimeDir {
            path: path.to_owned(),
            probe,
            standby,
        })
    }

    /// Puts the probe and the standby folder back after the folder has been cleaned.
    fn refill(&self) -> Result<()> {
        extract_probe(
            &self.path,
            &self.probe.file_name().unwrap_or_default().to_string_lossy(),
        )?;
        make_standby(&self.path)?;
        Ok(())
    }

    /// Removes the sockets of killed samplers.
    fn remove_dead_sockets(&self) {
        for path in procfs::entries(&self.path).map(|entry| entry.path()) {
            if path
                .extension()
                .is_some_and(|extension| extension == "sock")
                && is_dead(&path)
            {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Connects to a socket. Unlike `UnixStream::connect`, this does not wait for a listener that has
/// stopped accepting.
pub fn connect(path: &Path) -> std::io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = UnixStream::from(net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        flags,
        None,
    )?);
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    socket.set_nonblocking(false)?;
    Ok(socket)
}

/// The folders in which a sampler of this user may be.
pub fn existing() -> Vec<PathBuf> {
    let mut folders: Vec<_> = candidates()
        .into_iter()
        .filter(|path| is_private(path))
        .collect();
    folders.sort();
    folders.dedup();
    folders
}

/// This user's folders for sleeping probes.
pub fn standby_folders() -> Vec<PathBuf> {
    let folders = existing()
        .into_iter()
        .chain(lasting().filter(|folder| is_private(folder)));
    folders.map(|folder| folder.join(STANDBY)).collect()
}

/// Where root finds another user's probes, unless that user's sampler had to go elsewhere.
pub fn usual_standby_folder(uid: u32) -> Option<PathBuf> {
    if chosen().is_some() || !sudo::is_root() {
        return None;
    }
    Some(format!("/tmp/gptui-{uid}/{STANDBY}").into())
}

/// Lets starting probes know that a sampler watches `standby`, for as long as the file is open.
pub fn announce_presence(standby: &Path) -> Option<fs::File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = rustix::fs::open(standby.join(PRESENCE_FILE), flags, Mode::empty()).ok()?;
    rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared).ok()?;
    Some(file.into())
}

/// Asks a sleeping probe to put its socket back, in case its folder has been cleaned since it
/// started.
pub fn remind_probe(pid: u32) {
    // Most processes have no probe, so this mostly fails.
    let _ = send_reminder(pid);
}

fn send_reminder(pid: u32) -> std::io::Result<usize> {
    let address = SocketAddr::from_abstract_name(wire::probe::standby::reminder_name(pid))?;
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(&[], &address)
}

/// Removes the socket of a killed process.
pub fn remove_dead_probe(path: &Path) {
    static PREFIX: LazyLock<String> = LazyLock::new(local::boot_prefix);
    if path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
        && is_dead(path)
    {
        let _ = fs::remove_file(path);
    }
}

/// Whether nobody listens on a socket. This asks with the wrong type of socket, which a living
/// listener refuses differently, and never notices.
fn is_dead(path: &Path) -> bool {
    let answer = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
    answer.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}

/// Makes the folder for sleeping probes. Root's is open to all, as /tmp is, so that a service can
/// run as its own user.
fn make_standby(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(STANDBY);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)?;
    let presence = path.join(PRESENCE_FILE);
    if fs::File::create_new(&presence).is_ok() {
        fs::set_permissions(&presence, Permissions::from_mode(0o1644))?;
    }
    if sudo::is_root() {
        fs::set_permissions(&path, Permissions::from_mode(0o1777))?;
    }

    for entry in path.read_dir()?.flatten() {
        remove_dead_probe(&entry.path());
    }
    Ok(path)
}

pub fn is_our_probe(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libgptui-probe-"))
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The folder that the user has named in place of all others.
pub fn chosen() -> Option<PathBuf> {
    variable(VARIABLE).map(|chosen| std::path::absolute(&chosen).unwrap_or(chosen))
}

/// The folder that outlives reboots.
fn lasting() -> Option<PathBuf> {
    if let Some(chosen) = chosen() {
        return Some(chosen);
    }
    if sudo::is_root() {
        return Some("/var/lib/gptui".into());
    }
    let home = variable("HOME").filter(|home| home.is_absolute())?;
    Some(home.join(".gptui"))
}

/// The folders to try, in order. The first is the same for a login, a service and cron, so that
/// they find each other.
fn candidates() -> Vec<PathBuf> {
    if let Some(chosen) = chosen() {
        return vec![chosen];
    }
    let mut parents = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from).to_vec();
    parents.extend(variable("TMPDIR"));
    parents.extend(variable("XDG_RUNTIME_DIR"));
    parents.extend(variable("HOME").map(|home| home.join(".cache")));
    parents.extend(
        std::env::current_exe()
            .ok()
            .and_then(|program| Some(program.parent()?.to_owned())),
    );

    let mut folders = Vec::new();
    if sudo::is_root() {
        folders.push("/run/gptui".into());
    }
    for parent in parents.iter().filter(|parent| parent.is_absolute()) {
        folders.push(parent.join(format!("gptui-{}", sudo::own_uid())));
    }
    folders
}

/// Makes the folder if it is missing, and fails unless it is safe and fit for the probe.
fn make_private(path: &Path) -> Result<()> {
    if path.as_os_str().len() > MAX_FOLDER_BYTES {
        bail!("too long for a socket");
    }
    if !path.exists() {
        if path
            .parent()
            .is_some_and(|parent| rustix::fs::statvfs(parent).is_ok_and(is_noexec))
        {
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
    let uid = sudo::own_uid();
    fs::symlink_metadata(path)
        .is_ok_and(|folder| folder.is_dir() && folder.uid() == uid && folder.mode() & 0o022 == 0)
}

fn is_noexec(disk: rustix::fs::StatVfs) -> bool {
    disk.f_flag.contains(StatVfsMountFlags::NOEXEC)
}

/// Writes the probe, and renames it into place so that no program ever loads half of it.
fn extract_probe(folder: &Path, name: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    let probe = probe_library();
    if !fs::read(&path).is_ok_and(|bytes| bytes == probe) {
        let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
        fresh.write_all(&probe)?;
        fresh
            .as_file()
            .set_permissions(Permissions::from_mode(0o555))?;
        fresh.persist(&path)?;
    }
    Ok(path)
}
