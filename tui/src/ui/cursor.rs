//! A place in a list that scrolls.

use std::ops::Range;

use trace::Direction;

/// The current row of a list, and how far the list has scrolled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub index: usize,
    /// The index of the first row in view.
    pub scroll: usize,
    /// The length that the list had when it was last laid out.
    length: usize,
}

impl Cursor {
    /// Moves down by `rows`, or up if that is negative, and stops at the list's ends.
    pub fn move_by(&mut self, rows: isize) {
        self.index = self
            .index
            .saturating_add_signed(rows)
            .min(self.length.saturating_sub(1));
    }

    /// Takes the list's new length, and moves to the last row if the current one is gone.
    pub fn set_length(&mut self, length: usize) {
        self.length = length;
        self.move_by(0);
    }

    /// Scrolls as little as shows the cursor, and returns the rows in view.
    pub fn scroll_to_fit(&mut self, length: usize, max_rows: usize) -> Range<usize> {
        self.set_length(length);
        let min_scroll = (self.index + 1).saturating_sub(max_rows);
        let max_scroll = self.index.min(length.saturating_sub(max_rows));
        self.scroll = self.scroll.max(min_scroll).min(max_scroll);
        self.scroll..(self.scroll + max_rows).min(length)
    }

    /// Moves to the next row that `matches`, going round the ends. Returns whether there is one.
    pub fn search(
        &mut self,
        length: usize,
        direction: Direction,
        matches: impl Fn(usize) -> bool,
    ) -> bool {
        for distance in 1..=length {
            let offset = match direction {
                Direction::Later => distance,
                Direction::Earlier => length - distance,
            };
            let row = (self.index + offset) % length;
            if matches(row) {
                self.index = row;
                return true;
            }
        }
        false
    }
}
