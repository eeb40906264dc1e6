//! Hides the secrets that are known already, wherever a recording repeats them.

use wire::Record;

use crate::command;
use crate::names::{self, HIDDEN};

/// The shortest secret that is remembered. A shorter one is hidden in the command line only, since
/// elsewhere it would match ordinary text.
pub const MIN_SECRET_BYTES: usize = 6;

/// The shortest part of a secret that is hidden. Output comes in pieces, so a secret can be cut in
/// two.
const MIN_PART_BYTES: usize = 4;

const MAX_REMEMBERED: usize = 64;

/// Remembers the secrets of a recording's command line, since a program may repeat them in what it
/// prints.
#[derive(Clone, Default)]
pub struct Secrets {
    /// The secrets, longest first, so that one which contains another is hidden whole.
    pub(crate) values: Vec<String>,
}

impl Secrets {
    /// Like [`hide`](crate::hide), and remembers what it hid.
    pub fn hide_command(&mut self, line: &str) -> String {
        let mut found = Vec::new();
        let hidden = command::hide_and_collect(line, &mut found);
        for value in found {
            self.remember(value);
        }
        hidden
    }

    /// Remembers an environment variable's value if its name says that it is a secret.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if names::is_secret(name, value) {
            self.remember(value.to_owned());
        }
    }

    fn remember(&mut self, value: String) {
        if value.len() >= MIN_SECRET_BYTES
            && self.values.len() < MAX_REMEMBERED
            && !self.values.contains(&value)
        {
            let place = self
                .values
                .partition_point(|other| other.len() > value.len());
            self.values.insert(place, value);
        }
    }

    /// Hides the remembered secrets wherever they stand in `text`.
    pub fn hide_in(&self, text: &mut String) {
        for value in &self.values {
            if text.contains(value) {
                *text = text.replace(value, HIDDEN);
            }
        }
    }

    /// Like [`hide_in`](Self::hide_in), for the name of a range or mark. A value that reads as
    /// words, such as `teacher` in `--checkpoint-key teacher`, stays: hiding it would spoil names,
    /// and merge ranges that differ.
    pub fn hide_in_label(&self, text: &mut String) {
        for value in &self.values {
            if text.contains(value) && !names::reads_as_words(value) {
                *text = text.replace(value, HIDDEN);
            }
        }
    }

    /// Like [`hide_in`](Self::hide_in), for a piece of a longer text.
    pub fn hide_in_piece(&self, text: &mut String) {
        self.hide_in(text);
        for value in &self.values {
            // Both searches go from the longest part to the shortest.
            let cuts = (1..value.len()).filter(|&cut| value.is_char_boundary(cut));
            let mut tails = cuts.clone().map(|cut| &value[cut..]);
            if let Some(tail) =
                tails.find(|tail| tail.len() >= MIN_PART_BYTES && text.starts_with(tail))
            {
                text.replace_range(..tail.len(), HIDDEN);
            }
            let mut heads = cuts.rev().map(|cut| &value[..cut]);
            if let Some(head) =
                heads.find(|head| head.len() >= MIN_PART_BYTES && text.ends_with(head))
            {
                text.replace_range(text.len() - head.len().., HIDDEN);
            }
        }
    }

    /// Hides what a record may hold of a command line. Give it a stream's records in their order.
    pub fn hide_in_record(&mut self, record: &mut Record) {
        match record {
            Record::Header(header) => header.command = self.hide_command(&header.command),
            // Other profilers name a process by its whole command line.
            Record::Process(process) => process.name = self.hide_command(&process.name),
            Record::Note(note) => self.hide_in(&mut note.text),
            Record::Output(output) => self.hide_in_piece(&mut output.text),
            Record::Checkpoint(_)
            | Record::Name(_)
            | Record::Shape(_)
            | Record::Stack(_)
            | Record::Metric(_)
            | Record::Device(_)
            | Record::Thread(_)
            | Record::ProcessEnd(_)
            | Record::Hole(_)
            | Record::Exit(_)
            | Record::End(_)
            | Record::Trigger(_)
            | Record::Cut(_)
            | Record::Outline(_)
            | Record::Totals(_)
            | Record::Stalls(_)
            | Record::Holdings(_)
            | Record::Counter(_)
            | Record::Counts(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_loses_a_key_and_keeps_words() {
        let mut secrets = Secrets::default();
        secrets.hide_command("train --checkpoint-key teacher --token tX9f3k2Q");
        let mut label = "teacher_forward:tX9f3k2Q".to_owned();
        secrets.hide_in_label(&mut label);
        assert_eq!(label, "teacher_forward:***");
    }

    #[test]
    fn a_secret_that_the_program_prints_is_hidden_even_when_it_is_cut_in_two() {
        let mut secrets = Secrets::default();
        secrets.hide_command("train --password correct-horse --pin-key 12");
        let pieces = ["args: correct-horse, 12\nagain: correc", "t-horse."].map(|piece| {
            let mut piece = piece.to_owned();
            secrets.hide_in_piece(&mut piece);
            piece
        });
        assert_eq!(pieces, ["args: ***, 12\nagain: ***", "***."]);
    }
}
