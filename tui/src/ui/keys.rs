//! What each key does.

use crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use trace::{Direction, Selectable};

use super::app::{Action, App, Screen};
use super::lists::Target;
use super::overlay::Overlay;

/// A line that begins with no key is a heading.
pub const HELP: [(&str, &str); 28] = [
    ("", "Everywhere"),
    ("1-5 Tab", "timeline, kernels, gaps, ranges, node"),
    ("j k ↓ ↑", "next and previous row; PgDn, PgUp, g, G"),
    ("/ n N", "search by name; next and previous match"),
    ("i", "the summary, with all findings"),
    ("Esc", "drop the selection, then the mark"),
    ("p o", "pause or follow a live source; its output"),
    ("q", "quit"),
    ("", "Timeline and node"),
    ("w s + -", "zoom in and out"),
    ("a d h l ← →", "move in time; Home, End"),
    ("f 0", "fit the selection or mark; the whole run"),
    (", .", "previous and next event or gap on the row"),
    ("Enter", "select; from a kernel to its call and back"),
    ("m", "mark the selection or view, for all tables"),
    ("Space z", "fold the group; fold all"),
    ("mouse", "click selects, drag moves, wheel zooms"),
    (" ", "a drag along the time axis marks a span"),
    ("", "Tables"),
    ("Enter", "jump to that moment"),
    ("b", "group or list another way"),
    ("h l ← → r", "sort by another column; reverse"),
    ("", "Cells"),
    ("▁▂▃▄▅▆▇█", "the share of the cell's time that was busy"),
    ("━ ─ ~ !", "idle: host (thin: under half), launch, profiler"),
    ("░ ?", "unknown: not recorded, or lost"),
    ("faint ▂▃ ▒", "reduced: busy time from a link's totals"),
    ("╌", "pending: not indexed or not arrived yet"),
];

const PAGE: isize = 10;

/// Keys that do not wait for a search to end.
pub fn is_urgent(key: KeyEvent, typing: bool) -> bool {
    key.modifiers.contains(KeyModifiers::CONTROL)
        || key.code == KeyCode::Esc
        || (key.code == KeyCode::Char('q') && !typing)
}

pub fn press(app: &mut App, key: KeyEvent) -> Option<Action> {
    if key.kind == KeyEventKind::Release {
        return None;
    }
    app.notice = None;
    let code = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Char('c'), true) => return Some(Action::Quit),
        (KeyCode::Char('z'), true) => return Some(Action::Suspend),
        (KeyCode::Char('l'), true) => return Some(Action::Redraw),
        (KeyCode::Char('d' | 'f'), true) => KeyCode::PageDown,
        (KeyCode::Char('u' | 'b'), true) => KeyCode::PageUp,
        // What serial terminals send.
        (KeyCode::Char('h'), true) => KeyCode::Backspace,
        (KeyCode::Char('j'), true) => KeyCode::Enter,
        (KeyCode::Char(_), true) => return None,
        (code, _) => code,
    };
    if app.prompt.is_some() {
        type_search(app, code);
    } else if let Some(rows) = rows_moved(code) {
        move_rows(app, rows);
    } else if app.overlay.take().is_none() {
        return anywhere(app, code);
    }
    None
}

fn type_search(app: &mut App, code: KeyCode) {
    let Some(mut typed) = app.prompt.take() else { return };
    match code {
        KeyCode::Esc => return,
        KeyCode::Enter => {
            app.query = if typed.is_empty() { std::mem::take(&mut app.query) } else { typed };
            return app.search(Direction::Later);
        }
        KeyCode::Backspace => _ = typed.pop(),
        KeyCode::Char(letter) => typed.push(letter),
        _ => {}
    }
    app.prompt = Some(typed);
}

fn rows_moved(code: KeyCode) -> Option<isize> {
    Some(match code {
        KeyCode::Char('j') | KeyCode::Down => 1,
        KeyCode::Char('k') | KeyCode::Up => -1,
        KeyCode::PageDown => PAGE,
        KeyCode::PageUp => -PAGE,
        KeyCode::Char('G') => isize::MAX,
        KeyCode::Char('g') => isize::MIN,
        _ => return None,
    })
}

pub fn move_rows(app: &mut App, rows: isize) {
    if let Some(overlay) = &mut app.overlay {
        overlay.scroll = overlay.scroll.saturating_add_signed(rows);
    } else if let Some(list) = app.list() {
        list.cursor.step(rows);
    } else if app.screen == Screen::Node {
        app.node.cursor.step(rows);
    } else {
        app.timeline.step(rows);
    }
}

fn anywhere(app: &mut App, code: KeyCode) -> Option<Action> {
    let turn = |by: usize| Screen::ALL[(app.screen as usize + by) % Screen::ALL.len()];
    match code {
        KeyCode::Char('q') => return Some(Action::Quit),
        KeyCode::Char(digit @ '1'..='5') => app.screen = Screen::ALL[digit as usize - '1' as usize],
        KeyCode::Tab => app.screen = turn(1),
        KeyCode::BackTab => app.screen = turn(Screen::ALL.len() - 1),
        KeyCode::Char('?') | KeyCode::F(1) => app.overlay = Some(Overlay::help()),
        KeyCode::Char('i') => match app.analysis() {
            Some(analysis) => app.overlay = Some(Overlay::summary(&app.source, analysis.clone())),
            None => app.notice = Some("the summary is still being worked out".into()),
        },
        KeyCode::Char('p') => app.toggle_pause(),
        KeyCode::Char('o') => app.show_output(),
        KeyCode::Char('/') => app.prompt = Some(String::new()),
        KeyCode::Char('n') => app.search(Direction::Later),
        KeyCode::Char('N') => app.search(Direction::Earlier),
        KeyCode::Esc if app.is_seeking() => app.stop_seeking(),
        KeyCode::Esc if app.screen == Screen::Timeline && app.timeline.selection.is_some() => {
            app.timeline.selection = None
        }
        KeyCode::Esc => app.set_mark(None),
        KeyCode::Enter => enter(app),
        _ if matches!(app.screen, Screen::Timeline | Screen::Node) => in_time(app, code),
        _ => in_table(app, code),
    }
    None
}

pub fn enter(app: &mut App) {
    if app.screen != Screen::Timeline {
        let peak = app.node.peak.map(Target::Moment);
        return app.list().map_or(peak, |list| list.target()).into_iter().for_each(|target| app.jump(target));
    }
    match (&app.timeline.selection, app.timeline.lane()) {
        (Some(selection), _) => {
            let (other, spot) = (selection.counterpart.clone(), selection.spot.clone());
            app.seek("no launch call or GPU work is known for this", false, move |view, _| match spot {
                Selectable::Gap(device, span) => view.work_after(device, span.end),
                Selectable::Event(..) => other,
            });
        }
        (None, Some(lane)) => {
            let window = app.axis.window;
            app.seek("nothing on this row is in view", true, move |view, _| view.longest_in(lane, window));
        }
        (None, None) => app.screen = Screen::Node,
    }
}

fn in_table(app: &mut App, code: KeyCode) {
    let Some(list) = app.list() else { return };
    match code {
        KeyCode::Char('b') => list.next_mode(),
        KeyCode::Char('h' | '<') | KeyCode::Left => list.shift_sort(-1),
        KeyCode::Char('l' | '>') | KeyCode::Right => list.shift_sort(1),
        KeyCode::Char('r') => list.reverse(),
        KeyCode::Home => list.cursor.step(isize::MIN),
        KeyCode::End => list.cursor.step(isize::MAX),
        KeyCode::Char('m') => app.set_mark(None),
        _ => {}
    }
}

fn in_time(app: &mut App, code: KeyCode) {
    let (window, on_timeline) = (app.axis.window, app.screen == Screen::Timeline);
    let selected = app.timeline.selection.as_ref().map(|selection| selection.spot.span()).filter(|_| on_timeline);
    let focus = selected.filter(|span| span.falls_in(window)).map_or(window, |span| span.clip(window)).middle();
    let stride = i64::from(app.axis.plot.width / 6).max(1);
    match code {
        KeyCode::Char('w' | '+' | '=') => app.axis.zoom(0.5, focus),
        KeyCode::Char('s' | '-' | '_') => app.axis.zoom(2.0, focus),
        KeyCode::Char('a' | 'h') | KeyCode::Left => app.axis.pan(-stride),
        KeyCode::Char('d' | 'l') | KeyCode::Right => app.axis.pan(stride),
        KeyCode::Home => app.axis.centre(0),
        KeyCode::End => app.axis.follow_newest(),
        KeyCode::Char('0') => app.axis.follow_all(),
        KeyCode::Char('f') => match selected.or(app.mark()) {
            Some(span) => app.axis.frame(span),
            None => app.axis.follow_all(),
        },
        KeyCode::Char('m') => {
            let span = selected.unwrap_or(window);
            app.set_mark((app.mark() != Some(span)).then_some(span));
        }
        _ if !on_timeline => {}
        KeyCode::Char(',') => app.step(Direction::Earlier),
        KeyCode::Char('.') => app.step(Direction::Later),
        KeyCode::Char('[' | ']') if selected.is_some() => enter(app),
        KeyCode::Char(' ') => app.timeline.toggle_fold(),
        KeyCode::Char('z') => app.timeline.toggle_all_folds(),
        _ => {}
    }
}
