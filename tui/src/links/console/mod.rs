//! `--console`: a plain terminal on a serial line, which opens the viewer whenever a recording
//! arrives.
//!
//! The viewer is a process of its own that reads the frames from a pipe, so the keyboard is cleanly
//! its or ours.

mod demux;
mod keys;

use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossterm::event::{self, Event, KeyEventKind};
use crossterm::terminal;
use printable::inert;
use wire::Record;

use super::connection::RETRY_PERIOD;
use super::options::{LinkOptions, Scheme};
use super::port::Port;
use crate::messages::say;
use demux::{Demultiplexer, Segment};
pub use keys::is_interrupt;

/// The status with which the viewer says that Ctrl+C was pressed.
pub const INTERRUPTED: u8 = 130;

/// How long a read of the port waits before the keyboard is looked at.
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// After this much silence, held bytes that read as text are shown.
const QUIET: Duration = Duration::from_millis(150);

/// After this much silence, held bytes are no frame, whatever they are.
const LONG_QUIET: Duration = Duration::from_secs(2);

/// Text that comes while the viewer has the screen is shown afterwards, up to this much of the
/// newest.
const MAX_WAITING_TEXT_BYTES: usize = 64 << 10;

/// Runs the terminal until the user leaves it.
pub fn run(path: &Path, options: &LinkOptions) -> Result<()> {
    options.check(Some(Scheme::Serial), true)?;
    let mut line = SerialLine::open(path, options.baud())?;
    say(&format!(
        "a terminal on {} at {} baud; Ctrl+] leaves it",
        path.display(),
        options.baud()
    ));
    say("press Enter, log in, and run: sampler --serial console -- COMMAND");
    let mut console = Console::default();
    let _raw_mode = RawModeGuard;
    terminal::enable_raw_mode().context("--console needs a terminal")?;
    loop {
        for segment in line.read() {
            console.receive(segment)?;
        }
        let Some(typed) = console.poll_user()? else {
            break;
        };
        line.write(&typed);
    }
    terminal::disable_raw_mode()?;
    let _ = writeln!(io::stderr());
    if console.is_recording {
        say("the sampler goes on; start this again to watch it, and press Ctrl+C there to end it");
    }
    Ok(())
}

/// Takes the terminal out of raw mode when it is dropped.
struct RawModeGuard;

impl Drop for RawModeGuard {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
    }
}

/// The node's side of the console: a port that is opened again after it was unplugged.
struct SerialLine<'a> {
    path: &'a Path,
    baud: u32,
    port: Option<Port>,
    demultiplexer: Demultiplexer,
    last_heard: Instant,
}

impl<'a> SerialLine<'a> {
    fn open(path: &'a Path, baud: u32) -> Result<Self> {
        let port = Some(Port::open(path, baud)?);
        Ok(SerialLine {
            path,
            baud,
            port,
            demultiplexer: Demultiplexer::default(),
            last_heard: Instant::now(),
        })
    }

    /// Waits a moment for bytes, and returns the text and frames that are complete.
    fn read(&mut self) -> Vec<Segment> {
        let Some(port) = &mut self.port else {
            std::thread::sleep(RETRY_PERIOD);
            self.port = Port::open(self.path, self.baud).ok();
            return Vec::new();
        };
        let Ok(bytes) = port.read(POLL_PERIOD) else {
            self.port = None;
            return vec![Segment::Text(
                b"\r\ngptui: the port was unplugged; waiting for it\r\n".to_vec(),
            )];
        };
        if !bytes.is_empty() {
            self.last_heard = Instant::now();
            return self.demultiplexer.push(&bytes);
        }
        let silence = self.last_heard.elapsed();
        if silence <= QUIET {
            return Vec::new();
        }
        self.demultiplexer
            .flush(silence > LONG_QUIET)
            .into_iter()
            .collect()
    }

    fn write(&mut self, bytes: &[u8]) {
        if let Some(port) = &mut self.port
            && !bytes.is_empty()
        {
            // If this fails, so will the next read.
            let _ = port.write(bytes);
        }
    }
}

/// The user's side of the console: the terminal, or the viewer while that has it.
#[derive(Default)]
struct Console {
    viewer: Option<Child>,
    /// Whether a recording is arriving. Its frames open no second viewer.
    is_recording: bool,
    waiting_text: Vec<u8>,
}

impl Console {
    /// Keeps text for the terminal, and gives frames to the viewer.
    fn receive(&mut self, segment: Segment) -> Result<()> {
        match segment {
            Segment::Text(text) => self.show_later(&text),
            Segment::Damaged(bytes) => self.send_to_viewer(&bytes),
            Segment::Frame { bytes, parsed } => {
                if let Some(Record::Output(output)) = &parsed.record {
                    let lines: Vec<_> = output
                        .text
                        .split('\n')
                        .map(|line| inert(line.trim_end_matches('\r')))
                        .collect();
                    self.show_later(lines.join("\r\n").as_bytes());
                }
                if !parsed.is_end() && !self.is_recording && self.viewer.is_none() {
                    self.open_viewer()?;
                }
                self.is_recording = !parsed.is_end();
                self.send_to_viewer(&bytes);
                if parsed.is_end() {
                    self.close_viewer_input();
                }
            }
        }
        Ok(())
    }

    fn show_later(&mut self, text: &[u8]) {
        self.waiting_text.extend_from_slice(text);
        let excess = self
            .waiting_text
            .len()
            .saturating_sub(MAX_WAITING_TEXT_BYTES);
        self.waiting_text.drain(..excess);
    }

    fn open_viewer(&mut self) -> Result<()> {
        terminal::disable_raw_mode()?;
        let mut viewer = Command::new(std::env::current_exe()?);
        viewer
            .arg("--on-console")
            .args(std::env::args_os().skip(1))
            .stdin(Stdio::piped());
        self.viewer = Some(viewer.spawn().context("cannot start the viewer")?);
        Ok(())
    }

    fn send_to_viewer(&mut self, bytes: &[u8]) {
        let Some(input) = self
            .viewer
            .as_mut()
            .and_then(|viewer| viewer.stdin.as_mut())
        else {
            return;
        };
        if input.write_all(bytes).is_err() {
            self.close_viewer_input();
        }
    }

    fn close_viewer_input(&mut self) {
        if let Some(viewer) = &mut self.viewer {
            viewer.stdin = None;
        }
    }

    /// Shows the text that is waiting, and returns what the user has typed. It gives `None` if the
    /// user leaves.
    fn poll_user(&mut self) -> Result<Option<Vec<u8>>> {
        let mut typed = Vec::new();
        if let Some(viewer) = &mut self.viewer {
            let Some(status) = viewer.try_wait()? else {
                return Ok(Some(typed));
            };
            self.viewer = None;
            terminal::enable_raw_mode()?;
            if self.is_recording {
                if status.code() != Some(INTERRUPTED.into()) {
                    return Ok(None);
                }
                typed.push(keys::INTERRUPT);
            }
        }
        io::stdout().write_all(&std::mem::take(&mut self.waiting_text))?;
        io::stdout().flush()?;
        while event::poll(Duration::ZERO)? {
            if let Event::Key(key) = event::read()?
                && key.kind != KeyEventKind::Release
            {
                typed.extend(keys::bytes(key));
            }
        }
        if typed.contains(&keys::LEAVE) {
            return Ok(None);
        }
        Ok(Some(typed))
    }
}
