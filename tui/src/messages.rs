//! Writes inert lines to stderr. Failures are ignored, since stderr may be closed.

use std::io::{Write, stderr};

use analysis::describe;
use analysis::session::Recording;
use printable::inert;
use trace::View;

/// The exit status after an error. Status 1 is left for a comparison that fails its limit.
pub const ERROR_STATUS: u8 = 2;

/// A warning names up to this many of the traces that have it.
const MAX_NAMED_SOURCES: usize = 4;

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

/// The warnings of several traces. One that more of them have is said once, with their names.
#[derive(Default)]
pub struct Warnings {
    /// They are in the order in which they first came.
    all: Vec<Warning>,
}

struct Warning {
    text: String,
    sources: Vec<String>,
}

impl Warnings {
    /// Gathers the warnings of some recordings.
    pub fn of<'a>(recordings: impl IntoIterator<Item = &'a Recording>) -> Self {
        let mut warnings = Warnings::default();
        for recording in recordings {
            warnings.add(&recording.name, &recording.view);
        }
        warnings
    }

    /// Adds what is wrong with the trace that is called `source`.
    pub fn add(&mut self, source: &str, view: &View) {
        for text in describe::warnings(view) {
            match self.all.iter_mut().find(|known| known.text == text) {
                Some(known) => known.sources.push(source.to_owned()),
                None => self.all.push(Warning {
                    text,
                    sources: vec![source.to_owned()],
                }),
            }
        }
    }

    /// Leaves out those that the user has read already, unless they also concern other traces.
    pub fn except(mut self, shown: &[String]) -> Self {
        self.all
            .retain(|warning| warning.sources.len() > 1 || !shown.contains(&warning.text));
        self
    }

    /// Writes them. Their traces are named if those `are_among_several`.
    pub fn say(&self, are_among_several: bool) {
        for Warning { text, sources } in &self.all {
            let names = match &sources[..] {
                _ if !are_among_several => String::new(),
                [first, others @ ..] if others.len() >= MAX_NAMED_SOURCES => {
                    format!("{first} and {} more: ", others.len())
                }
                all => format!("{}: ", all.join(", ")),
            };
            say(&format!("{names}warning: {text}"));
        }
    }
}
