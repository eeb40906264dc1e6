//! Follows and pauses a source that is still recording.

use analysis::session::Recording;
use trace::Span;

use super::axis::Axis;
use super::recordings::{Recordings, span_of};
use crate::links::SourceHandle;

/// This much of the newest time is in view until the user zooms.
const FIRST_WINDOW_NS: u64 = 10_000_000_000;

/// The state of a source, and what that is called.
#[derive(Clone)]
pub struct NamedHandle {
    pub name: String,
    pub handle: SourceHandle,
}

/// What the viewer keeps about sources that may still be recording.
#[derive(Default)]
pub struct Live {
    handles: Vec<NamedHandle>,
    /// The latest time that has arrived, while the viewer is paused.
    pub arrived_while_paused: Option<u64>,
    /// What is wrong with the link, if anything is.
    pub trouble: Option<String>,
    /// The length that the viewer last gave the window. It is `None` once the user has taken over.
    automatic_window_ns: Option<u64>,
    had_selection: bool,
}

impl Live {
    /// Starts to follow the sources behind `handles`.
    pub fn new(handles: Vec<NamedHandle>) -> Self {
        Live {
            handles,
            automatic_window_ns: Some(0),
            ..Self::default()
        }
    }

    /// Whether a source is a running recording, and not a file.
    pub fn is_live(&self) -> bool {
        self.handles.iter().any(|named| named.handle.is_live())
    }

    /// Whether the screens must keep the view that they have.
    pub fn is_paused(&self) -> bool {
        self.arrived_while_paused.is_some()
    }

    /// Looks at the link and at the newest data. Returns whether there is news for the screen.
    pub fn poll(&mut self, newest: &[Recording]) -> bool {
        let trouble = self.find_trouble();
        let mut has_news = trouble != self.trouble;
        self.trouble = trouble;
        if let Some(arrived_ns) = &mut self.arrived_while_paused {
            has_news |= *arrived_ns != span_of(newest).end;
            *arrived_ns = span_of(newest).end;
        }
        has_news
    }

    /// Says what is wrong with the links. Of several, the first with trouble is named.
    fn find_trouble(&self) -> Option<String> {
        let mut troubles =
            (self.handles.iter()).filter_map(|named| Some((&named.name, named.handle.trouble()?)));
        let (name, trouble) = troubles.next()?;
        Some(match troubles.count() {
            _ if self.handles.len() == 1 => trouble,
            0 => format!("{name}: {trouble}"),
            others => format!("{name} and {others} more: {trouble}"),
        })
    }

    /// Leaves the window to the user once they have moved it or selected something. This must run
    /// before the axis gets the bounds of `recordings`, since those move the window too.
    pub fn yield_to_user(&mut self, recordings: &Recordings, axis: &mut Axis, has_selection: bool) {
        // What has been selected must not scroll away.
        if has_selection && !self.had_selection && !recordings.are_finished() {
            axis.stop_following();
        }
        self.had_selection = has_selection;

        if let Some(length) = self.automatic_window_ns {
            // A window with fewer ns than the screen has columns is stretched by the axis itself.
            let is_untouched = length <= u16::MAX.into() || length == axis.window.duration();
            if !is_untouched || !axis.is_following() {
                self.automatic_window_ns = None;
            }
        }
    }

    /// Shows the newest time, or all once the recording has ended, unless the user has taken over.
    pub fn move_window(&mut self, recordings: &Recordings, axis: &mut Axis) {
        if self.automatic_window_ns.is_none() || !self.is_live() {
            return;
        }
        if recordings.are_finished() {
            self.automatic_window_ns = None;
            axis.follow_all();
            return;
        }
        let end = axis.bounds().end;
        axis.show(Span::new(end.saturating_sub(FIRST_WINDOW_NS), end));
        axis.follow_newest();
        self.automatic_window_ns = Some(axis.window.duration());
    }
}
