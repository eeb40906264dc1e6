//! Takes over the terminal, and gives it back whatever happens.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;

use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, event, execute};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::escapes;
use super::task::Message;

/// Whether the terminal is in the viewer's modes now.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// This asks for clicks and drags. Crossterm's own command would also ask for every movement of the
/// pointer, and each would wake the viewer.
const START_MOUSE_REPORTS: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const STOP_MOUSE_REPORTS: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";

/// A terminal shows all between these two at once, so that no redraw is seen half done.
const BEGIN_REDRAW: &str = "\x1b[?2026h";
const END_REDRAW: &str = "\x1b[?2026l";

/// The size of a terminal that reports none, such as a serial console.
const DEFAULT_AREA: Rect = Rect::new(0, 0, 80, 24);

/// The terminal, while the viewer has it. Dropping this gives it back.
pub struct Terminal {
    /// The cells that the terminal shows now.
    shown: Buffer,
}

impl Terminal {
    /// Takes over the terminal. Keys, the mouse and signals go to `messages` from now on.
    pub fn open(messages: &Sender<Message>) -> io::Result<Terminal> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
            std::process::exit(2);
        }));
        forward_signals(messages.clone())?;
        let mut terminal = Terminal {
            shown: Buffer::default(),
        };
        take()?;
        terminal.refresh()?;
        forward_input(messages.clone());
        Ok(terminal)
    }

    /// Clears the terminal, and takes its present size.
    pub fn refresh(&mut self) -> io::Result<()> {
        self.shown = Buffer::empty(area());
        execute!(io::stdout(), Clear(ClearType::All))
    }

    /// Makes an empty buffer of the terminal's size, to be filled and then [shown](Self::show).
    pub fn blank_buffer(&self) -> Buffer {
        Buffer::empty(self.shown.area)
    }

    /// Sends the cells that differ from those shown, in one write.
    pub fn show(&mut self, buffer: Buffer) -> io::Result<()> {
        let redraw = format!(
            "{BEGIN_REDRAW}{}{END_REDRAW}",
            escapes::changes(&self.shown, &buffer)
        );
        self.shown = buffer;
        let mut stdout = io::stdout().lock();
        // A panic on another thread may have given the terminal back.
        if !IS_TAKEN.load(Ordering::SeqCst) {
            return Ok(());
        }
        stdout.write_all(redraw.as_bytes())?;
        stdout.flush()
    }

    /// Hands the terminal to the shell until the job is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        #[cfg(unix)]
        signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGTSTP)?;
        take()?;
        self.refresh()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn area() -> Rect {
    match terminal::size() {
        Ok((width @ 1.., height @ 1..)) => Rect::new(0, 0, width, height),
        _ => DEFAULT_AREA,
    }
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    #[cfg(windows)]
    execute!(io::stdout(), event::EnableMouseCapture)?;
    execute!(
        io::stdout(),
        EnterAlternateScreen,
        cursor::Hide,
        Print(START_MOUSE_REPORTS)
    )
}

fn restore() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        #[cfg(windows)]
        let _ = execute!(io::stdout(), event::DisableMouseCapture);
        let _ = execute!(
            io::stdout(),
            Print(STOP_MOUSE_REPORTS),
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

fn forward_input(messages: Sender<Message>) {
    std::thread::spawn(move || {
        while let Ok(event) = event::read() {
            if messages.send(Message::Input(event)).is_err() {
                return;
            }
        }
        let _ = messages.send(Message::Quit(None));
    });
}

#[cfg(unix)]
fn forward_signals(messages: Sender<Message>) -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
    let mut signals =
        signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    // The thread outlives the screen, so that a second hang-up cannot cut a link's goodbye short.
    std::thread::spawn(move || {
        for signal in signals.forever() {
            let message = if signal == SIGTSTP {
                Message::Suspend
            } else {
                Message::Quit(Some(signal))
            };
            let _ = messages.send(message);
        }
    });
    Ok(())
}

#[cfg(not(unix))]
fn forward_signals(_: Sender<Message>) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test runs itself on a pty, and there panics on a thread that does not hold the terminal.
    #[test]
    fn the_terminal_is_restored_before_a_panic_is_reported() {
        if std::env::var_os("ON_A_PTY").is_some() {
            let (sender, _) = std::sync::mpsc::channel();
            let _terminal = Terminal::open(&sender).unwrap();
            let _ = std::thread::spawn(|| panic!("on purpose")).join();
        }
        let program = std::env::current_exe().unwrap();
        let command = [
            program.as_os_str(),
            "restored_before_a_panic".as_ref(),
            "--nocapture".as_ref(),
        ];
        let mut screen = harness::Screen::start(
            &command,
            (200, 24),
            &[("ON_A_PTY", "1"), ("RUST_BACKTRACE", "0")],
        );
        assert_eq!(screen.finish().code(), Some(2));
        assert!(
            screen.is_restored() && screen.text().contains("on purpose"),
            "{}",
            screen.text()
        );
    }
}
