//! Text in a box over the screen: the keys, or the summary.

use std::sync::Arc;

use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::widgets::{Block, Clear, Widget};

use super::canvas::Canvas;
use super::keys::HELP;
use crate::analysis::Analysis;
use crate::analysis::summary;
use crate::text;

pub struct Overlay {
    title: &'static str,
    widest: u16,
    /// Gives the lines for a width.
    lines: Box<dyn Fn(usize) -> Vec<String>>,
    pub scroll: usize,
}

impl Overlay {
    pub fn help() -> Self {
        let lines = |columns: usize| {
            let entry = |&(keys, action): &(&str, &str)| {
                let lead = if keys.is_empty() { String::new() } else { text::pad(&format!("  {keys}"), 15, false) };
                text::hang(&lead, action, columns)
            };
            HELP.iter().flat_map(entry).collect()
        };
        Overlay { title: " Keys ", widest: 62, lines: Box::new(lines), scroll: 0 }
    }

    pub fn summary(source: &str, analysis: Arc<Analysis>) -> Self {
        let source = source.to_owned();
        let lines = move |columns| summary::text(&source, &analysis, columns).lines().map(str::to_owned).collect();
        Overlay { title: " Summary ", widest: 100, lines: Box::new(lines), scroll: 0 }
    }

    pub fn from_its_end(title: &'static str, lines: Box<dyn Fn(usize) -> Vec<String>>) -> Self {
        Overlay { title, widest: 160, lines, scroll: usize::MAX }
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_>, screen: Rect) {
        let width = self.widest.min(screen.width);
        let lines = (self.lines)(usize::from(width) - 4);
        let height = (lines.len() + 2).min(screen.height.into()) as u16;
        let area = screen.centered(Constraint::Length(width), Constraint::Length(height));
        let hidden = lines.len() - usize::from(height - 2);
        self.scroll = self.scroll.min(hidden);
        let hint = if self.scroll < hidden { " j for more, Esc closes " } else { " Esc closes " };
        Clear.render(area, canvas.buffer);
        Block::bordered()
            .title(self.title)
            .title_bottom(hint)
            .border_style(canvas.theme.accent())
            .render(area, canvas.buffer);
        for (y, line) in (area.y + 1..area.bottom() - 1).zip(&lines[self.scroll..]) {
            canvas.text(area.x + 2, y, line, width - 4, Style::new());
        }
    }
}
