//! A program on a real pty, and the screen that a terminal would show of it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::signals::with_default_signals;
use crate::waiting::TIMEOUT;

/// The viewer ends every redraw with this.
const REDRAW_END: &[u8] = b"\x1b[?2026l";

/// A program and its terminal. Dropping it kills the program.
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
    /// `size` is columns and lines. The terminal is an xterm of 256 colours, unless `variables` say
    /// otherwise.
    pub fn start(command: &[&OsStr], size: (u16, u16), variables: &[(&str, &str)]) -> Screen {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).expect("a pty");
        pty::unlockpt(&master).expect("an unlocked pty");
        let slave = pty::ioctl_tiocgptpeer(&master, flags).expect("the pty's other end");
        termios::tcsetwinsize(&master, winsize(size)).expect("a size");
        let mut setsid = with_default_signals("setsid");
        setsid.arg("--ctty").args(command);
        setsid.stdin(slave.try_clone().expect("a descriptor"));
        setsid.stdout(slave.try_clone().expect("a descriptor"));
        setsid.stderr(slave.try_clone().expect("a descriptor"));
        setsid
            .env_remove("NO_COLOR")
            .env_remove("COLORTERM")
            .env_remove("COLORFGBG")
            .env("TERM", "xterm-256color");
        let child = setsid
            .envs(variables.iter().copied())
            .spawn()
            .expect("setsid runs");

        let master = File::from(master);
        let output = read_in_background(master.try_clone().expect("a descriptor"));
        let (columns, lines) = size;
        let parser = vt100::Parser::new(size_or(lines, 24), size_or(columns, 80), 0);
        Screen {
            child,
            master,
            slave,
            output,
            parser,
            bytes: Vec::new(),
        }
    }

    /// Runs a command on a terminal of this size, in its folder and with its variables.
    pub fn of(command: &Command, size: (u16, u16)) -> Screen {
        let folder = command.get_current_dir().expect("a folder").as_os_str();
        let start = ["env".as_ref(), "-C".as_ref(), folder, command.get_program()];
        let words: Vec<&OsStr> = start.into_iter().chain(command.get_args()).collect();
        let variables = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_str()?, value?.to_str()?)));
        Screen::start(&words, size, &variables.collect::<Vec<_>>())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn terminal(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    /// The screen's lines, without the spaces at their ends.
    pub fn text(&self) -> String {
        self.terminal()
            .rows(0, u16::MAX)
            .map(|line| line.trim_end().to_owned() + "\n")
            .collect()
    }

    pub fn type_keys(&mut self, keys: &str) -> &mut Self {
        self.master
            .write_all(keys.as_bytes())
            .expect("the pty takes input");
        self
    }

    pub fn resize(&mut self, size: (u16, u16)) -> &mut Self {
        let (columns, lines) = size;
        self.parser
            .screen_mut()
            .set_size(size_or(lines, 24), size_or(columns, 80));
        termios::tcsetwinsize(&self.master, winsize(size)).expect("a size");
        self
    }

    pub fn signal(&self, signal: i32) {
        let signal = Signal::from_named_raw(signal).expect("a known signal");
        rustix::process::kill_process(Pid::from_child(&self.child), signal)
            .expect("the program is there");
    }

    fn read(&mut self, what: &str) {
        let bytes = self
            .output
            .recv_timeout(TIMEOUT)
            .unwrap_or_else(|_| panic!("no {what} on:\n{}", self.text()));
        self.parser.process(&bytes);
        self.bytes.extend(bytes);
    }

    /// Waits for the end of the viewer's next redraw.
    pub fn next_frame(&mut self) -> String {
        self.read("redraw");
        while !self.bytes.ends_with(REDRAW_END) {
            self.read("end of the redraw");
        }
        self.text()
    }

    /// Waits until the screen's text is `wanted`, and not in the middle of one of the viewer's
    /// redraws.
    pub fn until(&mut self, what: &str, wanted: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + TIMEOUT;
        while !wanted(&self.text())
            || (self.terminal().alternate_screen() && !self.bytes.ends_with(REDRAW_END))
        {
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
        let status = crate::wait_for("the program's end", || {
            self.child.try_wait().expect("a child")
        });
        // The pty stays open for `is_restored`, so its end is told by a byte that terminals ignore.
        rustix::io::write(&self.slave, b"\0").expect("the pty takes output");
        while self.bytes.last() != Some(&0) {
            self.read("end of output");
        }
        status
    }

    /// Whether a shell would find the terminal as it left it.
    pub fn is_restored(&self) -> bool {
        let modes = termios::tcgetattr(&self.slave)
            .expect("a terminal")
            .local_modes;
        let screen = self.terminal();
        modes.contains(LocalModes::ICANON | LocalModes::ECHO)
            && !screen.alternate_screen()
            && !screen.hide_cursor()
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }
}

/// Passes on all that the program writes, so that it never waits for the test.
fn read_in_background(mut master: File) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = master.read(&mut buffer) {
            if sender.send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}

/// `size`, or `usual` in place of 0: a terminal that reports no size still has one.
fn size_or(size: u16, usual: u16) -> NonZeroU16 {
    NonZeroU16::new(size)
        .or(NonZeroU16::new(usual))
        .expect("a size")
}

fn winsize((ws_col, ws_row): (u16, u16)) -> Winsize {
    Winsize {
        ws_row,
        ws_col,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
