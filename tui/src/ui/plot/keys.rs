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
    heading: "Timeline",
    bindings: &[
        Binding::new(
            &[
                letter('w', Axis(ZoomIn)),
                letter('s', Axis(ZoomOut)),
                letter('+', Axis(ZoomIn)),
                letter('-', Axis(ZoomOut)),
            ],
            "Zoom in or out",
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
            "Move in time",
        )
        .and(&[
            key(KeyCode::Home, Axis(GoToStart)),
            key(KeyCode::End, Axis(FollowEnd)),
        ]),
        Binding::new(
            &[letter('f', Axis(Fit)), letter('0', Axis(ShowAll))],
            "Zoom to the selection or the mark; show the whole run",
        ),
        Binding::new(
            &[
                letter(',', Row(SelectNeighbour(Direction::Earlier))),
                letter('.', Row(SelectNeighbour(Direction::Later))),
            ],
            "Select the previous or the next event or gap on the row",
        ),
        Binding::new(
            &[key(KeyCode::Enter, Enter)],
            "Select, then go to what it waited for or to its launch call",
        ),
        Binding::new(
            &[
                letter('c', Row(ShowStack)),
                letter('x', Row(ShowCriticalPath)),
            ],
            "Show the selection's stack; underline the critical path",
        ),
        Binding::new(
            &[letter('m', Axis(ToggleMark))],
            "Mark this time, so that tables and findings are about it",
        ),
        Binding::new(
            &[
                letter(' ', Row(ToggleFold)),
                letter('z', Row(ToggleAllFolds)),
            ],
            "Fold or unfold this group of rows; all groups",
        ),
    ],
    unlisted: &[
        letter('=', Axis(ZoomIn)),
        letter('_', Axis(ZoomOut)),
        letter('[', Row(SelectCounterpart)),
        letter(']', Row(SelectCounterpart)),
    ],
};

/// Makes the help for all keys of the timeline, and for the mouse.
pub fn help() -> HelpSection {
    let mut section = PLOT_KEYS.help();
    section.lines.push(mouse_help());
    section
}

/// Makes the help of another screen with a time axis: its own `lines`, and then the axis's.
pub fn axis_help(heading: &'static str, mut lines: Vec<HelpLine>) -> HelpSection {
    lines.extend(PLOT_KEYS.help_lines(|action| matches!(action, Axis(_))));
    lines.push(mouse_help());
    HelpSection { heading, lines }
}

/// Makes the line of the help that says what Enter does on a screen.
pub fn enter_help(text: &str) -> HelpLine {
    HelpLine::new(PLOT_KEYS.key_name(Enter), text)
}

fn mouse_help() -> HelpLine {
    let text = "Click selects, wheel zooms, drag moves or, on the axis, marks";
    HelpLine::new("mouse", text)
}

/// Makes the hint about showing the whole run, if only a part of it is in view.
pub fn show_all_hint(state: &State) -> Option<Hint> {
    (!state.axis.shows_all()).then(|| PLOT_KEYS.hint(&[Axis(ShowAll)], "all"))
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
