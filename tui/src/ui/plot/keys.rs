//! The keys of the screens with a time axis.

use crossterm::event::KeyCode;
use trace::{Direction, Span};

use crate::ui::keymap::{Binding, HelpLine, HelpSection, Hint, Keymap, key, letter};
use crate::ui::state::State;

/// A key moves the window by one such part of its width.
const MOVES_PER_WINDOW: u16 = 6;

/// What a key asks of a screen with a time axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlotAction {
    Axis(AxisAction),
    /// Goes on from the current row, in the way that suits the screen.
    Enter,
    Row(RowAction),
}

/// What a key asks of the time axis. It means the same on every screen that has one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AxisAction {
    ZoomIn,
    ZoomOut,
    MoveEarlier,
    MoveLater,
    GoToStart,
    FollowEnd,
    Fit,
    ShowAll,
    ToggleMark,
}

/// What a key asks of rows of events. A screen that has none ignores it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowAction {
    SelectNeighbour(Direction),
    SelectCounterpart,
    ShowStack,
    ShowCriticalPath,
    ToggleFold,
    ToggleAllFolds,
}

use AxisAction::*;
use PlotAction::{Axis, Enter, Row};
use RowAction::*;

/// The keys of the timeline and of the charts.
pub const PLOT_KEYS: Keymap<PlotAction> = Keymap {
    heading: "Timeline and node",
    bindings: &[
        Binding::new(
            &[
                letter('w', Axis(ZoomIn)),
                letter('s', Axis(ZoomOut)),
                letter('+', Axis(ZoomIn)),
                letter('-', Axis(ZoomOut)),
            ],
            "zoom in and out",
        ),
        Binding::new(
            &[
                letter('a', Axis(MoveEarlier)),
                letter('d', Axis(MoveLater)),
                letter('h', Axis(MoveEarlier)),
                letter('l', Axis(MoveLater)),
                key(KeyCode::Left, Axis(MoveEarlier)),
                key(KeyCode::Right, Axis(MoveLater)),
            ],
            "move in time",
        )
        .and(&[
            key(KeyCode::Home, Axis(GoToStart)),
            key(KeyCode::End, Axis(FollowEnd)),
        ]),
        Binding::new(
            &[letter('f', Axis(Fit)), letter('0', Axis(ShowAll))],
            "fit the selection or mark; the whole run",
        ),
        Binding::new(
            &[
                letter(',', Row(SelectNeighbour(Direction::Earlier))),
                letter('.', Row(SelectNeighbour(Direction::Later))),
            ],
            "previous and next event or gap on the row",
        ),
        Binding::new(
            &[key(KeyCode::Enter, Enter)],
            "select; to what it waited for, or its call",
        ),
        Binding::new(
            &[
                letter('c', Row(ShowStack)),
                letter('x', Row(ShowCriticalPath)),
            ],
            "its whole stack; its step's critical path",
        ),
        Binding::new(
            &[letter('m', Axis(ToggleMark))],
            "mark the selection or view, for all tables",
        ),
        Binding::new(
            &[
                letter(' ', Row(ToggleFold)),
                letter('z', Row(ToggleAllFolds)),
            ],
            "fold the group; fold all",
        ),
    ],
    unlisted: &[
        letter('=', Axis(ZoomIn)),
        letter('_', Axis(ZoomOut)),
        letter('[', Row(SelectCounterpart)),
        letter(']', Row(SelectCounterpart)),
    ],
};

/// Makes the help for the keys and for the mouse.
pub fn help() -> HelpSection {
    let mut section = PLOT_KEYS.help();
    section.lines.push(HelpLine::new(
        "mouse",
        "click selects, drag moves, wheel zooms",
    ));
    section
        .lines
        .push(HelpLine::new("", "a drag along the time axis marks a span"));
    section
}

/// Makes the hint about zooming.
pub fn zoom_hint() -> Hint {
    PLOT_KEYS.hint(&[Axis(ZoomIn), Axis(ZoomOut)], "zoom")
}

/// Makes the hint about moving in time.
pub fn move_hint() -> Hint {
    PLOT_KEYS.hint(&[Axis(MoveEarlier), Axis(MoveLater)], "move")
}

/// Makes the hint about marking a span.
pub fn mark_hint() -> Hint {
    PLOT_KEYS.hint(&[Axis(ToggleMark)], "mark")
}

impl AxisAction {
    /// Does the action. `selected` is the span of the selection, if the screen shows one.
    pub fn apply(self, state: &mut State, selected: Option<Span>) {
        let window = state.axis.window;
        let focus = match selected {
            Some(span) if span.falls_in(window) => span.clip(window).middle(),
            _ => window.middle(),
        };
        let stride = i64::from(state.axis.plot.width / MOVES_PER_WINDOW).max(1);
        match self {
            ZoomIn => state.axis.zoom(0.5, focus),
            ZoomOut => state.axis.zoom(2.0, focus),
            MoveEarlier => state.axis.pan(-stride),
            MoveLater => state.axis.pan(stride),
            GoToStart => state.axis.centre(0),
            FollowEnd => state.axis.follow_newest(),
            ShowAll => state.axis.follow_all(),
            Fit => match selected.or(state.mark()) {
                Some(span) => state.axis.fit(span),
                None => state.axis.follow_all(),
            },
            ToggleMark => {
                let span = Some(selected.unwrap_or(window));
                state.set_mark(if state.mark() == span { None } else { span });
            }
        }
    }
}
