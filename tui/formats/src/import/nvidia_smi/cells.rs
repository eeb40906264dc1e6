//! Splits a line into cells, as nvidia-smi writes them or a spreadsheet has saved them again.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

/// What may stand between cells. nvidia-smi's own comes first.
const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];

/// Splits lines at one separator.
pub struct Splitter {
    pub separator: u8,
    reader: Reader,
}

impl Splitter {
    /// A splitter for each separator.
    pub fn all() -> [Splitter; SEPARATORS.len()] {
        SEPARATORS.map(|separator| Splitter {
            separator,
            reader: ReaderBuilder::new().delimiter(separator).build(),
        })
    }

    /// The line's cells, without their quotes and the spaces around them.
    pub fn cells(&mut self, line: &str) -> Vec<String> {
        let cells = self.split(line);
        match &cells[..] {
            // A spreadsheet that expected another separator has kept each line in one cell.
            [whole] => self.split(whole),
            _ => cells,
        }
    }

    fn split(&mut self, line: &str) -> Vec<String> {
        self.reader.reset();
        let mut cells = Vec::new();
        let mut rest = line.as_bytes();
        let mut cell = vec![0; line.len() + 1];
        let mut length = 0;
        loop {
            let (result, read, written) = self.reader.read_field(rest, &mut cell[length..]);
            rest = &rest[read..];
            length += written;
            match result {
                // The reader takes the empty rest as the end of the line.
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::Field { .. } => {
                    let text = String::from_utf8_lossy(&cell[..std::mem::take(&mut length)]);
                    cells.push(text.trim().trim_matches('"').trim().to_owned());
                }
                ReadFieldResult::OutputFull | ReadFieldResult::End => return cells,
            }
        }
    }
}

/// The cells without the empty ones that a spreadsheet adds at the end, down to `min_count`.
pub fn without_padding(cells: &[String], min_count: usize) -> &[String] {
    let last = cells.iter().rposition(|cell| !cell.is_empty());
    let count = last.map_or(0, |last| last + 1).max(min_count);
    &cells[..count.min(cells.len())]
}
