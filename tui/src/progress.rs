//! Says on stderr how far long work has come.

use std::io::{IsTerminal, stderr};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use formats::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use printable::inert;

use crate::messages::say;

/// How often a terminal's one line is rewritten.
const TERMINAL_PERIOD: Duration = Duration::from_millis(300);

/// How often a log gets a new line.
const LOG_PERIOD: Duration = Duration::from_secs(3);

const MIN_PAUSE: Duration = Duration::from_micros(200);
const MAX_PAUSE: Duration = Duration::from_millis(30);

/// Shows the progress of one piece of work. It shows nothing of work that is soon done, and clears
/// its line when it is dropped.
pub struct Meter {
    /// What is being done, such as `reading trace.bin`.
    activity: String,
    began: Instant,
    last_shown: Instant,
    is_on_terminal: bool,
    /// The line on a terminal, once there is one.
    line: Option<ProgressBar>,
}

impl Meter {
    pub fn new(activity: String) -> Self {
        let began = Instant::now();
        Meter {
            activity,
            began,
            last_shown: began,
            is_on_terminal: stderr().is_terminal(),
            line: None,
        }
    }

    /// Shows the progress of a thread until it has ended.
    pub fn wait_for<T>(mut self, thread: &JoinHandle<T>, progress: &Progress) {
        while !thread.is_finished() {
            self.pause(progress, || None);
        }
    }

    /// Waits a moment, the longer the more time has passed, and shows the progress if that is due.
    ///
    /// `describe` gives the state of work whose size is unknown. Only a terminal is shown that.
    pub fn pause(&mut self, progress: &Progress, describe: impl FnOnce() -> Option<String>) {
        thread::sleep((self.began.elapsed() / 20).clamp(MIN_PAUSE, MAX_PAUSE));
        let period = if self.is_on_terminal {
            TERMINAL_PERIOD
        } else {
            LOG_PERIOD
        };
        if self.last_shown.elapsed() < period {
            return;
        }

        let fraction = progress.fraction();
        if fraction > 0.0 {
            self.show(&format!("{:.0}%", fraction * 100.0));
        } else if self.is_on_terminal
            && let Some(state) = describe()
        {
            self.show(&state);
        }
    }

    fn show(&mut self, state: &str) {
        self.last_shown = Instant::now();
        let text = format!("{}: {state}", self.activity);
        if self.is_on_terminal {
            self.line
                .get_or_insert_with(terminal_line)
                .set_message(inert(&text).into_owned());
        } else {
            say(&text);
        }
    }
}

fn terminal_line() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
    ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
