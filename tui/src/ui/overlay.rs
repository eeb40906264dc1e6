//! Shows text in a box over the screen: the help, the summary, a stack, or the program's output.

use std::sync::Arc;

use analysis::source_files::SourceFiles;
use analysis::{Analysis, summary, text};
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::widgets::{Block, Clear, Widget};
use trace::View;

use super::canvas::Canvas;
use super::global_keys::{GlobalAction, key_name};
use super::keymap::HelpSection;

/// The columns that the help keeps for the keys at the start of a line.
const HELP_LABEL_WIDTH: usize = 15;

/// A box of text that scrolls.
pub struct Overlay {
    title: &'static str,
    max_width: u16,
    /// Whether the lines that are not indented are headings.
    has_headings: bool,
    /// The function that lays the text out in lines of a given width.
    lines: Box<dyn Fn(usize) -> Vec<String>>,
    /// The index of the first line in view.
    scroll: usize,
}

impl Overlay {
    /// Makes the box that explains keys and glyphs.
    pub fn help(sections: Vec<HelpSection>) -> Self {
        Overlay {
            title: " Keys ",
            max_width: 80,
            has_headings: true,
            lines: Box::new(move |width| help_lines(&sections, width)),
            scroll: 0,
        }
    }

    /// Makes the box with the summary of the source with this name.
    pub fn summary(source_name: String, analysis: Arc<Analysis>, files: Arc<SourceFiles>) -> Self {
        Overlay {
            title: " Summary ",
            max_width: 100,
            has_headings: false,
            lines: Box::new(move |width| {
                summary::text(&source_name, &analysis, &files, width)
                    .lines()
                    .map(String::from)
                    .collect()
            }),
            scroll: 0,
        }
    }

    /// Makes the box with a selection's stacks. Lines keep their indent when they are wrapped.
    pub fn stack(lines: Vec<String>) -> Self {
        Overlay {
            title: " Stack, innermost first ",
            max_width: 120,
            has_headings: false,
            lines: Box::new(move |width| {
                let mut wrapped = Vec::new();
                for line in &lines {
                    let rest = line.trim_start_matches(' ');
                    wrapped.extend(text::hang(&line[..line.len() - rest.len()], rest, width));
                }
                wrapped
            }),
            scroll: 0,
        }
    }

    /// Makes the box with the recorded program's output, scrolled to its end.
    pub fn output(view: View) -> Self {
        Overlay {
            title: " Output ",
            max_width: 160,
            has_headings: false,
            lines: Box::new(move |width| {
                view.output()
                    .lines()
                    .map(|line| output_line(line, width))
                    .collect()
            }),
            scroll: usize::MAX,
        }
    }

    /// Scrolls down by `lines`, or up if that is negative.
    pub fn scroll_by(&mut self, lines: isize) {
        self.scroll = self.scroll.saturating_add_signed(lines);
    }

    /// Draws the box in the middle of `screen`.
    pub fn draw(&mut self, canvas: &mut Canvas<'_>, screen: Rect) {
        let width = self.max_width.min(screen.width);
        let lines = (self.lines)(usize::from(width) - 4);
        let height = (lines.len() + 2).min(screen.height.into()) as u16;
        let area = screen.centered(Constraint::Length(width), Constraint::Length(height));
        let max_scroll = lines.len() - usize::from(height - 2);
        self.scroll = self.scroll.min(max_scroll);

        let mut hint = format!(" {} closes ", key_name(GlobalAction::Cancel));
        if self.scroll < max_scroll {
            hint = format!(" {} for more,{hint}", key_name(GlobalAction::MoveRows(1)));
        }
        Clear.render(area, canvas.buffer);
        let border = Block::bordered()
            .title(self.title)
            .title_bottom(hint)
            .border_style(canvas.theme.accent());
        border.render(area, canvas.buffer);
        for (y, line) in (area.y + 1..area.bottom() - 1).zip(&lines[self.scroll..]) {
            let style = if self.has_headings && !line.starts_with(' ') {
                canvas.theme.accent().bold()
            } else {
                Style::new()
            };
            canvas.text(area.x + 2, y, line, width - 4, style);
        }
    }
}

fn help_lines(sections: &[HelpSection], width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for section in sections {
        lines.extend(text::wrap(section.heading, width));
        for line in &section.lines {
            let label = text::pad(&format!("  {}", line.label), HELP_LABEL_WIDTH, false);
            lines.extend(text::hang(&label, &line.text, width));
        }
    }
    lines
}

fn output_line(line: &str, width: usize) -> String {
    // A progress bar redraws its line, and only the last state of that is of interest.
    let last_state = line
        .trim_end_matches('\r')
        .rsplit('\r')
        .next()
        .unwrap_or("");
    text::cut(&last_state.replace('\t', "    "), width)
}
