//! A serial line, which is only written to: a port of its own, or the console that the user is
//! logged in on.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use link::budget::MIN_BYTES_PER_SECOND;
use link::port::{self, BITS_A_BYTE, DEFAULT_BAUD};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{
    self, ControlModes, InputModes, LocalModes, OptionalActions, OutputModes, Termios,
};
use wire::console::{ESCAPES_SHARE, Escaper};

use super::pipe::Pipe;
use crate::sinks::byte_writer::{ByteWriter, FromStd};
use crate::system::{messages, procfs};

/// The value of `--serial` that names the sampler's own terminal.
pub const CONSOLE: &str = "console";

/// The slowest line that can carry the smallest budget.
pub const MIN_BAUD: i64 = (MIN_BYTES_PER_SECOND * BITS_A_BYTE as u64) as i64;

/// How often a port that has gone is looked for, and the settings of one that is there are checked.
const CHECK_PERIOD: Duration = Duration::from_millis(250);

pub fn open(device: &Path, baud: Option<u32>) -> Result<Pipe> {
    if device == Path::new(CONSOLE) {
        return take_console(baud);
    }
    let baud = baud.unwrap_or(DEFAULT_BAUD);
    let file = open_port(device, baud).map_err(|error| anyhow!(port::explain(device, &error)))?;
    let holders = port::holders(device).join(", ");
    if !holders.is_empty() {
        messages::say(&format!(
            "{} is also open in {holders}; what that writes may cost frames",
            device.display()
        ));
    }

    let port = Port {
        path: device.to_owned(),
        baud,
        file: Some(file),
        last_check: Instant::now(),
    };
    let name = format!("{} at {baud} baud", device.display());
    if is_console_port(device) {
        return Ok(console_pipe(name, port, baud));
    }
    let capacity = u64::from(baud / BITS_A_BYTE);
    Ok(Pipe {
        name,
        out: Box::new(port),
        capacity: Some(capacity),
        guard: None,
    })
}

/// Whether a port that is given by name is a console all the same. A Jetson's `ttyTCU` is one,
/// whoever uses it.
fn is_console_port(device: &Path) -> bool {
    let device = device.canonicalize().unwrap_or_else(|_| device.to_owned());
    let name = device.file_name().unwrap_or_default().to_string_lossy();
    let consoles = procfs::read_text(Path::new("/sys/class/tty/console/active"));
    name == "console"
        || name.starts_with("ttyTCU")
        || consoles.split_whitespace().any(|console| console == name)
}

/// Makes a link that escapes some bytes. A console's driver, or a multiplexer behind it, changes
/// those whatever the terminal's settings are.
fn console_pipe(name: String, line: impl ByteWriter + 'static, baud: u32) -> Pipe {
    let capacity = f64::from(baud / BITS_A_BYTE) * (1.0 - ESCAPES_SHARE);
    Pipe {
        name,
        out: Box::new(Escaper(line)),
        capacity: Some(capacity as u64),
        guard: None,
    }
}

fn open_port(path: &Path, baud: u32) -> io::Result<File> {
    // Without NONBLOCK, opening waits for a carrier that a three-wire cable never signals.
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    configure(&file, baud)?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}

/// Lets bytes go out as they are. Nothing that comes in may stop them, or be echoed among them.
fn make_transparent(settings: &mut Termios) {
    settings.output_modes -= OutputModes::OPOST;
    settings.input_modes -= InputModes::IXON | InputModes::IXOFF;
    settings.local_modes -= LocalModes::ECHO | LocalModes::ECHONL;
    settings.local_modes |= LocalModes::NOFLSH;
}

/// Sets a port up, unless its settings are right: setting them can disturb a byte on its way.
fn configure(file: &File, baud: u32) -> io::Result<()> {
    let before = termios::tcgetattr(file)?;
    let mut settings = before.clone();
    make_transparent(&mut settings);
    settings.control_modes -=
        ControlModes::CSIZE | ControlModes::PARENB | ControlModes::CSTOPB | ControlModes::CRTSCTS;
    settings.control_modes |= ControlModes::CS8 | ControlModes::CLOCAL;

    let is_right = before.input_modes == settings.input_modes
        && before.output_modes == settings.output_modes
        && before.control_modes == settings.control_modes
        && before.local_modes == settings.local_modes
        && before.output_speed() == baud;
    if !is_right {
        settings.set_speed(baud)?;
        termios::tcsetattr(file, OptionalActions::Now, &settings)?;
    }
    Ok(())
}

/// A serial port that is opened again when it comes back. While it is gone, its bytes are lost as
/// on a cable with nothing at the other end, and readers see the hole.
struct Port {
    path: PathBuf,
    baud: u32,
    file: Option<File>,
    last_check: Instant,
}

impl Port {
    /// Repairs what a getty does when it restarts: it hangs the port up, and puts its own settings
    /// back.
    fn check(&mut self) {
        let is_working = self
            .file
            .as_ref()
            .is_some_and(|file| configure(file, self.baud).is_ok());
        if !is_working {
            // The old descriptor is closed first, for a port that allows only one.
            self.file = None;
            self.file = open_port(&self.path, self.baud).ok();
        }
        self.last_check = Instant::now();
    }
}

impl embedded_io::ErrorType for Port {
    type Error = io::Error;
}

impl embedded_io::Write for Port {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.last_check.elapsed() >= CHECK_PERIOD {
            self.check();
        }
        if let Some(file) = &mut self.file
            && file.write_all(bytes).is_err()
        {
            self.file = None;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Takes the sampler's own terminal for the stream. The terminal keeps its speed and its Ctrl+C.
fn take_console(baud: Option<u32>) -> Result<Pipe> {
    let file = File::options().write(true).open("/dev/tty");
    let file = file.context(
        "--serial console needs a terminal. Run it in a shell on the \
        line, or name the port",
    )?;
    let before = termios::tcgetattr(&file)?;
    let baud = baud.unwrap_or(before.output_speed());
    ensure!(
        i64::from(baud) >= MIN_BAUD,
        "the console says that it runs at {baud} baud. Give its speed with --baud"
    );

    let mut settings = before.clone();
    make_transparent(&mut settings);
    termios::tcsetattr(&file, OptionalActions::Drain, &settings)?;
    let guard = Box::new(ConsoleGuard {
        file: file.try_clone()?,
        before,
    });
    let pipe = console_pipe(format!("the console at {baud} baud"), FromStd(file), baud);
    Ok(Pipe {
        guard: Some(guard),
        ..pipe
    })
}

/// Gives the console its earlier settings back when it is dropped.
struct ConsoleGuard {
    file: File,
    before: Termios,
}

impl Drop for ConsoleGuard {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &self.before);
    }
}
