//! A line of progress at the bottom of the terminal.
//!
//! The command writes to the same terminal, so the last row is taken out of the scrolling region
//! and its output never meets ours. The row is given back while the command runs full-screen or in
//! the background.

pub mod guard;

use std::io::{IsTerminal, Write};

use rustix::termios::{self, LocalModes, Winsize};

use self::guard::{Guard, RESTORE_CURSOR, SAVE_CURSOR};
use crate::system::procfs;

pub struct StatusLine {
    is_enabled: bool,
    /// What the last row shows, while that row is taken.
    shown: Option<ShownLine>,
    guard: Option<Guard>,
}

#[derive(PartialEq)]
struct ShownLine {
    /// The terminal's height when the line was drawn.
    rows: u16,
    text: String,
}

impl StatusLine {
    pub fn new(is_wanted: bool) -> Self {
        let is_capable = std::env::var_os("TERM").is_some_and(|terminal| terminal != "dumb");
        // When a container's first process is killed, so is everything else in it, including the
        // guard.
        let can_be_guarded = !rustix::process::getpid().is_init();
        let is_enabled =
            is_wanted && is_capable && can_be_guarded && std::io::stderr().is_terminal();
        StatusLine {
            is_enabled,
            shown: None,
            guard: None,
        }
    }

    /// Shows the line that `make_text` returns, which must be ASCII, if the terminal allows that
    /// now.
    pub fn show(&mut self, make_text: impl FnOnce() -> String) {
        if !self.is_enabled {
            return self.hide();
        }
        let Some(size) = usable_size() else {
            return self.hide();
        };
        if !self.tell_guard() {
            self.is_enabled = false;
            return self.hide();
        }

        let text = make_text()
            .chars()
            .take(usize::from(size.ws_col) - 1)
            .collect();
        let line = ShownLine {
            rows: size.ws_row,
            text,
        };
        if self.shown.as_ref() != Some(&line) {
            self.draw(&line);
            self.shown = Some(line);
        }
    }

    fn draw(&self, line: &ShownLine) {
        let ShownLine { rows, text } = line;
        let mut out = String::new();
        if self.shown.as_ref().is_none_or(|shown| shown.rows != *rows) {
            out += &format!("{SAVE_CURSOR}\x1b[r{RESTORE_CURSOR}");
            // Down and up again scrolls only if the cursor is on the last row. A vertical tab keeps
            // its column.
            out += "\x0b\x1bM";
            out += &format!("{SAVE_CURSOR}\x1b[1;{}r{RESTORE_CURSOR}", rows - 1);
        }
        out += &format!("{SAVE_CURSOR}\x1b[{rows};1H\x1b[2K\x1b[0;2m{text}{RESTORE_CURSOR}");
        let _ = std::io::stderr().write_all(out.as_bytes());
    }

    /// Tells a guard that the row is taken, and says whether one has heard. Only then may it be
    /// taken.
    fn tell_guard(&mut self) -> bool {
        if self.guard.is_none() {
            self.guard = Guard::start().ok();
        }
        self.guard
            .as_ref()
            .is_some_and(|guard| guard.set_row_taken(true))
    }

    pub fn hide(&mut self) {
        if self.shown.take().is_none() {
            return;
        }
        guard::give_row_back();
        if let Some(guard) = &self.guard {
            guard.set_row_taken(false);
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.hide();
    }
}

/// The terminal's size, if a row can be taken from it now. A serial console may not know its size.
fn usable_size() -> Option<Winsize> {
    let terminal = rustix::stdio::stderr();
    let is_line_mode = termios::tcgetattr(terminal)
        .ok()?
        .local_modes
        .contains(LocalModes::ICANON);
    let size = termios::tcgetwinsize(terminal).ok()?;
    let is_usable =
        is_line_mode && size.ws_row >= 5 && size.ws_col >= 20 && procfs::is_in_foreground();
    if is_usable { Some(size) } else { None }
}
