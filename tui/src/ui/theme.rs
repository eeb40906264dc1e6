//! The viewer's colours. They only ever repeat what a glyph or a word already says.

use ratatui::style::{Color, Modifier, Style};
use trace::Cause;

/// A set of colours that suits a kind of terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    /// Uses 256 colours for a dark background. They are still readable on a light one.
    Dark,
    /// Uses 256 colours for a light background.
    Light,
    /// Uses the terminal's own 16 colours.
    Basic,
    /// Uses no colour.
    None,
}

/// The glyphs and the colours that the viewer may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Look {
    /// Whether every glyph must be ASCII.
    pub ascii: bool,
    pub theme: Theme,
}

impl Theme {
    fn pick(self, dark: u8, light: u8, basic: u8) -> Style {
        match self {
            Theme::Dark => Style::new().fg(Color::Indexed(dark)),
            Theme::Light => Style::new().fg(Color::Indexed(light)),
            Theme::Basic => Style::new().fg(Color::Indexed(basic)),
            Theme::None => Style::new(),
        }
    }

    /// Gives the colour of the name with this hash.
    pub fn name(self, hash: u64) -> Style {
        self.numbered((hash >> 24) as usize)
    }

    /// Gives one of the colours that tell things apart. Neighbouring indexes have different ones.
    pub fn numbered(self, index: usize) -> Style {
        const DARK: [u8; 12] = [75, 78, 179, 140, 80, 174, 107, 111, 176, 143, 73, 173];
        const LIGHT: [u8; 12] = [26, 28, 136, 97, 30, 131, 64, 61, 127, 100, 24, 130];
        const BASIC: [u8; 4] = [6, 2, 5, 4];
        self.pick(DARK[index % 12], LIGHT[index % 12], BASIC[index % 4])
    }

    /// Gives the colour of idle time with this cause.
    pub fn cause(self, cause: Cause) -> Style {
        match cause {
            Cause::Host => self.pick(208, 166, 3),
            Cause::Launch => self.pick(69, 25, 4),
            Cause::Profiler => self.pick(170, 90, 5),
            Cause::Unknown => self.alert(),
        }
    }

    /// Gives the colour of the viewer's own signs, such as the open tab and the mark.
    pub fn accent(self) -> Style {
        self.pick(38, 24, 6)
    }

    /// Gives the colour of warnings.
    pub fn alert(self) -> Style {
        self.pick(203, 160, 1)
    }

    /// Gives the colour of a sensor's chart.
    pub fn sensor(self) -> Style {
        self.pick(66, 66, 2)
    }

    /// Gives the style of what should stay in the background, such as rules and hints.
    pub fn faint(self) -> Style {
        match self {
            Theme::Basic | Theme::None => Style::new().add_modifier(Modifier::DIM),
            Theme::Dark | Theme::Light => self.pick(245, 242, 0),
        }
    }
}
