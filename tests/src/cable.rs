//! A serial cable made of two real ptys, which carries bytes no faster than its baud rate.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};

const STEP: Duration = Duration::from_millis(5);

pub struct Cable {
    /// Links to the two ports, as udev makes them.
    pub node: PathBuf,
    pub viewer: PathBuf,
    ends: Arc<Mutex<Ends>>,
}

struct Ends {
    node: OwnedFd,
    viewer: Option<OwnedFd>,
    /// When the node's bytes were taken, and how many.
    carried: Vec<(Instant, usize)>,
    is_jetson_console: bool,
}

/// The driver of `ttyTCU0` puts CR before every LF, below termios. Its multiplexer takes 0xFF as a command, and a
/// terminal server on the way may take XON and XOFF.
fn through_jetson_console(bytes: &[u8]) -> Vec<u8> {
    let mut changed = Vec::new();
    for &byte in bytes {
        match byte {
            b'\n' => changed.extend(b"\r\n"),
            0x11 | 0x13 | 0xff => {}
            _ => changed.push(byte),
        }
    }
    changed
}

/// A raw port is as a driver leaves it to a program that has set it up. The other kind is ready for a login.
fn port(link: &Path, is_raw: bool) -> OwnedFd {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).expect("a pty");
    pty::unlockpt(&master).expect("an unlocked pty");
    let slave = pty::ioctl_tiocgptpeer(&master, flags).expect("the pty's other end");
    let mut settings = termios::tcgetattr(&slave).expect("settings");
    settings.set_speed(115_200).expect("a speed");
    if is_raw {
        settings.make_raw();
    }
    termios::tcsetattr(&slave, OptionalActions::Now, &settings).expect("settings");
    rustix::io::ioctl_fionbio(&master, true).expect("no blocking");
    let name = pty::ptsname(&master, Vec::new()).expect("a name");
    std::os::unix::fs::symlink(name.to_str().expect("a path"), link).expect("a link");
    master
}

/// What nobody listens to is lost, as on a wire.
fn deliver(port: Option<&OwnedFd>, bytes: &[u8]) {
    let Some(port) = port else { return };
    let mut state = [PollFd::new(port, PollFlags::OUT)];
    if poll(&mut state, Some(&Timespec::default())).is_ok() && !state[0].revents().contains(PollFlags::HUP) {
        let _ = rustix::io::write(port, bytes);
    }
}

fn carry(ends: &Weak<Mutex<Ends>>, bytes_per_second: f64) {
    let (mut last, mut credit, mut bytes) = (Instant::now(), 0.0, [0; 2048]);
    while let Some(ends) = ends.upgrade() {
        let (mut ends, now) = (ends.lock().expect("a lock"), Instant::now());
        credit = (credit + (now - std::mem::replace(&mut last, now)).as_secs_f64() * bytes_per_second).min(2048.0);
        let length = rustix::io::read(&ends.node, &mut bytes[..credit as usize]).unwrap_or(0);
        // An idle line saves nothing up.
        credit = if length < credit as usize { 0.0 } else { credit - length as f64 };
        if length > 0 {
            ends.carried.push((now, length));
            match ends.is_jetson_console {
                true => deliver(ends.viewer.as_ref(), &through_jetson_console(&bytes[..length])),
                false => deliver(ends.viewer.as_ref(), &bytes[..length]),
            }
        }
        let length = ends.viewer.as_ref().and_then(|viewer| rustix::io::read(viewer, &mut bytes).ok()).unwrap_or(0);
        deliver(Some(&ends.node), &bytes[..length]);
        drop(ends);
        std::thread::sleep(STEP);
    }
}

impl Cable {
    pub fn lay(folder: &Path, baud: u32) -> Cable {
        let [node, viewer] = ["node-tty", "viewer-tty"].map(|name| folder.join(name));
        let (node_port, viewer_port) = (port(&node, false), Some(port(&viewer, true)));
        let ends = Ends { node: node_port, viewer: viewer_port, carried: Vec::new(), is_jetson_console: false };
        let ends = Arc::new(Mutex::new(ends));
        let weak = Arc::downgrade(&ends);
        std::thread::spawn(move || carry(&weak, f64::from(baud) / 10.0));
        Cable { node, viewer, ends }
    }

    /// A line that changes the node's bytes as the console of Xavier and Orin does.
    pub fn lay_as_jetson_console(folder: &Path, baud: u32) -> Cable {
        let cable = Cable::lay(folder, baud);
        cable.ends.lock().expect("a lock").is_jetson_console = true;
        cable
    }

    pub fn carried(&self) -> Vec<(Instant, usize)> {
        self.ends.lock().expect("a lock").carried.clone()
    }

    pub fn carried_bytes(&self) -> usize {
        self.carried().iter().map(|(_, length)| length).sum()
    }

    /// Puts bytes among the node's, as its kernel or noise would.
    pub fn inject(&self, bytes: &[u8]) {
        deliver(self.ends.lock().expect("a lock").viewer.as_ref(), bytes);
    }

    /// Waits until the process has the viewer's port open.
    pub fn wait_for_reader(&self, pid: u32) {
        let port = self.viewer.read_link().expect("a link");
        let is_port = |entry: std::fs::DirEntry| entry.path().read_link().is_ok_and(|target| target == port);
        let has_it = || std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().any(is_port).then_some(());
        crate::wait_for("a reader of the port", has_it);
    }

    pub fn unplug(&self) {
        std::fs::remove_file(&self.viewer).expect("a link");
        self.ends.lock().expect("a lock").viewer = None;
    }

    pub fn plug_in(&self) {
        self.ends.lock().expect("a lock").viewer = Some(port(&self.viewer, true));
    }
}
