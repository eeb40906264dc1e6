//! A serial cable made of two real ptys, which carries bytes no faster than its baud rate.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};

/// How often bytes are moved from each end to the other.
const INTERVAL: Duration = Duration::from_millis(5);

/// The most bytes that are moved at once.
const MAX_TRANSFER_BYTES: usize = 2048;

pub struct Cable {
    /// A link to the node's port, as udev makes one.
    pub node: PathBuf,
    /// A link to the viewer's port.
    pub viewer: PathBuf,
    ends: Arc<Mutex<Ends>>,
}

/// Some of the node's bytes, which the cable took at one moment.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub time: Instant,
    pub bytes: usize,
}

/// The cable's side of the two ptys.
struct Ends {
    node: OwnedFd,
    /// It is `None` while the cable is unplugged.
    viewer: Option<OwnedFd>,
    transfers: Vec<Transfer>,
    is_jetson_console: bool,
}

/// What arrives of `bytes` on the console of Xavier and Orin.
///
/// The driver of `ttyTCU0` puts CR before every LF, below termios. Its multiplexer takes 0xFF as a
/// command, and a terminal server on the way may take XON and XOFF.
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

/// Makes a pty and a link to it, and returns its master. A raw port is as a program that has set it
/// up leaves it, and any other is ready for a login.
fn open_port(link: &Path, is_raw: bool) -> OwnedFd {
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

/// Writes to a port. What nobody listens to is lost, as on a wire.
fn deliver(port: Option<&OwnedFd>, bytes: &[u8]) {
    let Some(port) = port else { return };
    let mut state = [PollFd::new(port, PollFlags::OUT)];
    if poll(&mut state, Some(&Timespec::default())).is_ok()
        && !state[0].revents().contains(PollFlags::HUP)
    {
        let _ = rustix::io::write(port, bytes);
    }
}

/// Moves bytes both ways until the cable is dropped. Only the node's are paced.
fn carry(ends: &Weak<Mutex<Ends>>, bytes_per_second: f64) {
    let mut previous = Instant::now();
    let mut credit = 0.0;
    let mut buffer = [0; MAX_TRANSFER_BYTES];
    while let Some(shared) = ends.upgrade() {
        let mut ends = shared.lock().expect("a lock");
        let now = Instant::now();
        credit = (credit + (now - previous).as_secs_f64() * bytes_per_second)
            .min(MAX_TRANSFER_BYTES as f64);
        previous = now;
        let length = rustix::io::read(&ends.node, &mut buffer[..credit as usize]).unwrap_or(0);
        // An idle line saves nothing up.
        credit = if length < credit as usize {
            0.0
        } else {
            credit - length as f64
        };
        if length > 0 {
            ends.transfers.push(Transfer {
                time: now,
                bytes: length,
            });
            if ends.is_jetson_console {
                deliver(
                    ends.viewer.as_ref(),
                    &through_jetson_console(&buffer[..length]),
                );
            } else {
                deliver(ends.viewer.as_ref(), &buffer[..length]);
            }
        }
        if let Some(viewer) = &ends.viewer
            && let Ok(length) = rustix::io::read(viewer, &mut buffer)
        {
            deliver(Some(&ends.node), &buffer[..length]);
        }
        drop(ends);
        std::thread::sleep(INTERVAL);
    }
}

impl Cable {
    /// A cable between `node-tty` and `viewer-tty` in `folder`.
    pub fn lay(folder: &Path, baud: u32) -> Cable {
        let node = folder.join("node-tty");
        let viewer = folder.join("viewer-tty");
        let ends = Arc::new(Mutex::new(Ends {
            node: open_port(&node, false),
            viewer: Some(open_port(&viewer, true)),
            transfers: Vec::new(),
            is_jetson_console: false,
        }));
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

    pub fn transfers(&self) -> Vec<Transfer> {
        self.ends.lock().expect("a lock").transfers.clone()
    }

    /// How many of the node's bytes the cable has taken.
    pub fn carried_bytes(&self) -> usize {
        self.transfers().iter().map(|transfer| transfer.bytes).sum()
    }

    /// Puts bytes among the node's, as its kernel or noise would.
    pub fn inject(&self, bytes: &[u8]) {
        deliver(self.ends.lock().expect("a lock").viewer.as_ref(), bytes);
    }

    /// Waits until the process has the viewer's port open.
    pub fn wait_for_reader(&self, pid: u32) {
        let port = self.viewer.read_link().expect("a link");
        crate::wait_until("a reader of the port", || {
            let mut descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))
                .into_iter()
                .flatten()
                .flatten();
            descriptors.any(|descriptor| {
                descriptor
                    .path()
                    .read_link()
                    .is_ok_and(|target| target == port)
            })
        });
    }

    pub fn unplug(&self) {
        std::fs::remove_file(&self.viewer).expect("a link");
        self.ends.lock().expect("a lock").viewer = None;
    }

    pub fn plug_in(&self) {
        self.ends.lock().expect("a lock").viewer = Some(open_port(&self.viewer, true));
    }
}
