//! `--from` and `--to`.

use anyhow::{Context, Result, bail};
use clap::Args;
use trace::{Job, Span, View, Window};

use crate::units;

#[derive(Args, Clone, Default)]
pub struct Bounds {
    /// Start here: a time (1.5s, 200us), a time before the end (-30s), a mark's text, or "steady" (after start-up)
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// End here, given like --from
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    pub to: Option<String>,
}

impl Bounds {
    /// The window, if there is one and it is known without reading the trace.
    pub fn plain(&self) -> Option<Span> {
        let time = |text: &Option<String>, open: u64| text.as_deref().map_or(Some(open), plain_time);
        Some(Span::new(time(&self.from, 0)?, time(&self.to, u64::MAX)?)).filter(|&span| span != Span::ALL)
    }

    pub fn resolve(&self, view: &View) -> Result<Window> {
        let side = |text: &Option<String>, flag: &str| {
            let moment = |text: &String| moment(view, text, flag == "--to").with_context(|| format!("{flag} {text}"));
            text.as_ref().map(moment).transpose()
        };
        let (window, end) =
            (Window { from: side(&self.from, "--from")?, to: side(&self.to, "--to")? }, view.span().end);
        match (window.from, window.to) {
            (Some(from), Some(to)) if from >= to => {
                bail!("--from ({}) must come before --to ({})", units::time(from), units::time(to))
            }
            (Some(from), _) if from > end => {
                bail!("--from ({}) is after the trace's end at {}", units::time(from), units::time(end))
            }
            _ => Ok(window),
        }
    }
}

/// A time that cannot be mistaken for a mark. A text such as `3D` means three days only if no mark has it.
fn plain_time(text: &str) -> Option<u64> {
    let could_be_a_mark = text.to_lowercase().ends_with(['d', 'w', 'y']);
    quantity::nanoseconds(text).filter(|_| !could_be_a_mark)
}

/// A range's text stands for its start, or for its end where an end is wanted.
fn moment(view: &View, text: &str, is_end: bool) -> Result<u64> {
    if let Some(time) = plain_time(text) {
        return Ok(time);
    }
    if let Some(before_end) = text.strip_prefix('-').and_then(quantity::nanoseconds) {
        return Ok(view.span().end.saturating_sub(before_end).max(view.span().start));
    }
    if text == "steady" {
        let frames = view.steps(&view.totals(Window::ALL), &Job::default());
        return Ok(frames
            .context("no step repeats in this trace, so it has no steady state; give a time")?
            .steady
            .start);
    }
    match view.first_labelled(text.strip_prefix("mark:").unwrap_or(text)) {
        Some(span) => Ok(if is_end { span.end } else { span.start }),
        None if text.parse::<f64>().is_ok() => bail!("a time needs a unit, as in {text}s or {text}ms"),
        None => quantity::nanoseconds(text)
            .context("no mark or range has this text, and it is not a time such as 1.5s, 200us or -30s"),
    }
}
