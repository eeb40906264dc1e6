//! Makes the excerpt of a span.

use wire::ProcessId;
use wire::measure::Span;

use super::excerpt::{Ends, Excerpt};
use super::{calls, load, streams};
use crate::reader::Reader;

/// Reads a span. The result is `None` if it holds too many events.
pub(crate) fn excerpt(reader: Reader<'_>, process: ProcessId, span: Span) -> Option<Excerpt> {
    let tracks = load::tracks(reader, process, span)?;
    let names = reader.store.names.lock().table();
    let events = load::arrange(&tracks, &names);
    let mut excerpt = Excerpt {
        process,
        span,
        weight: 1.0,
        ends: Ends::new(&events.work),
        busy: Span::union(events.work.iter().map(|work| work.span)),
        calls: events.calls,
        work: events.work,
        dependencies: Vec::new(),
        samples: Vec::new(),
    };
    calls::link(&mut excerpt, &tracks, &names);
    streams::link(
        &mut excerpt,
        &tracks.stream_events.items,
        &events.correlations,
    );
    excerpt.samples = calls::samples(&excerpt, &tracks, &names, &reader.state.facts);
    Some(excerpt)
}
