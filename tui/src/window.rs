//! Reads `--from` and `--to`.

use analysis::session::Recording;
use analysis::{steps, units};
use anyhow::{Context, Result, bail};
use clap::Args;
use trace::{Span, View, Window};

/// The ends of a window, as the user wrote them.
#[derive(Args, Clone, Default)]
pub struct Bounds {
    /// Start at a time (1.5s), a time before the end (-30s), a mark's text, or `steady`, which
    /// skips start-up
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// End here. It takes the same values as --from
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    pub to: Option<String>,
}

/// One end of a window.
#[derive(Clone, Copy)]
enum Edge {
    From,
    To,
}

impl Bounds {
    /// Gives the window, if there is one and it is known without reading the trace.
    pub fn plain(&self) -> Option<Span> {
        let start = self.from.as_deref().map_or(Some(0), plain_time)?;
        let end = self.to.as_deref().map_or(Some(u64::MAX), plain_time)?;
        let span = Span::new(start, end);
        if span == Span::ALL { None } else { Some(span) }
    }

    /// Finds the window in a trace, or says why there is none.
    pub fn resolve(&self, view: &View) -> Result<Window> {
        self.resolve_in(&[view])
    }

    /// Finds the window on the axis of several recordings. A mark or the steady state is that of
    /// the first recording that has it.
    pub fn resolve_among(&self, recordings: &[Recording]) -> Result<Window> {
        let views: Vec<&View> = recordings.iter().map(|recording| &recording.view).collect();
        self.resolve_in(&views)
    }

    fn resolve_in(&self, views: &[&View]) -> Result<Window> {
        let mut window = Window::ALL;
        if let Some(text) = &self.from {
            window.from =
                Some(moment(views, text, Edge::From).with_context(|| format!("--from {text}"))?);
        }
        if let Some(text) = &self.to {
            window.to =
                Some(moment(views, text, Edge::To).with_context(|| format!("--to {text}"))?);
        }

        let Some(from) = window.from else {
            return Ok(window);
        };
        if let Some(to) = window.to
            && from >= to
        {
            bail!(
                "--from ({}) must come before --to ({})",
                units::time(from),
                units::time(to)
            );
        }
        let trace_end = span_of(views).end;
        if from > trace_end {
            bail!(
                "--from ({}) is after the trace's end at {}",
                units::time(from),
                units::time(trace_end)
            );
        }
        Ok(window)
    }
}

/// The time from the start of the first view to the end of the last.
fn span_of(views: &[&View]) -> Span {
    let spans = views.iter().map(|view| view.span());
    spans.reduce(Span::hull).unwrap_or_default()
}

/// Reads a time that cannot be mistaken for a mark. A text such as `3D` means three days only if no
/// mark has it.
fn plain_time(text: &str) -> Option<u64> {
    let could_be_a_mark = text.to_lowercase().ends_with(['d', 'w', 'y']);
    if could_be_a_mark {
        None
    } else {
        quantity::nanoseconds(text)
    }
}

/// Finds the moment that a text stands for. A range's text stands for the range's start after
/// `--from`, and for its end after `--to`.
fn moment(views: &[&View], text: &str, edge: Edge) -> Result<u64> {
    if let Some(time) = plain_time(text) {
        return Ok(time);
    }
    if let Some(before_end) = text.strip_prefix('-').and_then(quantity::nanoseconds) {
        let span = span_of(views);
        return Ok(span.end.saturating_sub(before_end).max(span.start));
    }
    if text == "steady" {
        return views
            .iter()
            .find_map(|view| steps::steady_start(view))
            .context("no step repeats in this trace, so it has no steady state; give a time");
    }

    let label = text.strip_prefix("mark:").unwrap_or(text);
    if let Some(span) = views.iter().find_map(|view| view.first_labelled(label)) {
        return match edge {
            Edge::From => Ok(span.start),
            Edge::To => Ok(span.end),
        };
    }
    if text.parse::<f64>().is_ok() {
        bail!("a time needs a unit, as in {text}s or {text}ms");
    }
    quantity::nanoseconds(text)
        .context("no mark or range has this text, and it is not a time such as 1.5s, 200us or -30s")
}
