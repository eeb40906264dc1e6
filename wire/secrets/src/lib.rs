//! Keeps the keys, tokens and passwords of a command line out of traces, links, logs and reports.
//!
//! The sampler hides them before anything is recorded. Readers do so again, for older traces and for imports.

mod command;
mod filter;
mod names;

use wire::Record;

pub use filter::Filter;

/// What stands in a secret's place.
pub const HIDDEN: &str = "***";

/// A shorter secret is hidden in the command line only. Elsewhere it would match ordinary text.
const MIN_SEARCHED_BYTES: usize = 6;

/// Output comes in pieces, so a secret can be cut in two. A part of this length or more is hidden.
const MIN_PART_BYTES: usize = 4;

const MAX_REMEMBERED: usize = 64;

/// A shell's command line with its secrets hidden. The rest of it is unchanged.
pub fn hide(line: &str) -> String {
    command::hide(line, &mut Vec::new())
}

/// Remembers the secrets of a recording's command line, since a program may repeat them in what it prints.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Longest first, so that one which contains another is hidden whole.
    values: Vec<String>,
}

impl Secrets {
    /// Like [`hide`], and remembers what it hid.
    pub fn hide_command(&mut self, line: &str) -> String {
        let mut found = Vec::new();
        let hidden = command::hide(line, &mut found);
        found.into_iter().for_each(|value| self.remember(value));
        hidden
    }

    /// Remembers an environment variable's value if its name says that it is a secret.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if names::is_secret(name, value) {
            self.remember(value.to_owned());
        }
    }

    fn remember(&mut self, value: String) {
        if value.len() >= MIN_SEARCHED_BYTES && self.values.len() < MAX_REMEMBERED && !self.values.contains(&value) {
            let place = self.values.partition_point(|other| other.len() > value.len());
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

    /// Like [`hide_in`](Self::hide_in), for the name of a range or mark. A value that reads as words, such as `teacher`
    /// in `--checkpoint-key teacher`, stays: hiding it would spoil names, and merge ranges that differ.
    pub fn hide_in_label(&self, text: &mut String) {
        for value in self.values.iter() {
            if text.contains(value) && !names::reads_as_words(value) {
                *text = text.replace(value, HIDDEN);
            }
        }
    }

    /// Like [`hide_in`](Self::hide_in), for a piece of a longer text.
    pub fn hide_in_piece(&self, text: &mut String) {
        self.hide_in(text);
        for value in &self.values {
            let halves = (1..value.len()).filter_map(|at| value.split_at_checked(at));
            let is_telling = |part: &&str| part.len() >= MIN_PART_BYTES;
            let mut tails = halves.clone().map(|(_, tail)| tail).filter(is_telling);
            if let Some(tail) = tails.find(|tail| text.starts_with(tail)) {
                text.replace_range(..tail.len(), HIDDEN);
            }
            let mut heads = halves.rev().map(|(head, _)| head).filter(is_telling);
            if let Some(head) = heads.find(|head| text.ends_with(head)) {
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
            _ => {}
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
