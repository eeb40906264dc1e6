//! Writes inert lines to stderr. Failures are ignored, since stderr may be closed.

use std::io::{Write, stderr};

use analysis::describe;
use analysis::session::Recording;
use printable::inert;
use trace::View;

/// The exit status after an error. Status 1 is left for a comparison that fails its limit.
pub const ERROR_STATUS: u8 = 2;

/// Writes one line that starts with the program's name.
pub fn say(line: &str) {
    relay(&format!("gptui: {line}"));
}

/// Writes one line without the program's name, such as a line of another program's output.
pub fn relay(line: &str) {
    let _ = writeln!(stderr(), "{}", inert(line));
}

/// Writes an error with its causes on one line. Indented lines that follow a blank one are commands
/// to copy, and so keep a line each.
pub fn say_error(error: &anyhow::Error) {
    let text = format!("{error:#}");
    let (message, commands) = text.split_once("\n\n    ").unwrap_or((&text, ""));
    say(message);
    for command in commands.lines() {
        relay(&format!("    {}", command.trim()));
    }
}

/// Says what is wrong with a trace, if anything is.
pub fn warn_about(view: &View) {
    for warning in describe::warnings(view) {
        say(&format!("warning: {warning}"));
    }
}

/// Like [`warn_about`], and names the recording if it `is_among_several`.
pub fn warn_about_one_of(is_among_several: bool, recording: &Recording) {
    if !is_among_several {
        return warn_about(&recording.view);
    }
    for warning in describe::warnings(&recording.view) {
        say(&format!("{}: warning: {warning}", recording.name));
    }
}
