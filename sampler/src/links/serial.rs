//! A serial line, which is only written to: a port of its own, or the console that the user is logged in on.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use link::port::{self, BITS_A_BYTE, DEFAULT_BAUD};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, ControlModes, InputModes, LocalModes, OptionalActions, OutputModes, Termios};
use wire::console::{ESCAPES_SHARE, Escaper};

use super::options::MIN_BAUD;
use super::pipe::Pipe;
use crate::report;
use crate::sinks::outlet::{FromStd, Outlet};

pub const CONSOLE: &str = "console";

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
        report::say(&format!("{} is also open in {holders}; what that writes may cost frames", device.display()));
    }
    let port = Port { path: device.to_owned(), baud, file: Some(file), checked: Instant::now() };
    let name = format!("{} at {baud} baud", device.display());
    Ok(match is_console_port(device) {
        true => console_pipe(name, port, baud),
        false => Pipe { name, out: Box::new(port), capacity: Some((baud / BITS_A_BYTE).into()), guard: None },
    })
}

/// Whether a port that is given by name is a console all the same. A Jetson's `ttyTCU` is one, whoever uses it.
fn is_console_port(device: &Path) -> bool {
    let device = device.canonicalize().unwrap_or_else(|_| device.to_owned());
    let name = device.file_name().unwrap_or_default().to_string_lossy();
    let consoles = std::fs::read_to_string("/sys/class/tty/console/active").unwrap_or_default();
    name == "console" || name.starts_with("ttyTCU") || consoles.split_whitespace().any(|console| console == name)
}

/// A console's driver, or a multiplexer behind it, changes some bytes whatever the terminal's settings are.
fn console_pipe(name: String, line: impl Outlet + 'static, baud: u32) -> Pipe {
    let capacity = f64::from(baud / BITS_A_BYTE) * (1.0 - ESCAPES_SHARE);
    Pipe { name, out: Box::new(Escaper(line)), capacity: Some(capacity as u64), guard: None }
}

/// Without NONBLOCK, opening waits for a carrier that a three-wire cable never signals.
fn open_port(path: &Path, baud: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    configure(&file, baud)?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}

/// Bytes must go out as they are, and nothing that comes in may stop them or be echoed among them.
fn make_transparent(settings: &mut Termios) {
    settings.output_modes -= OutputModes::OPOST;
    settings.input_modes -= InputModes::IXON | InputModes::IXOFF;
    settings.local_modes -= LocalModes::ECHO | LocalModes::ECHONL;
    settings.local_modes |= LocalModes::NOFLSH;
}

/// Leaves settings alone that are right, since setting them can disturb a byte on its way.
fn configure(file: &File, baud: u32) -> io::Result<()> {
    let before = termios::tcgetattr(file)?;
    let mut settings = before.clone();
    make_transparent(&mut settings);
    settings.control_modes -= ControlModes::CSIZE | ControlModes::PARENB | ControlModes::CSTOPB | ControlModes::CRTSCTS;
    settings.control_modes |= ControlModes::CS8 | ControlModes::CLOCAL;
    let modes = |it: &Termios| (it.input_modes, it.output_modes, it.control_modes, it.local_modes);
    if modes(&before) != modes(&settings) || before.output_speed() != baud {
        settings.set_speed(baud)?;
        termios::tcsetattr(file, OptionalActions::Now, &settings)?;
    }
    Ok(())
}

/// While the port is gone, its bytes are lost as on a cable with nothing at the other end. Readers see the hole.
struct Port {
    path: PathBuf,
    baud: u32,
    file: Option<File>,
    checked: Instant,
}

impl embedded_io::ErrorType for Port {
    type Error = io::Error;
}

impl embedded_io::Write for Port {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A getty that restarts hangs the port up, and puts its own settings back.
        if self.checked.elapsed() >= CHECK_PERIOD {
            let working = self.file.take().filter(|file| configure(file, self.baud).is_ok());
            (self.file, self.checked) = (working.or_else(|| open_port(&self.path, self.baud).ok()), Instant::now());
        }
        self.file = self.file.take().filter(|mut file| file.write_all(bytes).is_ok());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The console keeps its speed and its Ctrl+C.
fn take_console(baud: Option<u32>) -> Result<Pipe> {
    let file = File::options().write(true).open("/dev/tty");
    let file = file.context("--serial console needs a terminal. Run it in a shell on the line, or name the port")?;
    let before = termios::tcgetattr(&file)?;
    let baud = baud.unwrap_or(before.output_speed());
    ensure!(i64::from(baud) >= MIN_BAUD, "the console says that it runs at {baud} baud. Give its speed with --baud");
    let mut settings = before.clone();
    make_transparent(&mut settings);
    termios::tcsetattr(&file, OptionalActions::Drain, &settings)?;
    let guard = Box::new(Console { file: file.try_clone()?, before });
    Ok(Pipe { guard: Some(guard), ..console_pipe(format!("the console at {baud} baud"), FromStd(file), baud) })
}

struct Console {
    file: File,
    before: Termios,
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &self.before);
    }
}
