//! Finds the socket on which one process's probe sleeps, wherever that is.
//!
//! `/proc/PID/net/unix` has the path at which each socket was made, and the probe's is named after
//! its process. Anyone could make a socket of that name, so it counts only if the kernel says that
//! this very process listens on it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};

use inject::Process;
use wire::probe::standby::EXTENSION;

use crate::system::{in_root, runtime_dir};

/// How many paths of the right form are tried.
const MAX_PATHS: usize = 64;

/// Wakes the process's probe.
pub fn connect(process: &Process) -> Option<UnixStream> {
    let mut sockets = find(process)
        .into_iter()
        .filter_map(|file| runtime_dir::connect(&path_of(&file)).ok());
    let theirs = sockets
        .find(|socket| local::peer_of(socket).is_some_and(|peer| peer.pid as u32 == process.pid));
    // Until the process has ended, nobody else can have its pid.
    theirs.filter(|_| !process.has_ended())
}

/// The sockets that could be the probe's, and that we may connect to. Nothing is woken.
pub fn find(process: &Process) -> Vec<File> {
    let mut sockets = Vec::new();
    for path in listed_paths(process).into_iter().take(MAX_PATHS) {
        let mut found = in_root::find(&process.path("root"), &path).ok();
        // A container's root is closed to an ordinary user, whose folder is mounted there.
        for folder in runtime_dir::standby_folders() {
            found = found.or_else(|| in_root::find(&folder, path.file_name()?.as_ref()).ok());
        }
        sockets.extend(found.filter(is_listening));
    }
    if sockets.is_empty() {
        runtime_dir::remind_probe(process.pid);
    }
    sockets
}

/// The paths, as the process sees them, of the sockets that are named as its probe's would be.
fn listed_paths(process: &Process) -> BTreeSet<PathBuf> {
    let own_pid = process
        .status()
        .numbers("NSpid")
        .pop()
        .unwrap_or(process.pid.into());
    let namespace = process
        .path("ns/pid")
        .metadata()
        .map(|namespace| format!("{:x}", namespace.ino() as u32));
    // A probe renames its socket once it listens, which this list does not show.
    let ending = format!("{}-{own_pid}.new", namespace.unwrap_or_default());

    let listing = std::fs::read(process.path("net/unix")).unwrap_or_default();
    let mut paths = BTreeSet::new();
    for line in listing
        .split(|&byte| byte == b'\n')
        .filter(|line| line.ends_with(ending.as_bytes()))
    {
        if let Some(start) = line.iter().position(|&byte| byte == b'/') {
            paths.insert(Path::new(OsStr::from_bytes(&line[start..])).with_extension(EXTENSION));
        }
    }
    paths
}

/// Asks with the wrong type of socket, which a listener never notices.
fn is_listening(file: &File) -> bool {
    let answer = UnixDatagram::unbound().and_then(|socket| socket.connect(path_of(file)));
    answer.is_err_and(|error| error.raw_os_error() == Some(libc::EPROTOTYPE))
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
