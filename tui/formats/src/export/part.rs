//! One of the traces that go into an export together.

use analysis::session::Recording;
use printable::inert;
use trace::View;

/// A trace, with what tells it from the others of its export. All must share a time axis.
pub struct Part<'a> {
    pub(super) view: &'a View,
    /// Inert words such as `node1 rank 3`. A trace that is exported alone has none.
    pub(super) label: Option<String>,
}

impl<'a> Part<'a> {
    pub(super) fn alone(view: &'a View) -> [Self; 1] {
        [Part { view, label: None }]
    }

    /// Makes a part of each recording, named by its host and its rank.
    pub fn of_recordings(recordings: &'a [Recording]) -> Vec<Self> {
        let part = |recording: &'a Recording| {
            let label = format!("{} {}", recording.host().unwrap_or(""), recording.label());
            Part {
                view: &recording.view,
                label: Some(inert(label.trim_start()).into_owned()),
            }
        };
        recordings.iter().map(part).collect()
    }
}
