//! The loss that an export must pass on.

use trace::{Span, View};
use wire::record::Hole;

/// The holes that reach into `window`, in order, each cut down to its part inside.
pub fn holes_in(view: &View, window: Span) -> Vec<Hole> {
    let mut holes = Vec::new();
    for hole in view.holes() {
        let span = Span::new(hole.start_ns, hole.end_ns);
        if span.falls_in(window) {
            let inside = span.clip(window);
            holes.push(Hole {
                start_ns: inside.start,
                end_ns: inside.end,
                ..hole
            });
        }
    }
    holes
}
