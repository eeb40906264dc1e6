//! Turns the mouse's events into clicks, scrolling, and moves of the time axis.

use std::cmp::Ordering;

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::keyboard;
use super::state::State;
use super::tabs::Tabs;

const WHEEL_ZOOM: f64 = 1.4;
const WHEEL_ROWS: isize = 3;
const WHEEL_CELLS: i64 = 4;

/// What is remembered of the mouse from one event to the next.
#[derive(Default)]
pub struct Mouse {
    press: Option<Press>,
}

/// A press of the left button that has not ended yet.
struct Press {
    start: Position,
    last_x: u16,
    has_moved: bool,
}

impl Mouse {
    /// Acts on an event of the mouse.
    pub fn handle(&mut self, event: MouseEvent, state: &mut State, tabs: &mut Tabs) {
        let at = Position::new(event.column, event.row);
        let has_axis = tabs.current().has_axis() && state.overlay.is_none();
        let is_in_plot = has_axis && at.x >= state.axis.plot.x;
        let time = state.axis.cell(at.x).middle();
        match event.kind {
            MouseEventKind::ScrollUp if is_in_plot => state.axis.zoom(1.0 / WHEEL_ZOOM, time),
            MouseEventKind::ScrollDown if is_in_plot => state.axis.zoom(WHEEL_ZOOM, time),
            MouseEventKind::ScrollLeft if is_in_plot => state.axis.pan(-WHEEL_CELLS),
            MouseEventKind::ScrollRight if is_in_plot => state.axis.pan(WHEEL_CELLS),
            MouseEventKind::ScrollUp => keyboard::move_rows(-WHEEL_ROWS, state, tabs),
            MouseEventKind::ScrollDown => keyboard::move_rows(WHEEL_ROWS, state, tabs),
            MouseEventKind::Down(MouseButton::Left) => {
                self.press = Some(Press {
                    start: at,
                    last_x: at.x,
                    has_moved: false,
                });
                state.dragged_span = None;
            }
            MouseEventKind::Drag(MouseButton::Left) if has_axis => self.drag(at, state),
            MouseEventKind::Up(_) => self.release(state, tabs),
            _ => {}
        }
    }

    /// Acts on a drag. One that began above the ticks picks a part of the whole run, one that began
    /// on them marks a span, and one that began below them moves the window.
    fn drag(&mut self, at: Position, state: &mut State) {
        let Some(press) = &mut self.press else { return };
        let axis = &mut state.axis;
        match press.start.y.cmp(&axis.ruler_y) {
            Ordering::Less => axis.centre(axis.overview_time(at.x)),
            Ordering::Equal => {
                state.dragged_span = Some(axis.cell(press.start.x).hull(axis.cell(at.x)))
            }
            Ordering::Greater => axis.pan(i64::from(press.last_x) - i64::from(at.x)),
        }
        press.last_x = at.x;
        press.has_moved = true;
    }

    fn release(&mut self, state: &mut State, tabs: &mut Tabs) {
        let Some(press) = self.press.take() else {
            return;
        };
        if let Some(span) = state.dragged_span.take() {
            state.set_mark(Some(span));
        } else if !press.has_moved {
            click(press.start, state, tabs);
        }
    }
}

fn click(at: Position, state: &mut State, tabs: &mut Tabs) {
    state.notice = None;
    if state.overlay.is_some() {
        state.overlay = None;
    } else if !tabs.click(at) {
        tabs.current().click(at, state);
    }
}
