//! Sends each key to the search prompt, the overlay, the viewer as a whole, or the open screen.

use crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use trace::Direction;

use super::global_keys::{GLOBAL_KEYS, GlobalAction, key_name};
use super::overlay::Overlay;
use super::state::{State, Topic};
use super::tabs::Tabs;

/// What a key can ask of the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminalRequest {
    Quit,
    Suspend,
    /// Clears the terminal and draws all of it again.
    Refresh,
}

/// Whether a key must act at once, and not wait for a running lookup.
pub fn is_urgent(key: KeyEvent, state: &State) -> bool {
    let action = GLOBAL_KEYS.action(key.code);
    let quits = action == Some(GlobalAction::Quit) && state.prompt.is_none();
    quits || action == Some(GlobalAction::Cancel) || key.modifiers.contains(KeyModifiers::CONTROL)
}

/// Acts on a key, and returns what only the terminal can do about it.
pub fn press(key: KeyEvent, state: &mut State, tabs: &mut Tabs) -> Option<TerminalRequest> {
    if key.kind == KeyEventKind::Release {
        return None;
    }
    state.notice = None;
    let code = match key.code {
        KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => match letter {
            'c' => return Some(TerminalRequest::Quit),
            'z' => return Some(TerminalRequest::Suspend),
            'l' => return Some(TerminalRequest::Refresh),
            'd' | 'f' => KeyCode::PageDown,
            'u' | 'b' => KeyCode::PageUp,
            // Serial terminals send these two.
            'h' => KeyCode::Backspace,
            'j' => KeyCode::Enter,
            _ => return None,
        },
        code => code,
    };

    let action = GLOBAL_KEYS.action(code);
    if let Some(typed) = state.prompt.take() {
        type_search(code, typed, state, tabs);
    } else if state.overlay.is_some() && !matches!(action, Some(GlobalAction::MoveRows(_))) {
        state.overlay = None;
    } else if let Some(action) = action {
        return act(action, state, tabs);
    } else if let Some(number) = code.as_char().and_then(tab_number) {
        tabs.open_number(number);
    } else {
        tabs.current().press(code, state);
    }
    None
}

/// Gives the number of the tab that a digit stands for. The digit 0 is left to the screens.
fn tab_number(letter: char) -> Option<usize> {
    letter
        .to_digit(10)
        .filter(|&digit| digit > 0)
        .map(|digit| digit as usize)
}

/// Scrolls the overlay if there is one, or else moves the cursor of the open screen.
pub fn move_rows(rows: isize, state: &mut State, tabs: &mut Tabs) {
    match &mut state.overlay {
        Some(overlay) => overlay.scroll_by(rows),
        None => tabs.current().move_rows(rows, state),
    }
}

fn act(action: GlobalAction, state: &mut State, tabs: &mut Tabs) -> Option<TerminalRequest> {
    match action {
        GlobalAction::Quit => return Some(TerminalRequest::Quit),
        GlobalAction::NextScreen => tabs.turn(1),
        GlobalAction::PreviousScreen => tabs.turn(-1),
        GlobalAction::MoveRows(rows) => move_rows(rows, state, tabs),
        GlobalAction::TurnRecording(distance) => state.turn_recording(distance),
        GlobalAction::StartSearch => state.prompt = Some(String::new()),
        GlobalAction::RepeatSearch(direction) => search(direction, state, tabs),
        GlobalAction::ShowHelp => {
            let sections = tabs.help(state.recordings.are_several());
            state.overlay = Some(Overlay::help(sections));
        }
        GlobalAction::ShowSummary => show_summary(state),
        GlobalAction::ShowOutput => show_output(state),
        GlobalAction::TogglePause => state.toggle_pause(),
        GlobalAction::Cancel => cancel(state, tabs),
    }
    None
}

/// Acts on a key while the prompt is open. The prompt stays closed unless this puts it back.
fn type_search(code: KeyCode, mut typed: String, state: &mut State, tabs: &mut Tabs) {
    match code {
        KeyCode::Esc => return,
        KeyCode::Enter => {
            if !typed.is_empty() {
                state.query = typed;
            }
            search(Direction::Later, state, tabs);
            return;
        }
        KeyCode::Backspace => {
            typed.pop();
        }
        KeyCode::Char(letter) => typed.push(letter),
        _ => {}
    }
    state.prompt = Some(typed);
}

fn search(direction: Direction, state: &mut State, tabs: &mut Tabs) {
    if state.query.is_empty() {
        state.notice = Some(format!(
            "type {} and part of a name first",
            key_name(GlobalAction::StartSearch)
        ));
    } else {
        tabs.current().search(direction, state);
    }
}

fn show_summary(state: &mut State) {
    match state.analysis() {
        Some(analysis) => {
            state.overlay = Some(Overlay::summary(
                state.recordings.current().name.clone(),
                analysis.clone(),
                state.source_files.clone(),
            ))
        }
        None => state.notice = Some("the summary is still being worked out".into()),
    }
}

fn show_output(state: &mut State) {
    if state.view.output().is_empty() {
        state.notice = Some(
            "no output of the program is here; the sampler sends it with --send-output".into(),
        );
    } else {
        state.overlay = Some(Overlay::output(state.view.clone()));
    }
}

/// Stops a lookup, or else drops a selection that can be seen, or else the mark.
fn cancel(state: &mut State, tabs: &mut Tabs) {
    if state.is_looking_up() {
        state.cancel_lookup();
    } else if state.selection.is_some() && tabs.current().topic() == Some(Topic::Events) {
        state.selection = None;
    } else {
        state.set_mark(None);
    }
}
