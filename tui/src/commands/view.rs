//! `gptui SOURCE`, without a command: the interactive viewer.

use std::io::{IsTerminal, stdout};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::report::ReportOptions;
use super::summary;
use crate::links::console;
use crate::output::Format;
use crate::source::Source;
use crate::ui::{self, Look};
use crate::window::Bounds;

/// Shows the source, and copies it to `save`. Without a terminal, this prints the summary instead.
pub fn run(source: Source, bounds: Bounds, look: Look, save: Option<&Path>) -> Result<ExitCode> {
    if !stdout().is_terminal() {
        if save.is_some() {
            bail!("--save is for the viewer; run: gptui save SOURCE FILE");
        }
        summary::run(&ReportOptions { source, bounds, format: Format::Table })?;
        return Ok(ExitCode::SUCCESS);
    }
    if source.links.console && !source.links.on_console {
        console::run(&source.path, &source.links)?;
        return Ok(ExitCode::SUCCESS);
    }
    ui::run(&source, &bounds, look, save)
}
