//! `gptui diff`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::diff::{ChangeTable, Run, Verdict};
use analysis::table::Table;
use anyhow::{Result, bail};

use crate::messages::{Warnings, say};
use crate::output::{self, Format};
use crate::source::Source;
use crate::window::Bounds;

const MAX_ROWS_FOR_PEOPLE: usize = 30;

#[derive(clap::Args)]
pub struct Options {
    /// The trace to compare against
    a: PathBuf,
    /// The new trace
    b: PathBuf,
    /// Exit with status 1 if B has crashed, or if its steps, or a kernel, copy or range that
    /// matters, are more than this much slower
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    #[command(flatten)]
    bounds: Bounds,
    /// Print in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err("give a number from 0 up, such as 5"),
    }
}

/// Prints what changed between two traces, and holds the changes to the limit if there is one.
pub fn run(options: &Options) -> Result<ExitCode> {
    let mut warnings = Warnings::default();
    let a = measure(&options.a, &options.bounds, &mut warnings)?;
    let b = measure(&options.b, &options.bounds, &mut warnings)?;
    warnings.say(true);
    let changes = ChangeTable::new(&a, &b);
    print(&changes, options.format)?;
    match options.fail_over {
        Some(limit_percent) => check_limit(&changes, limit_percent),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn measure(path: &Path, bounds: &Bounds, warnings: &mut Warnings) -> Result<Run> {
    let view = Source::at(path).load_for(bounds)?;
    let window = bounds.resolve(&view)?;
    let run = Run::measure(&view, window);
    warnings.add(&path.display().to_string(), &view);
    if let Some(note) = analysis::turns::note(&view, window.span()) {
        say(&format!("{}: {note}", path.display()));
    }
    Ok(run)
}

fn print(changes: &ChangeTable, format: Format) -> Result<()> {
    let max_rows = if format == Format::Table {
        MAX_ROWS_FOR_PEOPLE
    } else {
        usize::MAX
    };
    let printed = output::print(format, changes.columns(), changes.rows().take(max_rows));
    // A reader that has seen enough must not turn a failed limit into success.
    if let Err(error) = printed
        && error.kind() != ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }

    if changes.len() > max_rows {
        say(&format!(
            "these are the {max_rows} largest changes of {}; --format csv gives all",
            changes.len()
        ));
    }
    Ok(())
}

/// Says why run B fails the limit, if it does.
fn check_limit(changes: &ChangeTable, limit_percent: f64) -> Result<ExitCode> {
    match changes.verdict(limit_percent) {
        Verdict::Passes => Ok(ExitCode::SUCCESS),
        Verdict::Fails(reasons) => {
            for reason in &reasons {
                say(reason);
            }
            Ok(ExitCode::FAILURE)
        }
        Verdict::Unknown(why) => bail!("the limit cannot be checked: {why}"),
    }
}
