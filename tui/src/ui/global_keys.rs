//! The keys that work on every screen.

use crossterm::event::KeyCode;
use trace::Direction::{self, Earlier, Later};

use super::keymap::{Binding, Hint, Keymap, key, letter};

const PAGE_ROWS: isize = 10;

/// What a key asks for on any screen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GlobalAction {
    NextScreen,
    PreviousScreen,
    /// Moves the cursor down by this many rows, or up if the number is negative.
    MoveRows(isize),
    /// Makes the recording that is this many further on the current one.
    TurnRecording(isize),
    StartSearch,
    RepeatSearch(Direction),
    ShowSummary,
    ShowOutput,
    ShowHelp,
    Cancel,
    TogglePause,
    Quit,
}

use GlobalAction::*;

/// The keys that work on every screen. They win over a screen's own.
pub const GLOBAL_KEYS: Keymap<GlobalAction> = Keymap {
    heading: "Everywhere",
    bindings: &[
        Binding::new(
            &[
                letter('j', MoveRows(1)),
                letter('k', MoveRows(-1)),
                key(KeyCode::Down, MoveRows(1)),
                key(KeyCode::Up, MoveRows(-1)),
            ],
            "Go down or up a row",
        )
        .and(&[
            key(KeyCode::PageDown, MoveRows(PAGE_ROWS)),
            key(KeyCode::PageUp, MoveRows(-PAGE_ROWS)),
            letter('g', MoveRows(isize::MIN)),
            letter('G', MoveRows(isize::MAX)),
        ]),
        Binding::new(
            &[
                letter('/', StartSearch),
                letter('n', RepeatSearch(Later)),
                letter('N', RepeatSearch(Earlier)),
            ],
            "Search by name; go to the next or the previous match",
        ),
        Binding::new(
            &[letter('i', ShowSummary)],
            "Show the summary, with the findings, advice and warnings",
        ),
        Binding::new(
            &[key(KeyCode::Esc, Cancel), letter('q', Quit)],
            "Drop the selection, or else the mark; quit",
        ),
        Binding::new(
            &[letter('p', TogglePause), letter('o', ShowOutput)],
            "Pause or follow a live source; show the program's output",
        ),
    ],
    // The line about changing screens and recordings depends on how many there are.
    unlisted: &[
        letter('<', TurnRecording(-1)),
        letter('>', TurnRecording(1)),
        key(KeyCode::Tab, NextScreen),
        key(KeyCode::BackTab, PreviousScreen),
        letter('?', ShowHelp),
        key(KeyCode::F(1), ShowHelp),
    ],
};

/// Names the first key that asks for a global action.
pub fn key_name(action: GlobalAction) -> String {
    GLOBAL_KEYS.key_name(action)
}

/// Makes the hint about moving the cursor, for a screen that calls its rows `word`.
pub fn rows_hint(word: &'static str) -> Hint {
    GLOBAL_KEYS.hint(&[MoveRows(1), MoveRows(-1)], word)
}

/// Makes the hint about searching.
pub fn search_hint() -> Hint {
    GLOBAL_KEYS.hint(&[StartSearch], "search")
}
