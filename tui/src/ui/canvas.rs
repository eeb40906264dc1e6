//! Draws into the cell buffer. All text passes through here, so all of it is inert and clipped.

use std::ops::Range;

use analysis::text;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::theme::Theme;

/// The glyphs of a cell that is filled from none to eight eighths.
pub const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The glyph of a cell that is not worked out, or has not arrived, yet.
pub const PENDING: char = '╌';

/// The glyph of a cell about which the trace says nothing.
pub const UNKNOWN: char = '░';

/// The glyph of time whose events a link left out.
pub const REDUCED: char = '▒';

/// What a paragraph begins with that belongs to the one before it.
pub const INDENT: &str = "  ";

/// The glyphs that are not ASCII. [`ASCII_GLYPHS`] has their replacements, in the same order.
const UNICODE_GLYPHS: &str = "▁▂▃▄▅▆▇█╌░▒µ…·─━├┤╷│┌┐└┘◆▸▾▼▲↑↓←→";
const ASCII_GLYPHS: &str = "_.:-=+*#,?%u~|-=[]||++++*>vv^^v<>";

/// Gives the bar for a share from 0 to 1. Anything at all shows, and only nearly all is solid.
pub fn bar(share: f64) -> char {
    BARS[((share * 8.0).round() as usize).clamp(1, 8)]
}

/// A piece of text with its style.
#[derive(Clone)]
pub struct StyledText {
    pub text: String,
    pub style: Style,
}

/// Gives a text a style.
pub fn styled(text: impl Into<String>, style: Style) -> StyledText {
    StyledText {
        text: text.into(),
        style,
    }
}

/// Gives a text the terminal's own style.
pub fn plain(text: impl Into<String>) -> StyledText {
    styled(text, Style::new())
}

/// The cells of one redraw, and the colours to fill them with.
pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: Theme,
}

impl Canvas<'_> {
    /// Replaces one cell, if it is on the screen.
    pub fn put(&mut self, x: u16, y: u16, glyph: char, style: Style) {
        if let Some(cell) = self.buffer.cell_mut(Position::new(x, y)) {
            cell.reset();
            cell.set_char(glyph).set_style(style);
        }
    }

    /// Draws a bar that rises from the last of `lines` by this many eighths of a line.
    pub fn tall_bar(&mut self, x: u16, lines: Range<u16>, eighths: usize, style: Style) {
        for (lines_below, y) in lines.rev().enumerate() {
            self.put(
                x,
                y,
                BARS[eighths.saturating_sub(lines_below * 8).min(8)],
                style,
            );
        }
    }

    /// Writes at most `columns` of `text`, and returns the column after it.
    pub fn text(&mut self, x: u16, y: u16, text: &str, columns: u16, style: Style) -> u16 {
        if !self.buffer.area.contains(Position::new(x, y)) {
            return x;
        }
        let columns = usize::from(columns);
        let (end, _) = self
            .buffer
            .set_stringn(x, y, text::cut(text, columns), columns, style);
        end
    }

    /// Writes pieces in a row on the first line of `area`, and returns the column after them.
    pub fn pieces(&mut self, area: Rect, pieces: &[StyledText]) -> u16 {
        let mut x = area.x;
        for piece in pieces {
            x = self.text(
                x,
                area.y,
                &piece.text,
                area.right().saturating_sub(x),
                piece.style,
            );
        }
        x
    }

    /// Wraps paragraphs into `area`. Each leaves a line for each of those after it, if it can, and
    /// one that begins with [`INDENT`] keeps that on all its lines.
    pub fn paragraphs(&mut self, area: Rect, paragraphs: &[StyledText]) {
        let mut y = area.y;
        for (index, paragraph) in paragraphs.iter().enumerate().take(area.height.into()) {
            let words = paragraph
                .text
                .strip_prefix(INDENT)
                .unwrap_or(&paragraph.text);
            let indent = &paragraph.text[..paragraph.text.len() - words.len()];
            let width = usize::from(area.width).saturating_sub(indent.len());
            let later_paragraphs = paragraphs.len() - index - 1;
            let max_lines = usize::from(area.bottom() - y)
                .saturating_sub(later_paragraphs)
                .max(1);
            let mut lines = text::wrap(&text::cut(words, max_lines * width + 1), width);
            if lines.len() > max_lines {
                // The last line is then too long, and so ends in an ellipsis.
                lines[max_lines - 1] = lines[max_lines - 1..].join(" ");
            }
            for line in lines.iter().take(max_lines) {
                self.text(
                    area.x,
                    y,
                    &format!("{indent}{line}"),
                    area.width,
                    paragraph.style,
                );
                y += 1;
            }
        }
    }

    /// Draws a line across `area`, with a title in it.
    pub fn rule(&mut self, area: Rect, title: &[StyledText]) {
        for x in area.left()..area.right() {
            self.put(x, area.y, '─', self.theme.faint());
        }
        let mut pieces = title.to_vec();
        for piece in &mut pieces {
            piece.style = Style::reset().patch(piece.style);
        }
        self.pieces(
            Rect {
                x: area.x + 1,
                width: area.width.saturating_sub(2),
                ..area
            },
            &pieces,
        );
    }
}

/// Replaces every glyph that is not ASCII.
pub fn to_ascii(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        if !cell.symbol().is_ascii() {
            let position = UNICODE_GLYPHS
                .chars()
                .position(|glyph| cell.symbol().starts_with(glyph));
            cell.set_char(
                position
                    .and_then(|at| ASCII_GLYPHS.chars().nth(at))
                    .unwrap_or('?'),
            );
        }
    }
}
