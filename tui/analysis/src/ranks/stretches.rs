//! Cuts time into pieces whose events fit into memory.

use trace::{Span, View};

/// No piece is halved below this length, however many events it has.
const MIN_PIECE_NS: u64 = 1_000_000;

/// Time is halved into pieces of one part in this many of a stretch, which are then joined.
const PIECES_IN_STRETCH: u64 = 4;

/// Cuts `window` into stretches that follow each other. In each, the `views` together have up to
/// about `max_events`.
pub(super) fn cut(views: &[&View], window: Span, max_events: u64) -> Vec<Span> {
    let mut stretches: Vec<Span> = Vec::new();
    let mut events_in_last = 0;
    let mut uncut = vec![window];
    while let Some(piece) = uncut.pop() {
        let events: u64 = views.iter().map(|view| view.estimate_events(piece)).sum();
        if events > max_events / PIECES_IN_STRETCH && piece.duration() > MIN_PIECE_NS {
            uncut.push(Span::new(piece.middle(), piece.end));
            uncut.push(Span::new(piece.start, piece.middle()));
        } else if let Some(last) = stretches.last_mut()
            && events_in_last + events <= max_events
        {
            last.end = piece.end;
            events_in_last += events;
        } else {
            stretches.push(piece);
            events_in_last = events;
        }
    }
    stretches
}

/// Chooses `count` of the stretches, with the first and the last, and the others evenly between.
pub(super) fn spread(stretches: Vec<Span>, count: usize) -> Vec<Span> {
    let count = count.max(2);
    if stretches.len() <= count {
        return stretches;
    }
    let last = stretches.len() - 1;
    (0..count)
        .map(|index| stretches[index * last / (count - 1)])
        .collect()
}
