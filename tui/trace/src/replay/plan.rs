//! Chooses the excerpts that stand for a window, so that a replay costs the same at any size.

use wire::ProcessId;
use wire::measure::Span;

use super::excerpt::Excerpt;
use super::load::MAX_EVENTS;
use super::read;
use crate::job::Job;
use crate::reader::Reader;

/// A window with up to this many events is replayed whole, unless holes cut it into more pieces
/// than this.
const MAX_WHOLE_EVENTS: u64 = MAX_EVENTS as u64 / 2;
const MAX_WHOLE_PIECES: usize = 64;

/// Of a larger window, this many events are replayed, in this many excerpts.
const SAMPLED_EVENTS: u64 = 400_000;
const SAMPLED_EXCERPTS: u64 = 16;

/// So many of the longest pauses are replayed besides, since a sample would miss or inflate them.
const MAX_PAUSES: usize = 32;

/// A pause is long from this length, or from one part in this many of the window.
const LONG_PAUSE_NS: u64 = 20_000_000;
const LONG_PAUSE_PARTS: u64 = 2000;

/// A span to replay, and how much time it stands for.
struct Choice {
    span: Span,
    stands_for_ns: u64,
}

/// Reads the excerpts that stand for the known time of `window`. `pauses` are its longest gaps,
/// longest first. The result is `None` if the job was cancelled or an excerpt was too large.
pub(crate) fn excerpts(
    reader: Reader<'_>,
    process: ProcessId,
    window: Span,
    pauses: &[Span],
    job: &Job,
) -> Option<Vec<Excerpt>> {
    let known = outside(&[window], &reader.store.unknown(reader.state));
    let events = estimate_events(reader, process, window);
    let choices = if events <= MAX_WHOLE_EVENTS && known.len() <= MAX_WHOLE_PIECES {
        known.into_iter().map(whole).collect()
    } else {
        let long = pauses
            .iter()
            .filter(|pause| {
                pause.duration() >= LONG_PAUSE_NS.min(window.duration() / LONG_PAUSE_PARTS)
            })
            .filter(|pause| known.iter().any(|piece| pause.clip(*piece) == **pause))
            .take(MAX_PAUSES);
        // An excerpt holds the work that starts in it, and so must reach past the pause.
        let long = Span::union(long.map(|pause| Span::new(pause.start, pause.end + 1)));
        let mut choices = sample(reader, process, &outside(&known, &long), events);
        choices.extend(long.into_iter().map(whole));
        choices
    };

    job.map(&choices, |choice| {
        let mut excerpt = read::excerpt(reader, process, choice.span)?;
        excerpt.weight = choice.stands_for_ns as f64 / choice.span.duration().max(1) as f64;
        Some(excerpt)
    })
}

fn whole(span: Span) -> Choice {
    Choice {
        span,
        stands_for_ns: span.duration(),
    }
}

/// The parts of `spans` that lie outside a union.
fn outside(spans: &[Span], union: &[Span]) -> Vec<Span> {
    let mut parts = Vec::new();
    for span in spans {
        span.split(union, |part, is_inside| {
            if !is_inside {
                parts.push(part);
            }
        });
    }
    parts
}

/// Divides the time of `pieces`, which hold about `events`, into equal parts, and chooses a span at
/// the middle of each.
fn sample(reader: Reader<'_>, process: ProcessId, pieces: &[Span], events: u64) -> Vec<Choice> {
    let all_ns: u64 = pieces.iter().map(|piece| piece.duration()).sum();
    let part_ns = all_ns / SAMPLED_EXCERPTS;
    let fraction = (SAMPLED_EVENTS as f64 / events.max(1) as f64).min(1.0);
    let length_ns = ((part_ns as f64 * fraction) as u64).max(1);

    let mut choices = Vec::new();
    for part in 0..SAMPLED_EXCERPTS {
        let Some(mut span) = span_around(pieces, part * part_ns + part_ns / 2, length_ns) else {
            break;
        };
        // The events may be crowded into a small part of the window.
        while span.duration() > 1
            && estimate_events(reader, process, span) > 2 * SAMPLED_EVENTS / SAMPLED_EXCERPTS
        {
            span.end = span.middle();
        }
        choices.push(Choice {
            span,
            stands_for_ns: part_ns,
        });
    }
    choices
}

/// A span of up to `length_ns` within one of `pieces`, around the moment `offset_ns` into them.
fn span_around(pieces: &[Span], mut offset_ns: u64, length_ns: u64) -> Option<Span> {
    for piece in pieces {
        if offset_ns < piece.duration() {
            let latest_start = piece.end.saturating_sub(length_ns).max(piece.start);
            let start = latest_start.min(piece.start + offset_ns.saturating_sub(length_ns / 2));
            return Some(Span::new(start, start + length_ns).clip(*piece));
        }
        offset_ns -= piece.duration();
    }
    None
}

/// About how many events a process has in `span`, with those of each block spread evenly.
fn estimate_events(reader: Reader<'_>, process: ProcessId, span: Span) -> u64 {
    let mut events = 0.0;
    for entry in reader.state.blocks.within(span) {
        if entry.summary.process == process {
            let dense = entry.dense_span();
            let share = dense.clip(span).duration() as f64 / dense.duration().max(1) as f64;
            events += f64::from(entry.summary.events) * share;
        }
    }
    events as u64
}
