//! The keys of the memory screen. Those of the time axis work there too.

use crossterm::event::KeyCode;
use trace::Direction;

use crate::ui::keymap::{Binding, Keymap, key, letter};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryAction {
    MoveCursor(Direction),
    GoToPeak,
    NextOrder,
    NextHolder,
    ShowStack,
    ShowInTimeline,
}

use MemoryAction::*;

pub const MEMORY_KEYS: Keymap<MemoryAction> = Keymap {
    heading: "Memory",
    bindings: &[
        Binding::new(
            &[
                letter(',', MoveCursor(Direction::Earlier)),
                letter('.', MoveCursor(Direction::Later)),
                letter('x', GoToPeak),
            ],
            "Move the cursor earlier or later; put it on the peak",
        ),
        Binding::new(
            &[letter(' ', NextOrder), letter('z', NextHolder)],
            "Sort by the next column; show the next GPU or process",
        ),
        Binding::new(
            &[letter('c', ShowStack), key(KeyCode::Enter, ShowInTimeline)],
            "Show the line's stack; show the cursor on the timeline",
        ),
    ],
    unlisted: &[],
};
