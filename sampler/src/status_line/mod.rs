//! A line of progress at the bottom of the terminal.
//!
//! The command writes to the same terminal, so the last row is taken out of the scrolling region and its output
//! never meets ours. The row is given back while the command runs full-screen or in the background.

pub mod guard;

use std::io::{IsTerminal, Write};

use rustix::termios::{self, LocalModes};

use guard::Guard;

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

pub struct StatusLine {
    enabled: bool,
    /// The terminal's rows and what the last of them shows, while that one is ours.
    shown: Option<(u16, String)>,
    guard: Option<Guard>,
}

impl StatusLine {
    pub fn new(wanted: bool) -> Self {
        let is_capable = std::env::var_os("TERM").is_some_and(|terminal| terminal != "dumb");
        // When a container's first process is killed, so is everything else in it, including the guard.
        let can_be_guarded = !rustix::process::getpid().is_init();
        let enabled = wanted && is_capable && can_be_guarded && std::io::stderr().is_terminal();
        StatusLine { enabled, shown: None, guard: None }
    }

    /// `text` is ASCII.
    pub fn show(&mut self, text: impl FnOnce() -> String) {
        let Some((rows, columns)) = self.enabled.then(usable_size).flatten() else { return self.hide() };
        if !self.is_guarded() {
            self.enabled = false;
            return self.hide();
        }
        let text: String = text().chars().take(usize::from(columns) - 1).collect();
        let mut out = String::new();
        match &self.shown {
            Some((known, shown)) if *known == rows && *shown == text => return,
            Some((known, _)) if *known == rows => {}
            // Down and up again scrolls only if the cursor is on the last row. A vertical tab keeps its column.
            _ => {
                out += &format!(
                    "{SAVE_CURSOR}\x1b[r{RESTORE_CURSOR}\x0b\x1bM{SAVE_CURSOR}\x1b[1;{}r{RESTORE_CURSOR}",
                    rows - 1
                )
            }
        }
        write(&format!("{out}{SAVE_CURSOR}\x1b[{rows};1H\x1b[2K\x1b[0;2m{text}{RESTORE_CURSOR}"));
        self.shown = Some((rows, text));
    }

    /// The row is only taken while a guard knows of it.
    fn is_guarded(&mut self) -> bool {
        if self.guard.is_none() {
            self.guard = Guard::start().ok();
        }
        self.guard.as_ref().is_some_and(|guard| guard.set_row_taken(true))
    }

    pub fn hide(&mut self) {
        if self.shown.take().is_some() {
            give_row_back();
            self.guard.as_ref().inspect(|guard| _ = guard.set_row_taken(false));
        }
    }
}

/// A terminal takes a row number that is too large for its last row.
fn give_row_back() {
    write(&format!("{SAVE_CURSOR}\x1b[r\x1b[9999;1H\x1b[2K{RESTORE_CURSOR}"));
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.hide();
    }
}

/// `None` on a serial console that does not know its size, too.
fn usable_size() -> Option<(u16, u16)> {
    let terminal = rustix::stdio::stderr();
    let is_plain = termios::tcgetattr(terminal).ok()?.local_modes.contains(LocalModes::ICANON);
    let size = termios::tcgetwinsize(terminal).ok()?;
    (is_plain && size.ws_row >= 5 && size.ws_col >= 20 && crate::command::is_in_foreground())
        .then_some((size.ws_row, size.ws_col))
}

fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
