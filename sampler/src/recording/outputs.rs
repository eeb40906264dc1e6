//! Opens the sinks that the command line asks for, and closes them at the end.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::cli::Options;
use crate::hub::{Hub, Tally};
use crate::sinks::file::{FileSettings, FileSink};
use crate::sinks::links::Links;
use crate::sinks::ring::{RingSettings, RingSink};
use crate::sinks::{Closing, Sink};
use crate::system::messages;
use crate::system::program::OWN_FAILURE;
use crate::tools::control::server::ControlState;

pub fn open_links(options: &Options) -> Result<Links> {
    options.check_links()?;
    Links::open(&options.links, options.writes_to_stdout())
}

/// Starts every sink that is not a link.
pub fn start_sinks(
    options: &Options,
    hub: &Arc<Hub>,
    control: &ControlState,
) -> Result<Vec<Box<dyn Sink>>> {
    let mut sinks: Vec<Box<dyn Sink>> = Vec::new();
    let service = &options.service;

    if let Some(length) = options.flight.ring {
        ensure!(
            options.writes_file(),
            "--ring writes its snapshots beside a file. Name one with --out"
        );
        let settings = RingSettings {
            length,
            options: &options.flight,
            path: &options.out,
            keep: service.keep,
            min_free: options.min_free,
        };
        let ring = RingSink::start(&settings, hub)?;
        control.ring.get_or_init(|| ring.handle.clone());
        sinks.push(Box::new(ring));
    } else if options.writes_file() {
        let settings = FileSettings {
            path: &options.out,
            force: options.force,
            min_free: options.min_free,
            rotate: service.rotate,
            keep: service.keep,
        };
        sinks.push(Box::new(FileSink::open(&settings, hub)?));
    } else {
        ensure!(
            service.rotate.is_none(),
            "--rotate needs an ordinary file for --out"
        );
    }
    Ok(sinks)
}

/// How much of a recording its files and links took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Complete,
    Incomplete,
    NothingWritten,
}

impl Outcome {
    /// The exit status of a sampler that has no command to end like.
    pub fn exit_code(self) -> ExitCode {
        match self {
            Outcome::Complete => ExitCode::SUCCESS,
            Outcome::Incomplete | Outcome::NothingWritten => ExitCode::from(OWN_FAILURE),
        }
    }
}

/// The closing lines, which are printed as they come.
pub struct ClosingReport {
    is_quiet: bool,
    /// What all the sinks so far have said, taken together.
    total: Closing,
}

impl ClosingReport {
    pub fn new(is_quiet: bool) -> Self {
        ClosingReport {
            is_quiet,
            total: Closing::default(),
        }
    }

    /// Adds a line that tells of no failure.
    pub fn add_line(&mut self, line: String) {
        self.add(Closing {
            lines: vec![line],
            ..Closing::default()
        });
    }

    /// Waits for each sink in turn, and adds what it has to say.
    pub fn finish_sinks(&mut self, sinks: Vec<Box<dyn Sink>>, tally: &Tally) {
        for sink in sinks {
            self.add(sink.finish(tally));
        }
    }

    fn add(&mut self, closing: Closing) {
        if closing.failed || !self.is_quiet {
            messages::say_all(&closing.lines);
        }
        self.total.lines.extend(closing.lines);
        self.total.failed |= closing.failed;
        self.total.has_written |= closing.has_written;
    }

    pub fn outcome(&self) -> Outcome {
        if !self.total.failed {
            Outcome::Complete
        } else if self.total.has_written {
            Outcome::Incomplete
        } else {
            Outcome::NothingWritten
        }
    }

    pub fn into_lines(self) -> Vec<String> {
        self.total.lines
    }
}
