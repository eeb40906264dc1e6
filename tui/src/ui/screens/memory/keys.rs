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
            "move the cursor in time; to the peak",
        ),
        Binding::new(
            &[letter(' ', NextOrder), letter('z', NextHolder)],
            "sort otherwise; the next GPU or process",
        ),
        Binding::new(
            &[letter('c', ShowStack), key(KeyCode::Enter, ShowInTimeline)],
            "the line's stack; the cursor in the timeline",
        ),
    ],
    unlisted: &[],
};
