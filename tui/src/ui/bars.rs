//! Draws what surrounds every screen: the title, the footer, and a link's trouble.

use analysis::turns::Recorded;
use analysis::{describe, text, units};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::widgets::{Clear, Widget};

use super::canvas::{Canvas, StyledText, plain, styled};
use super::global_keys::{GLOBAL_KEYS, GlobalAction, key_name};
use super::keymap::Hint;
use super::state::State;
use super::tabs::Tabs;
use super::theme::Theme;

/// The tabs all have their titles only if that leaves this many columns for the source's name.
const MIN_SOURCE_WIDTH: usize = 20;

/// The ways to write a tab, from the widest on.
const TAB_FORMS: [TabForm; 4] = [
    TabForm::Padded,
    TabForm::Close,
    TabForm::Joined,
    TabForm::Number,
];

/// How much room a tab takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TabForm {
    /// It has a space on either side, within its highlight.
    Padded,
    /// It is written as `1 Timeline`.
    Close,
    /// It is written as `1Timeline`.
    Joined,
    /// Only the open tab has its title.
    Number,
}

/// The footer keeps this many columns at its end for the hints about help and quitting.
const LAST_HINTS_WIDTH: u16 = 14;

/// Draws the first line, with the source on the left and the tabs on the right.
pub fn draw_title(canvas: &mut Canvas<'_>, area: Rect, state: &State, tabs: &mut Tabs) {
    let mut forms = TAB_FORMS.into_iter();
    let form = forms
        .find(|&form| tab_labels(tabs, form).concat().len() + MIN_SOURCE_WIDTH <= area.width.into())
        .unwrap_or(TabForm::Number);
    let labels = tab_labels(tabs, form);
    let tabs_width = labels.concat().len() as u16;
    let source_width = area.width.saturating_sub(tabs_width + 1);
    canvas.text(
        area.x,
        area.y,
        &describe_source(state, source_width.into()),
        source_width,
        Style::new().bold(),
    );

    let mut x = area.right().saturating_sub(tabs_width);
    tabs.areas.clear();
    for (index, label) in labels.iter().enumerate() {
        let mut tab = Rect {
            x,
            width: label.len() as u16,
            ..area
        };
        tabs.areas.push(tab);
        x = canvas.text(x, area.y, label, area.width, Style::new());

        let number = Rect::new(tab.x + 1, tab.y, 1, 1);
        canvas.buffer.set_style(number, canvas.theme.accent());
        if index == tabs.open_index {
            // A highlight on the one space between two tabs would touch the tab before.
            if form != TabForm::Padded {
                tab.x += 1;
                tab.width -= 1;
            }
            let style = canvas.theme.accent().reversed().bold();
            canvas.buffer.set_style(tab, style);
        }
    }
}

/// Writes each tab in a form. Each begins with a space and its number.
fn tab_labels(tabs: &Tabs, form: TabForm) -> Vec<String> {
    let mut labels = Vec::new();
    for (index, screen) in tabs.screens.iter().enumerate() {
        let number = index + 1;
        let (initial, rest) = screen.title().split_at(1);
        let title = initial.to_uppercase() + rest;
        labels.push(match form {
            TabForm::Padded => format!(" {number} {title} "),
            TabForm::Joined => format!(" {number}{title}"),
            TabForm::Number if index != tabs.open_index => format!(" {number}"),
            TabForm::Close | TabForm::Number => format!(" {number} {title}"),
        });
    }
    labels
}

/// Gives the source's name, and as much as fits of its length, its hardware and its command.
fn describe_source(state: &State, max_width: usize) -> String {
    let facts = state.view.facts();
    let recordings = &state.recordings;
    let mut name = text::squeeze(recordings.current().short_name(), 32);
    if recordings.are_several() {
        let label = text::squeeze(&recordings.current().label(), 32);
        name = format!(
            "{label} ({} of {})",
            recordings.index + 1,
            recordings.all.len()
        );
    }
    let mut parts = vec![name, units::duration(state.view.span().duration())];
    parts.extend(Recorded::within(&state.view, state.view.span()).describe());
    while parts.len() > 1 && text::width(&describe::dotted(parts.clone())) > max_width {
        parts.pop();
    }
    for extra in [
        describe::hardware(facts),
        text::cut(&facts.header.command, 48),
    ] {
        parts.insert(1, extra);
        if text::width(&describe::dotted(parts.clone())) > max_width {
            parts.remove(1);
        }
    }
    describe::dotted(parts)
}

/// Draws the last line: the search prompt, or a notice, or the status and as many hints as fit.
pub fn draw_footer(canvas: &mut Canvas<'_>, area: Rect, state: &State, hints: &[Hint]) {
    let theme = canvas.theme;
    if let Some(typed) = &state.prompt {
        canvas.pieces(
            area,
            &[
                plain(format!("/{typed}")),
                styled(" ", Style::new().reversed()),
            ],
        );
        return;
    }
    if let Some(notice) = &state.notice
        && !notice.is_empty()
    {
        canvas.text(area.x, area.y, notice, area.width, theme.alert());
        return;
    }

    let last_hints_x = area.right() - LAST_HINTS_WIDTH;
    let mut x = area.x;
    for item in status(state, theme) {
        let width = (last_hints_x - 1).saturating_sub(x);
        x = canvas.text(x, area.y, &format!("{}  ", item.text), width, item.style);
    }
    for hint in hints {
        if usize::from(x) + text::width(&hint.keys) + text::width(hint.text) + 3
            > last_hints_x.into()
        {
            break;
        }
        x = draw_hint(canvas, x, area.y, hint);
    }
    x = draw_hint(
        canvas,
        last_hints_x,
        area.y,
        &GLOBAL_KEYS.hint(&[GlobalAction::ShowHelp], "keys"),
    );
    draw_hint(
        canvas,
        x,
        area.y,
        &GLOBAL_KEYS.hint(&[GlobalAction::Quit], "quit"),
    );
}

/// Draws a hint and two spaces, and returns the column after them.
fn draw_hint(canvas: &mut Canvas<'_>, x: u16, y: u16, hint: &Hint) -> u16 {
    let width = canvas.buffer.area.width;
    let x = canvas.text(x, y, &hint.keys, width, Style::new().bold());
    canvas.text(
        x,
        y,
        &format!(" {}  ", hint.text),
        width,
        canvas.theme.faint(),
    )
}

/// Lists what is going on, with the most pressing first.
fn status(state: &State, theme: Theme) -> Vec<StyledText> {
    let mut items = Vec::new();
    if let Some(text) = live_status(state) {
        items.push(styled(text, theme.accent().bold()));
    }
    if state.is_looking_up() {
        items.push(styled(
            format!("searching ({} stops)", key_name(GlobalAction::Cancel)),
            theme.accent(),
        ));
    }
    // A live source is always being read and indexed, and a lookup matters more.
    if items.is_empty()
        && let Some(text) = loading_status(state)
    {
        items.push(styled(text, theme.accent()));
    }
    if state.view.is_reduced(state.axis.window) {
        items.push(styled("reduced", theme.alert()));
    }
    if !state.view.output().is_empty() {
        items.push(styled(
            format!("output ({})", key_name(GlobalAction::ShowOutput)),
            theme.accent(),
        ));
    }
    if let Some(mark) = state.mark() {
        items.push(styled(
            format!("marked {}", units::duration(mark.duration())),
            theme.accent().bold(),
        ));
    }
    let warning_count = describe::warnings(&state.view).len() as u64;
    if warning_count > state.warnings_in_view.len() as u64 {
        let text = format!(
            "{} ({})",
            units::counted(warning_count, "warning"),
            key_name(GlobalAction::ShowSummary)
        );
        items.push(styled(text, theme.alert()));
    }
    items
}

/// Says whether a source that is still recording is followed, paused or silent.
fn live_status(state: &State) -> Option<String> {
    if !state.live.is_live() || state.recordings.are_finished() || !state.view.has_begun() {
        return None;
    }
    let key = key_name(GlobalAction::TogglePause);
    let text = if let Some(arrived_ns) = state.live.arrived_while_paused {
        format!(
            "paused, {} more ({key})",
            units::duration(arrived_ns.saturating_sub(state.recordings.span().end))
        )
    } else if state.live.trouble.is_some() {
        "no data".to_owned()
    } else if state.axis.is_following() {
        format!("live ({key} pauses)")
    } else {
        format!("live ({key} follows)")
    };
    Some(text)
}

/// Says how far reading or indexing has come, while either goes on.
fn loading_status(state: &State) -> Option<String> {
    let text = if state.recordings.are_moving {
        "indexing: matching clocks".to_owned()
    } else if state.recordings.are_finished() {
        format!("indexing {:.0}%", (state.progress()? * 100.0).min(99.0))
    } else if state.read_share > 0.0 {
        format!("reading {:.0}%", state.read_share * 100.0)
    } else if state.view.has_begun() {
        "reading".to_owned()
    } else {
        "waiting for data".to_owned()
    };
    Some(text)
}

/// Writes what is wrong with the link, if anything is, over the last lines of `body`.
pub fn draw_trouble(canvas: &mut Canvas<'_>, body: Rect, state: &State) {
    let Some(trouble) = &state.live.trouble else {
        return;
    };
    let height = (text::wrap(trouble, body.width.into()).len() as u16).min(body.height / 2);
    let area = Rect {
        y: body.bottom() - height,
        height,
        ..body
    };
    Clear.render(area, canvas.buffer);
    canvas.paragraphs(area, &[styled(trouble, canvas.theme.alert())]);
}
