//! The program's output. If it comes faster than its share of the link, the oldest goes, and the text says so.

use super::line::Line;
use wire::record::Output;

/// As much is kept as the whole link carries in this time.
const KEPT_SECONDS: usize = 1;

const RECORD_BYTES: usize = 1024;

#[derive(Default)]
pub struct Text {
    waiting: String,
    time_ns: u64,
    skipped_bytes: usize,
}

impl Text {
    pub fn push(&mut self, output: &Output<String>, rate: usize) {
        self.waiting += &output.text;
        self.time_ns = output.time_ns;
        self.skipped_bytes += self.take(self.waiting.len().saturating_sub(rate * KEPT_SECONDS)).len();
    }

    fn take(&mut self, most_bytes: usize) -> String {
        let end = (0..=most_bytes.min(self.waiting.len())).rfind(|&end| self.waiting.is_char_boundary(end));
        self.waiting.drain(..end.unwrap_or(0)).collect()
    }

    pub fn write(&mut self, line: &mut Line, mut room: usize) {
        if self.skipped_bytes > 0 {
            let text =
                format!("\n[{} bytes of output did not fit the link]\n", std::mem::take(&mut self.skipped_bytes));
            room = room.saturating_sub(line.write(&Output { time_ns: self.time_ns, text }));
        }
        while let Some(text) = Some(self.take(room.min(RECORD_BYTES))).filter(|text| !text.is_empty()) {
            room = room.saturating_sub(line.write(&Output { time_ns: self.time_ns, text }));
        }
    }
}
