//! What a screen is. [`screens`](super::screens) has the screens themselves.

use std::time::Instant;

use crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use trace::Direction;

use super::canvas::Canvas;
use super::keymap::{HelpSection, Hint};
use super::state::{Changes, State, Topic};

/// One of the viewer's tabs. It draws all between the title and the footer, and gets the input that
/// does not mean the same everywhere.
///
/// A screen writes its keys once, in a [`Keymap`](super::keymap::Keymap), and answers
/// [`bindings`](Self::bindings), [`hints`](Self::hints) and [`press`](Self::press) from that.
pub trait Screen {
    /// Gives the screen's title in lower case, which is also its name for `gptui show --screen`.
    fn title(&self) -> &'static str;

    /// Gives the help for the screen's keys. With the global keys and the legend, it must fit 80x24.
    fn bindings(&self) -> HelpSection;

    /// Explains the screen's glyphs and words for the help, if they need that.
    fn legend(&self) -> Option<HelpSection> {
        None
    }

    /// Lists the hints for the footer, with the most useful first.
    fn hints(&self, state: &State) -> Vec<Hint>;

    /// Acts on a key that is not one of the global keys.
    fn press(&mut self, code: KeyCode, state: &mut State);

    /// Acts on a click that is not on a tab.
    fn click(&mut self, at: Position, state: &mut State);

    /// Moves the cursor down by `rows`, or up if that is negative.
    fn move_rows(&mut self, rows: isize, state: &State);

    /// Goes to the next match of the state's query, or tells the user that there is none.
    fn search(&mut self, direction: Direction, state: &mut State);

    /// Draws the screen. Returns `false` if the deadline left cells that drawing again would fill.
    fn draw(
        &mut self,
        canvas: &mut Canvas<'_>,
        area: Rect,
        state: &mut State,
        deadline: Option<Instant>,
    ) -> bool;

    /// Whether the screen shows the time axis, which the mouse can then zoom, move and mark.
    fn has_axis(&self) -> bool {
        false
    }

    /// Gives the topic for which other screens send the user here. Only a screen with
    /// [`Topic::Events`] shows the selection.
    fn topic(&self) -> Option<Topic> {
        None
    }

    /// Catches up with an update of the state, whether the screen is open or not.
    fn update(&mut self, _changes: Changes, _state: &State) {}
}
