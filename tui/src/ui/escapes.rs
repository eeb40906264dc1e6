//! Turns cells into text with escape sequences.
//!
//! Crossterm writes every colour as one of 256, which a terminal with only 16 does not understand.
//! So styles are written here.

use analysis::text;
use crossterm::Command;
use crossterm::cursor::MoveTo;
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Position;
use ratatui::style::{Color, Modifier};

const RESET: &str = "\x1b[0m";

/// A modifier, with the parameters that switch it on and off.
struct Attribute {
    modifier: Modifier,
    on: u8,
    off: u8,
}

/// The modifiers that the viewer uses. One parameter switches off both bold and dim.
const ATTRIBUTES: [Attribute; 4] = [
    Attribute {
        modifier: Modifier::BOLD,
        on: 1,
        off: 22,
    },
    Attribute {
        modifier: Modifier::DIM,
        on: 2,
        off: 22,
    },
    Attribute {
        modifier: Modifier::UNDERLINED,
        on: 4,
        off: 24,
    },
    Attribute {
        modifier: Modifier::REVERSED,
        on: 7,
        off: 27,
    },
];

/// The style in which a terminal writes text. The viewer never sets a background.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Pen {
    colour: Color,
    modifier: Modifier,
}

impl Pen {
    fn of(cell: &Cell) -> Pen {
        Pen {
            colour: cell.fg,
            modifier: cell.modifier,
        }
    }

    /// Gives the sequence that sets this style, whatever the terminal's was.
    fn set(self) -> String {
        let mut parameters = vec![0];
        for attribute in &ATTRIBUTES {
            if self.modifier.contains(attribute.modifier) {
                parameters.push(attribute.on);
            }
        }
        if self.colour != Color::Reset {
            parameters.extend(colour_parameters(self.colour));
        }
        style_sequence(&parameters)
    }

    /// Gives the sequence that changes only what differs between this style and the next.
    fn change_to(self, next: Pen) -> String {
        let mut parameters = Vec::new();
        if next.colour != self.colour {
            parameters.extend(colour_parameters(next.colour));
        }
        let removed = self.modifier - next.modifier;
        let mut switched_off = Vec::new();
        for attribute in &ATTRIBUTES {
            if removed.contains(attribute.modifier) && !switched_off.contains(&attribute.off) {
                switched_off.push(attribute.off);
            }
        }
        parameters.extend(&switched_off);
        for attribute in &ATTRIBUTES {
            let is_on = self.modifier.contains(attribute.modifier)
                && !switched_off.contains(&attribute.off);
            if next.modifier.contains(attribute.modifier) && !is_on {
                parameters.push(attribute.on);
            }
        }
        style_sequence(&parameters)
    }
}

fn colour_parameters(colour: Color) -> Vec<u8> {
    match colour {
        Color::Indexed(index @ ..8) => vec![30 + index],
        Color::Indexed(index @ 8..16) => vec![90 + index - 8],
        Color::Indexed(index) => vec![38, 5, index],
        _ => vec![39],
    }
}

fn style_sequence(parameters: &[u8]) -> String {
    let numbers: Vec<String> = parameters.iter().map(u8::to_string).collect();
    format!("\x1b[{}m", numbers.join(";"))
}

/// Gives what a terminal that shows `shown` must be sent to show `next`, which has the same size.
/// The terminal's style is its own before and after.
pub fn changes(shown: &Buffer, next: &Buffer) -> String {
    let mut out = String::new();
    let mut pen = Pen::default();
    let mut cursor = None;
    for (x, y, cell) in shown.diff(next) {
        if cursor != Some(Position::new(x, y)) {
            MoveTo(x, y)
                .write_ansi(&mut out)
                .expect("a string takes any text");
        }
        if Pen::of(cell) != pen {
            out += &pen.change_to(Pen::of(cell));
            pen = Pen::of(cell);
        }
        out += cell.symbol();
        // Terminals disagree about wide glyphs, so the cell after one is always moved to.
        cursor = Some(Position::new(x + 1, y));
    }
    if pen != Pen::default() {
        out += RESET;
    }
    out
}

/// Writes a buffer as lines of text, with escape sequences for its styles if `is_styled`.
pub fn to_text(buffer: &Buffer, is_styled: bool) -> String {
    let mut out = String::new();
    for cells in buffer.content.chunks(buffer.area.width.into()) {
        out += line_to_text(cells, is_styled).trim_end();
        out.push('\n');
    }
    out
}

fn line_to_text(cells: &[Cell], is_styled: bool) -> String {
    let mut line = String::new();
    let mut pen = Pen::default();
    let mut is_under_wide_glyph = false;
    for cell in cells {
        if is_under_wide_glyph {
            is_under_wide_glyph = false;
            continue;
        }
        if is_styled && Pen::of(cell) != pen {
            pen = Pen::of(cell);
            line += &pen.set();
        }
        line += cell.symbol();
        is_under_wide_glyph = text::width(cell.symbol()) > 1;
    }
    if pen != Pen::default() {
        line += RESET;
    }
    line
}

#[cfg(test)]
mod tests {
    use ratatui::layout::Rect;
    use ratatui::style::Style;

    use super::*;

    #[test]
    fn only_what_changed_is_sent() {
        let shown = Buffer::empty(Rect::new(0, 0, 8, 2));
        assert_eq!(changes(&shown, &shown), "");

        let mut next = shown.clone();
        let cyan = Style::new().fg(Color::Indexed(6));
        next.set_string(1, 0, "ab", cyan.bold().dim());
        next.set_string(3, 0, "c", cyan.dim());
        next.set_string(4, 0, "d", Style::new());
        next.set_string(0, 1, "e", Style::new().fg(Color::Indexed(208)));
        assert_eq!(
            changes(&shown, &next),
            "\x1b[1;2H\x1b[36;1;2mab\x1b[22;2mc\x1b[39;22md\x1b[2;1H\x1b[38;5;208me\x1b[0m"
        );
    }
}
