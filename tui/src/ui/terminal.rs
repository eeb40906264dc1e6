//! Takes over the terminal, and gives it back whatever happens.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;

use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, event, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::{TerminalOptions, Viewport};

use super::Message;
use super::canvas::basic_colour;

static TAKEN: AtomicBool = AtomicBool::new(false);

/// Crossterm would also ask for every movement of the pointer, and wake us for each.
const CLICKS_AND_DRAGS: [&str; 2] = ["\x1b[?1000h\x1b[?1002h\x1b[?1006h", "\x1b[?1006l\x1b[?1002l\x1b[?1000l"];

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    TAKEN.store(true, Ordering::SeqCst);
    #[cfg(windows)]
    execute!(io::stdout(), event::EnableMouseCapture)?;
    execute!(io::stdout(), EnterAlternateScreen, cursor::Hide, crossterm::style::Print(CLICKS_AND_DRAGS[0]))
}

fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        #[cfg(windows)]
        let _ = execute!(io::stdout(), event::DisableMouseCapture);
        let _ =
            execute!(io::stdout(), crossterm::style::Print(CLICKS_AND_DRAGS[1]), LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

/// Sends a frame in one piece, with the first 16 colours spelt as terminals that have no more understand them.
#[derive(Default)]
struct Output(Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut frame = String::from_utf8_lossy(&std::mem::take(&mut self.0)).into_owned();
        for index in 0..16 {
            frame = frame.replace(&format!("\x1b[38;5;{index};"), &format!("\x1b[{};", basic_colour(index)));
        }
        let mut stdout = io::stdout().lock();
        // A panic on another thread may have given the terminal back.
        if frame.is_empty() || !TAKEN.load(Ordering::SeqCst) {
            return Ok(());
        }
        stdout.write_all(format!("\x1b[?2026h{frame}\x1b[?2026l").as_bytes())?;
        stdout.flush()
    }
}

pub struct Terminal(ratatui::Terminal<CrosstermBackend<Output>>);

/// A serial console reports no size.
pub fn size() -> Rect {
    let (width, height) = terminal::size().ok().filter(|&(width, height)| width > 0 && height > 0).unwrap_or((80, 24));
    Rect::new(0, 0, width, height)
}

impl Terminal {
    /// Keys, the mouse and signals go to `messages` from now on.
    pub fn open(messages: &Sender<Message>) -> io::Result<Terminal> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
            std::process::exit(2);
        }));
        forward_signals(messages.clone())?;
        // The theme has already weighed NO_COLOR against the command line.
        crossterm::style::force_color_output(true);
        let options = TerminalOptions { viewport: Viewport::Fixed(size()) };
        let mut terminal =
            Terminal(ratatui::Terminal::with_options(CrosstermBackend::new(Output::default()), options)?);
        take()?;
        terminal.refresh()?;
        let messages = messages.clone();
        std::thread::spawn(move || {
            while event::read().is_ok_and(|event| messages.send(Message::Input(event)).is_ok()) {}
            let _ = messages.send(Message::Quit(None));
        });
        Ok(terminal)
    }

    /// Forgets what is on the screen, and takes its present size.
    pub fn refresh(&mut self) -> io::Result<()> {
        self.0.resize(size())?;
        execute!(io::stdout(), terminal::Clear(terminal::ClearType::All))
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        draw(self.0.current_buffer_mut());
        self.0.flush()?;
        self.0.swap_buffers();
        self.0.backend_mut().flush()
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

#[cfg(unix)]
fn forward_signals(messages: Sender<Message>) -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    let message = |signal| if signal == SIGTSTP { Message::Suspend } else { Message::Quit(Some(signal)) };
    // It lives on after the screen, so that a second hang-up cannot cut a link's goodbye short.
    std::thread::spawn(move || signals.forever().for_each(|signal| _ = messages.send(message(signal))));
    Ok(())
}

#[cfg(not(unix))]
fn forward_signals(_: Sender<Message>) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It runs itself on a pty, and there panics on another thread than the one that holds the terminal.
    #[test]
    fn the_terminal_is_restored_before_a_panic_is_reported() {
        if std::env::var_os("ON_A_PTY").is_some() {
            let _terminal = Terminal::open(&std::sync::mpsc::channel().0).unwrap();
            let _ = std::thread::spawn(|| panic!("on purpose")).join();
        }
        let program = std::env::current_exe().unwrap();
        let command = [program.as_os_str(), "restored_before_a_panic".as_ref(), "--nocapture".as_ref()];
        let mut screen = harness::Screen::start(&command, (200, 24), &[("ON_A_PTY", "1"), ("RUST_BACKTRACE", "0")]);
        assert_eq!(screen.finish().code(), Some(2));
        assert!(screen.is_restored() && screen.text().contains("on purpose"), "{}", screen.text());
    }
}
