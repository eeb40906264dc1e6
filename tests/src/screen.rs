//! A program on a real pty, and the screen that a terminal would show of it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::signals::with_default_signals;

/// Only ends a test that hangs; it is no speed target.
const LIMIT: Duration = Duration::from_secs(120);

/// The viewer ends every frame with this.
const FRAME_END: &[u8] = b"\x1b[?2026l";

/// Dropping it kills the program.
pub struct Screen {
    child: Child,
    master: File,
    slave: OwnedFd,
    output: Receiver<Vec<u8>>,
    parser: vt100::Parser,
    /// All that the program has written so far.
    pub bytes: Vec<u8>,
}

impl Screen {
    /// `size` is columns and lines. The terminal is an xterm of 256 colours, unless `variables` say otherwise.
    pub fn start(command: &[&OsStr], size: (u16, u16), variables: &[(&str, &str)]) -> Screen {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).expect("a pty");
        pty::unlockpt(&master).expect("an unlocked pty");
        let slave = pty::ioctl_tiocgptpeer(&master, flags).expect("the pty's other end");
        termios::tcsetwinsize(&master, winsize(size)).expect("a size");
        let end = || slave.try_clone().expect("a descriptor");
        let mut setsid = with_default_signals("setsid");
        setsid.arg("--ctty").args(command).stdin(end()).stdout(end()).stderr(end());
        setsid.env_remove("NO_COLOR").env_remove("COLORTERM").env_remove("COLORFGBG").env("TERM", "xterm-256color");
        let child = setsid.envs(variables.iter().copied()).spawn().expect("setsid runs");

        let (master, (sender, output)) = (File::from(master), mpsc::channel());
        let mut reader = master.try_clone().expect("a descriptor");
        std::thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while reader
                .read(&mut bytes)
                .is_ok_and(|length| length > 0 && sender.send(bytes[..length].to_vec()).is_ok())
            {}
        });
        let parser = vt100::Parser::new(or_else(size.1, 24), or_else(size.0, 80), 0);
        Screen { child, master, slave, output, parser, bytes: Vec::new() }
    }

    /// Runs a command on a terminal of this size, in its folder and with its variables.
    pub fn of(command: &Command, size: (u16, u16)) -> Screen {
        let folder = command.get_current_dir().expect("a folder").as_os_str();
        let start = ["env".as_ref(), "-C".as_ref(), folder, command.get_program()];
        let words: Vec<&OsStr> = start.into_iter().chain(command.get_args()).collect();
        let variables = command.get_envs().filter_map(|(name, value)| Some((name.to_str()?, value?.to_str()?)));
        Screen::start(&words, size, &variables.collect::<Vec<_>>())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn terminal(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    /// Its lines, without the spaces at their ends.
    pub fn text(&self) -> String {
        self.terminal().rows(0, u16::MAX).map(|line| line.trim_end().to_owned() + "\n").collect()
    }

    pub fn type_keys(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).expect("the pty takes input");
        self
    }

    pub fn resize(&mut self, size: (u16, u16)) -> &mut Self {
        self.parser.screen_mut().set_size(or_else(size.1, 24), or_else(size.0, 80));
        termios::tcsetwinsize(&self.master, winsize(size)).expect("a size");
        self
    }

    pub fn signal(&self, signal: i32) {
        let signal = Signal::from_named_raw(signal).expect("a known signal");
        rustix::process::kill_process(Pid::from_child(&self.child), signal).expect("the program is there");
    }

    fn read(&mut self, what: &str) {
        let bytes = self.output.recv_timeout(LIMIT).unwrap_or_else(|_| panic!("no {what} on:\n{}", self.text()));
        self.parser.process(&bytes);
        self.bytes.extend(bytes);
    }

    /// Waits for the end of the viewer's next frame.
    pub fn next_frame(&mut self) -> String {
        self.read("frame");
        while !self.bytes.ends_with(FRAME_END) {
            self.read("end of the frame");
        }
        self.text()
    }

    /// Waits until the screen's text is `wanted`, and not in the middle of one of the viewer's frames.
    pub fn until(&mut self, what: &str, wanted: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + LIMIT;
        while !wanted(&self.text()) || (self.terminal().alternate_screen() && !self.bytes.ends_with(FRAME_END)) {
            assert!(Instant::now() < deadline, "no {what} on:\n{}", self.text());
            self.read(what);
        }
        self.text()
    }

    pub fn until_shown(&mut self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    /// Waits for the program's end, and for all that it wrote.
    pub fn finish(&mut self) -> ExitStatus {
        let status = crate::wait_for("the program's end", || self.child.try_wait().expect("a child"));
        // The pty stays open for `is_restored`, so its end is told by a byte that terminals ignore.
        rustix::io::write(&self.slave, b"\0").expect("the pty takes output");
        while self.bytes.last() != Some(&0) {
            self.read("end of output");
        }
        status
    }

    /// Whether a shell would find the terminal as it left it.
    pub fn is_restored(&self) -> bool {
        let (modes, screen) = (termios::tcgetattr(&self.slave).expect("a terminal").local_modes, self.terminal());
        modes.contains(LocalModes::ICANON | LocalModes::ECHO)
            && !screen.alternate_screen()
            && !screen.hide_cursor()
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }
}

/// A terminal that reports no size still has one.
fn or_else(size: u16, usual: u16) -> NonZeroU16 {
    NonZeroU16::new(size).or(NonZeroU16::new(usual)).expect("a size")
}

fn winsize((ws_col, ws_row): (u16, u16)) -> Winsize {
    Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
