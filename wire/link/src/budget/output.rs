//! The program's output. If it comes faster than its share of the link, the oldest is dropped, and
//! the text says so.

use wire::record::Output;

use super::writer::RoundWriter;

/// As much text is kept as the whole link carries in this time.
const KEPT_SECONDS: usize = 1;

/// The most text in one record.
const MAX_RECORD_BYTES: usize = 1024;

/// The text that waits for room on the link.
pub struct ProgramOutput {
    waiting: String,
    max_bytes: usize,
    /// The time of the latest text.
    time_ns: u64,
    /// The bytes that were dropped since the stream last said so.
    skipped_bytes: usize,
}

impl ProgramOutput {
    /// `rate` is the link's budget in bytes a second.
    pub fn new(rate: usize) -> Self {
        ProgramOutput {
            waiting: String::new(),
            max_bytes: rate * KEPT_SECONDS,
            time_ns: 0,
            skipped_bytes: 0,
        }
    }

    pub fn push(&mut self, output: &Output<String>) {
        self.waiting += &output.text;
        self.time_ns = output.time_ns;

        let excess = self.waiting.len().saturating_sub(self.max_bytes);
        self.skipped_bytes += self.take(excess).len();
    }

    /// Takes out the oldest text, up to `max_bytes` and in whole characters.
    fn take(&mut self, max_bytes: usize) -> String {
        let length = wire::limits::clip_to(&self.waiting, max_bytes).len();
        self.waiting.drain(..length).collect()
    }

    /// Writes waiting text until `free_bytes` are used up.
    pub fn write(&mut self, writer: &mut RoundWriter, mut free_bytes: usize) {
        if self.skipped_bytes > 0 {
            let text = format!(
                "\n[{} bytes of output did not fit the link]\n",
                self.skipped_bytes
            );
            self.skipped_bytes = 0;
            free_bytes = free_bytes.saturating_sub(writer.write(&Output {
                time_ns: self.time_ns,
                text,
            }));
        }
        loop {
            let text = self.take(free_bytes.min(MAX_RECORD_BYTES));
            if text.is_empty() {
                return;
            }
            free_bytes = free_bytes.saturating_sub(writer.write(&Output {
                time_ns: self.time_ns,
                text,
            }));
        }
    }
}
