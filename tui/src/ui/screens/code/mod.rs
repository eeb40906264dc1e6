//! The code screen: which lines gave the GPU its work, and which kept it waiting.
//!
//! ```text
//!  GPU time [idle time]  [tree] flame                whole run
//! share     time
//!  100% ~ 1.20 s ▾train.py:40 in <module>  main()
//!   33% ~ 400 ms    train.py:23 in step  gc.collect()
//! ─ /app/train.py:23 in step ─────────────────────────────────
//! what the line costs, and the source around it
//! ```

mod details;
mod flame;
mod jump;
mod outline;
mod tree_rows;

use std::sync::Arc;
use std::time::Instant;

use analysis::code::{CallTree, Libraries, Measure, words};
use analysis::text;
use crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use trace::Direction;

use self::outline::Outline;
use crate::ui::canvas::{Canvas, plain, styled};
use crate::ui::global_keys::search_hint;
use crate::ui::keymap::{Binding, HelpLine, HelpSection, Hint, Keymap, key, letter};
use crate::ui::list::{describe_window, mark_hint_text};
use crate::ui::screen::Screen;
use crate::ui::state::State;

/// A lower screen has no details.
const MIN_HEIGHT_FOR_DETAILS: u16 = 12;

/// The details take a third of the screen, but at most this many lines unless the tree leaves more.
const MAX_DETAILS_HEIGHT: u16 = 14;

/// What a key asks of the code screen.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Jump,
    SwitchMeasure,
    SwitchLayout,
    SwitchLibraries,
    Left,
    Right,
    ToggleOpen,
    ZoomIn,
    ZoomOut,
    ToggleMark,
}

const KEYS: Keymap<Action> = Keymap {
    heading: "Code",
    bindings: &[
        Binding::new(
            &[key(KeyCode::Enter, Action::Jump)],
            "Show the line's work, or its longest gap, on the timeline",
        ),
        Binding::new(
            &[letter('b', Action::SwitchMeasure)],
            "Switch between GPU time and idle time",
        ),
        Binding::new(
            &[letter('v', Action::SwitchLayout)],
            "Switch between the call tree and the flame graph",
        ),
        Binding::new(
            &[letter('z', Action::SwitchLibraries)],
            "Unfold or fold the calls inside libraries",
        ),
        Binding::new(
            &[
                letter('h', Action::Left),
                letter('l', Action::Right),
                key(KeyCode::Left, Action::Left),
                key(KeyCode::Right, Action::Right),
            ],
            "Close or open a row; in the graph, go sideways",
        ),
        Binding::new(
            &[letter(' ', Action::ToggleOpen)],
            "Close an open row, or open a closed one",
        ),
        Binding::new(
            &[letter('f', Action::ZoomIn), letter('0', Action::ZoomOut)],
            "Zoom the graph to the selection; show all of it",
        ),
        Binding::new(
            &[letter('m', Action::ToggleMark)],
            "Keep to the time in view on the timeline, or drop the mark",
        ),
    ],
    unlisted: &[],
};

/// How the stacks are drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Tree,
    Flame,
}

/// A part of the screen that a click means something on.
struct Target {
    area: Rect,
    meaning: Meaning,
}

#[derive(Clone, Copy)]
enum Meaning {
    /// The node with this index.
    Node(usize),
    Action(Action),
}

/// The screen of the program's stacks.
pub struct Code {
    /// The measure that the user has picked. Until then it is the one that says more.
    chosen_measure: Option<Measure>,
    libraries: Libraries,
    layout: Layout,
    /// The tree, once there is an analysis and the screen has been opened.
    outline: Option<Outline>,
    /// What was last drawn that can be clicked.
    targets: Vec<Target>,
}

impl Code {
    /// Makes the screen, with a tree whose libraries are folded.
    pub fn new() -> Self {
        Code {
            chosen_measure: None,
            libraries: Libraries::Folded,
            layout: Layout::Tree,
            outline: None,
            targets: Vec::new(),
        }
    }

    /// Makes the tree if it is missing or of an older analysis.
    fn fill(&mut self, state: &State) {
        let shown = self.outline.as_ref().map(|old| Arc::as_ptr(&old.analysis));
        if shown != state.analysis().map(Arc::as_ptr) {
            self.rebuild(state);
        }
    }

    /// Makes the tree anew. The user keeps their place, as far as the new tree has it.
    fn rebuild(&mut self, state: &State) {
        let old = self.outline.take();
        self.targets.clear();
        self.outline = state.analysis().map(|analysis| {
            let mut outline = Outline::new(analysis.clone(), self.chosen_measure, self.libraries);
            if let Some(old) = &old {
                outline.take_place_from(old);
            }
            outline
        });
    }

    fn act(&mut self, action: Action, state: &mut State) {
        self.fill(state);
        let Some(outline) = &mut self.outline else {
            return;
        };
        let is_tree = self.layout == Layout::Tree;
        match action {
            Action::Jump => jump::to_timeline(outline, state),
            Action::SwitchMeasure => {
                self.chosen_measure = Some(match outline.tree.measure {
                    Measure::GpuTime => Measure::IdleTime,
                    Measure::IdleTime => Measure::GpuTime,
                });
                self.outline = None;
                self.rebuild(state);
            }
            Action::SwitchLibraries => {
                self.libraries = match self.libraries {
                    Libraries::Folded => Libraries::Shown,
                    Libraries::Shown => Libraries::Folded,
                };
                self.rebuild(state);
            }
            Action::SwitchLayout if is_tree => self.layout = Layout::Flame,
            Action::SwitchLayout => self.layout = Layout::Tree,
            Action::Left if is_tree => outline.close_or_leave(),
            Action::Right if is_tree => outline.open_or_enter(),
            Action::Left => outline.move_sideways(-1),
            Action::Right => outline.move_sideways(1),
            Action::ToggleOpen => outline.toggle_open(),
            Action::ZoomIn => outline.zoom = outline.selected,
            Action::ZoomOut => outline.zoom = CallTree::ROOT,
            Action::ToggleMark => state.toggle_mark_of_view(),
        }
    }

    /// Draws the first line, with the choices on the left and the tree's time on the right.
    fn draw_choices(&mut self, canvas: &mut Canvas<'_>, area: Rect) {
        let Some(outline) = &self.outline else {
            canvas.pieces(area, &[styled("working it out", canvas.theme.accent())]);
            return;
        };
        let by_work = outline.tree.measure == Measure::GpuTime;
        let is_tree = self.layout == Layout::Tree;
        let choices = [
            ("GPU time", by_work, Action::SwitchMeasure),
            ("idle time", !by_work, Action::SwitchMeasure),
            ("tree", is_tree, Action::SwitchLayout),
            ("flame", !is_tree, Action::SwitchLayout),
        ];
        let mut x = area.x;
        for pair in choices.chunks(2) {
            for &(name, is_chosen, action) in pair {
                let label = if is_chosen {
                    styled(format!("[{name}]"), canvas.theme.accent().bold())
                } else {
                    self.targets.push(Target {
                        area: Rect::new(x, area.y, name.len() as u16 + 2, 1),
                        meaning: Meaning::Action(action),
                    });
                    styled(format!(" {name} "), canvas.theme.faint())
                };
                x = canvas.text(x, area.y, &label.text, area.width, label.style);
            }
            x += 2;
        }

        let window = describe_window(&outline.analysis);
        let start = area.right().saturating_sub(text::width(&window) as u16);
        let start = start.max(x);
        let width = area.right().saturating_sub(start);
        canvas.text(start, area.y, &window, width, canvas.theme.accent());
    }
}

/// Says why a tree has no entries, and what to do about it.
fn why_empty(outline: &Outline) -> String {
    if outline.costs.stacks.is_empty() {
        let has_work = !outline.analysis.totals.work.is_empty();
        let why = words::why_no_stacks(&outline.analysis.view, has_work);
        return format!("Nothing to show: {why}.");
    }
    let key = KEYS.key_name(Action::SwitchMeasure);
    match outline.tree.measure {
        Measure::GpuTime => format!("No GPU work here has a stack. {key} shows idle time."),
        Measure::IdleTime => format!("No idle time here has a stack. {key} shows GPU time."),
    }
}

impl Screen for Code {
    fn title(&self) -> &'static str {
        "code"
    }

    fn bindings(&self) -> HelpSection {
        KEYS.help()
    }

    fn legend(&self) -> Option<HelpSection> {
        let lines = vec![
            HelpLine::new(
                "GPU time",
                "The time of the work that the line and its calls launched",
            ),
            HelpLine::new("idle time", "The time for which the GPU waited for them"),
            HelpLine::new("~", "An estimate from samples of the thread"),
        ];
        Some(HelpSection {
            heading: "Words",
            lines,
        })
    }

    fn hints(&self, state: &State) -> Vec<Hint> {
        let Some(outline) = self
            .outline
            .as_ref()
            .filter(|own| !own.costs.stacks.is_empty())
        else {
            return Vec::new();
        };
        let other_measure = match outline.tree.measure {
            Measure::GpuTime => "idle",
            Measure::IdleTime => "GPU time",
        };
        let sideways = [Action::Left, Action::Right];
        let mut hints = vec![
            KEYS.hint(&[Action::Jump], "jump"),
            KEYS.hint(&[Action::SwitchMeasure], other_measure),
        ];
        hints.extend(mark_hint_text(state).map(|text| KEYS.hint(&[Action::ToggleMark], text)));
        match self.layout {
            Layout::Tree => hints.extend([
                KEYS.hint(&[Action::SwitchLayout], "flame"),
                KEYS.hint(&sideways, "open"),
            ]),
            Layout::Flame => hints.extend([
                KEYS.hint(&[Action::SwitchLayout], "tree"),
                KEYS.hint(&[Action::ZoomIn, Action::ZoomOut], "zoom"),
                KEYS.hint(&sideways, "move"),
            ]),
        }
        hints.push(KEYS.hint(&[Action::SwitchLibraries], "libraries"));
        hints.push(search_hint());
        hints
    }

    fn press(&mut self, code: KeyCode, state: &mut State) {
        if let Some(action) = KEYS.action(code) {
            self.act(action, state);
        }
    }

    fn click(&mut self, at: Position, state: &mut State) {
        self.fill(state);
        let target = self.targets.iter().find(|target| target.area.contains(at));
        let Some((target, outline)) = target.zip(self.outline.as_mut()) else {
            return;
        };
        match target.meaning {
            Meaning::Node(node) if node != outline.selected => outline.select(node),
            Meaning::Node(_) if self.layout == Layout::Tree => self.act(Action::ToggleOpen, state),
            Meaning::Node(_) => self.act(Action::ZoomIn, state),
            Meaning::Action(action) => self.act(action, state),
        }
    }

    fn move_rows(&mut self, rows: isize, state: &State) {
        self.fill(state);
        let Some(outline) = &mut self.outline else {
            return;
        };
        match self.layout {
            Layout::Tree => outline.move_rows(rows),
            Layout::Flame => outline.move_inwards(rows),
        }
    }

    fn search(&mut self, direction: Direction, state: &mut State) {
        self.fill(state);
        let outline = self.outline.as_mut();
        if !outline.is_some_and(|outline| outline.search(&state.query, direction)) {
            state.notice = Some(state.no_match_notice());
        }
    }

    fn draw(
        &mut self,
        canvas: &mut Canvas<'_>,
        area: Rect,
        state: &mut State,
        _deadline: Option<Instant>,
    ) -> bool {
        self.fill(state);
        self.targets.clear();
        self.draw_choices(canvas, area);
        let Some(outline) = &mut self.outline else {
            return true;
        };
        let body = below(area, area.y + 1);
        if outline.is_empty() {
            canvas.paragraphs(below(area, area.y + 2), &[plain(why_empty(outline))]);
            return true;
        }

        let details_height = if area.height < MIN_HEIGHT_FOR_DETAILS {
            0
        } else {
            (area.height / 3 + 1).min(MAX_DETAILS_HEIGHT)
        };
        let top = Rect {
            height: body.height - details_height,
            ..body
        };
        let files = &state.source_files;
        let end = match self.layout {
            Layout::Tree => tree_rows::draw(canvas, top, outline, files, &mut self.targets),
            Layout::Flame => flame::draw(canvas, top, outline, &mut self.targets),
        };
        if details_height > 0 {
            details::draw(canvas, below(area, end), outline, files);
        }
        true
    }
}

/// Gives the part of `area` from line `y` on.
fn below(area: Rect, y: u16) -> Rect {
    Rect {
        y,
        height: area.bottom().saturating_sub(y),
        ..area
    }
}
