//! Draws the page of one row in place of its table.

use analysis::counters::page::{Emphasis, PageLine};
use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::ui::canvas::Canvas;

/// A page that is open.
#[derive(Default)]
pub struct Page {
    /// How many lines lie above the screen.
    scroll: usize,
}

impl Page {
    pub fn scroll_by(&mut self, lines: isize) {
        self.scroll = self.scroll.saturating_add_signed(lines);
    }

    /// Draws as many lines as fit. If more follow, the last line of the area says so.
    pub fn draw(&mut self, canvas: &mut Canvas<'_>, area: Rect, lines: &[PageLine]) {
        let height = usize::from(area.height);
        self.scroll = self.scroll.min(lines.len().saturating_sub(height));
        let rest = &lines[self.scroll..];
        let shown = if rest.len() > height {
            height.saturating_sub(1)
        } else {
            rest.len()
        };
        for (y, line) in (area.y..).zip(&rest[..shown]) {
            let style = match line.emphasis {
                Emphasis::Plain => Style::new(),
                Emphasis::Strong => Style::new().bold(),
                Emphasis::Alert => canvas.theme.alert(),
                Emphasis::Faint => canvas.theme.faint(),
            };
            canvas.text(area.x, y, &line.text, area.width, style);
        }
        if shown < rest.len() {
            let more = format!("({} more lines below)", rest.len() - shown);
            canvas.text(
                area.x,
                area.bottom() - 1,
                &more,
                area.width,
                canvas.theme.accent(),
            );
        }
    }
}
