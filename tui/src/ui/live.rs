//! What the viewer does for a source that is still recording: following, pausing, and saying how the link is.

use ratatui::layout::Rect;
use ratatui::widgets::{Clear, Widget};
use trace::{Span, View};

use super::app::App;
use super::canvas::{Canvas, Line};
use super::overlay::Overlay;
use crate::links::SourceHandle;
use crate::{text, units};

/// How much of the newest time is in view until the user zooms.
const FIRST_WINDOW_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub struct Live {
    pub handle: SourceHandle,
    /// While paused: the latest time that has arrived.
    paused: Option<u64>,
    /// The window's length as we last set it. `None` once the user has taken over.
    steered_ns: Option<u64>,
    had_selection: bool,
    trouble: Option<String>,
}

impl Live {
    pub fn new(handle: SourceHandle) -> Self {
        Live { handle, steered_ns: Some(0), ..Self::default() }
    }
}

impl App {
    /// Like [`update`](Self::update), but holds still while paused.
    pub(super) fn update_live(&mut self, newest: View) -> bool {
        let trouble = self.live.handle.trouble();
        let mut changed = std::mem::replace(&mut self.live.trouble, trouble) != self.live.trouble;
        let view = match &mut self.live.paused {
            Some(arrived_ns) => {
                changed |= std::mem::replace(arrived_ns, newest.span().end) != *arrived_ns;
                self.view.clone()
            }
            None => newest,
        };
        // What has been selected must not scroll away.
        let has_selection = self.timeline.selection.is_some();
        if !std::mem::replace(&mut self.live.had_selection, has_selection) && has_selection && !view.is_finished() {
            self.axis.show(self.axis.window);
        }
        // A window shorter than the screen is wide gets stretched without the user's doing.
        let is_untouched = |&length: &u64| length <= u16::MAX.into() || length == self.axis.window.duration();
        self.live.steered_ns = self.live.steered_ns.filter(|length| self.axis.is_following() && is_untouched(length));
        changed |= self.update(view);
        if self.live.steered_ns.is_some() && self.live.handle.is_live() {
            self.steer();
        }
        changed
    }

    fn steer(&mut self) {
        if self.view.is_finished() {
            self.live.steered_ns = None;
            return self.axis.follow_all();
        }
        let end = self.axis.bounds().end;
        self.axis.show(Span::new(end.saturating_sub(FIRST_WINDOW_NS), end));
        self.axis.follow_newest();
        self.live.steered_ns = Some(self.axis.window.duration());
    }

    /// Going on also goes back to the newest time.
    pub(super) fn toggle_pause(&mut self) {
        if self.view.is_finished() {
            self.notice = Some("nothing more is coming, so there is nothing to pause".into());
        } else if self.live.paused.take().is_some() || !self.axis.is_following() {
            self.timeline.selection = None;
            self.axis.follow_newest();
        } else {
            self.live.paused = Some(self.view.span().end);
            self.axis.show(self.axis.window);
        }
    }

    pub(super) fn show_output(&mut self) {
        let view = self.view.clone();
        if view.output().is_empty() {
            self.notice = Some("no output of the program is here; the sampler sends it with --send-output".into());
            return;
        }
        let lines = move |columns| {
            // A progress bar redraws its line, and only the last state of that is of interest.
            let shown = view.output().lines().map(|line| line.trim_end_matches('\r').rsplit('\r').next().unwrap_or(""));
            shown.map(|line| text::cut(&line.replace('\t', "    "), columns)).collect()
        };
        self.overlay = Some(Overlay::from_its_end(" Output ", Box::new(lines)));
    }
}

/// For the footer. Empty unless the source is live.
pub fn status(app: &App, canvas: &Canvas<'_>) -> Vec<Line> {
    let (accent, end) = (canvas.theme.accent(), app.view.span().end);
    let state = match app.live.paused {
        _ if !app.live.handle.is_live() || app.view.is_finished() || !app.view.has_begun() => None,
        Some(arrived_ns) => Some(format!("paused, {} more (p)", units::duration(arrived_ns.saturating_sub(end)))),
        None if app.live.trouble.is_some() => Some("no data".to_owned()),
        None if app.axis.is_following() => Some("live (p pauses)".to_owned()),
        None => Some("live (p follows)".to_owned()),
    };
    state.map(|state| (state + "  ", accent.bold())).into_iter().collect()
}

/// For the footer, after [`status`].
pub fn remarks(app: &App, canvas: &Canvas<'_>) -> Vec<Line> {
    let reduced = app.view.is_reduced(app.axis.window).then(|| ("reduced  ".to_owned(), canvas.theme.alert()));
    let output = (!app.view.output().is_empty()).then(|| ("output (o)  ".to_owned(), canvas.theme.accent()));
    reduced.into_iter().chain(output).collect()
}

/// What is wrong with the link, over the last lines of `body`.
pub fn draw_trouble(app: &App, canvas: &mut Canvas<'_>, body: Rect) {
    let Some(trouble) = &app.live.trouble else { return };
    let height = (text::wrap(trouble, body.width.into()).len() as u16).min(body.height / 2);
    let area = Rect { y: body.bottom() - height, height, ..body };
    Clear.render(area, canvas.buffer);
    canvas.paragraphs(area, &[(trouble.clone(), canvas.theme.alert())]);
}
