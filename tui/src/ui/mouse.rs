//! What the mouse does.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use trace::Span;

use super::app::{App, Screen};
use super::keys;

const WHEEL_ZOOM: f64 = 1.4;
const WHEEL_ROWS: isize = 3;

#[derive(Clone, Copy)]
pub struct Drag {
    from: Position,
    last_x: u16,
    moved: bool,
    /// What a drag along the axis has covered.
    pub span: Option<Span>,
}

pub fn act(app: &mut App, event: MouseEvent) {
    let at = Position::new(event.column, event.row);
    let has_axis = matches!(app.screen, Screen::Timeline | Screen::Node) && app.overlay.is_none();
    let in_plot = has_axis && at.x >= app.axis.plot.x;
    match event.kind {
        MouseEventKind::ScrollUp if in_plot => app.axis.zoom(1.0 / WHEEL_ZOOM, app.axis.cell(at.x).middle()),
        MouseEventKind::ScrollDown if in_plot => app.axis.zoom(WHEEL_ZOOM, app.axis.cell(at.x).middle()),
        MouseEventKind::ScrollLeft if in_plot => app.axis.pan(-4),
        MouseEventKind::ScrollRight if in_plot => app.axis.pan(4),
        MouseEventKind::ScrollUp => keys::move_rows(app, -WHEEL_ROWS),
        MouseEventKind::ScrollDown => keys::move_rows(app, WHEEL_ROWS),
        MouseEventKind::Down(MouseButton::Left) => {
            app.drag = Some(Drag { from: at, last_x: at.x, moved: false, span: None })
        }
        MouseEventKind::Drag(MouseButton::Left) if has_axis => drag(app, at),
        MouseEventKind::Up(_) => match app.drag.take() {
            Some(Drag { span: Some(span), .. }) => app.set_mark(Some(span)),
            Some(Drag { moved: false, from, .. }) => click(app, from),
            _ => {}
        },
        _ => {}
    }
}

fn drag(app: &mut App, at: Position) {
    let (Some(drag), axis) = (&mut app.drag, &mut app.axis) else { return };
    match drag.from.y.cmp(&axis.ruler_y) {
        std::cmp::Ordering::Less => axis.centre(axis.overview_time(at.x)),
        std::cmp::Ordering::Equal => drag.span = Some(axis.cell(drag.from.x).hull(axis.cell(at.x))),
        std::cmp::Ordering::Greater => axis.pan(i64::from(drag.last_x) - i64::from(at.x)),
    }
    (drag.last_x, drag.moved) = (at.x, true);
}

fn click(app: &mut App, at: Position) {
    app.notice = None;
    if app.overlay.take().is_some() {
        return;
    }
    if let Some(tab) = app.tabs.iter().position(|tab| tab.contains(at)) {
        app.screen = Screen::ALL[tab];
    } else if let Some(list) = app.list() {
        if list.click(at) {
            keys::enter(app);
        }
    } else if app.screen == Screen::Node {
        app.node.click(at);
    } else if at.y + 1 == app.axis.ruler_y && at.x >= app.axis.plot.x {
        app.axis.centre(app.axis.overview_time(at.x));
    } else if app.timeline.click(at, app.axis.plot.x)
        && let Some(lane) = app.timeline.lane()
    {
        let cell = app.axis.cell(at.x);
        app.seek("", false, move |view, _| view.longest_in(lane, cell));
    }
}
