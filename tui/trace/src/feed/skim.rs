//! Seeks past the blocks of a file that lie far from the one window that will be asked about.
//!
//! Such a block is indexed by the head of its frame, and its checksum is checked only if it is needed after all.
//! A damaged head must not hide events, so it is believed only where the checked frames around it agree.

use std::io::Read;

use wire::Splitter;
use wire::block::Peek;
use wire::measure::Span;

use super::{Error, Feed};
use crate::blocks::{Entry, Place};
use crate::lock;
use crate::state::State;

const HEAD_BYTES: usize = 1 << 10;
const BODY_BYTES: usize = 64 << 10;

/// A block is expected to end within this of its process's last checkpoint.
const NEAR_NS: u64 = 2_000_000_000;

impl Feed {
    /// Says that only this window will be asked about. Damage far from it then goes unreported.
    pub fn read_only(&mut self, window: Span) {
        self.interest = Some(window);
    }

    /// Takes in whole small frames, or passes one block over, or takes in part of one. Returns how many bytes.
    pub(super) fn skim(&mut self, window: Span) -> Result<usize, Error> {
        let mut bytes = self.bytes_at(self.offset, HEAD_BYTES)?;
        if let Some(last) = bytes.iter().rposition(|&byte| byte == 0) {
            bytes.truncate(last + 1);
        } else if let Some(length) = self.pass_over(&bytes, window)? {
            return Ok(length);
        } else {
            bytes = self.bytes_at(self.offset, BODY_BYTES)?;
            bytes.truncate(bytes.iter().position(|&byte| byte == 0).map_or(bytes.len(), |end| end + 1));
        }
        self.split(&bytes).map(|()| bytes.len())
    }

    fn pass_over(&mut self, head: &[u8], window: Span) -> Result<Option<usize>, Error> {
        let peek = Peek::new(head).filter(|peek| is_far(&self.trace.view().state, peek, window));
        let (Some(Peek { sequence, summary, length, .. }), Some(file)) = (peek, self.file.clone()) else {
            return Ok(None);
        };
        let around_end = self.bytes_at(self.offset + *length.start() as u64, length.end() - length.start() + 1)?;
        let end = around_end.iter().position(|&byte| byte == 0);
        let begins_frame = self.offset > 0 && self.bytes_at(self.offset - 1, 1)? == [0];
        let Some(length) = end.filter(|_| begins_frame).map(|end| length.start() + end) else { return Ok(None) };
        self.trace.update(|state| {
            state.coverage.frame(sequence);
            state.add_block(Entry::new(summary, Place { file, offset: self.offset, length }));
        });
        self.offset += length as u64 + 1;
        self.splitter = Splitter::starting_at(self.offset);
        Ok(Some(length + 1))
    }

    /// Fewer at the file's end.
    pub(super) fn bytes_at(&self, offset: u64, most: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(most);
        if let Some(storage) = &self.file {
            lock(storage).at(offset, |file| file.take(most as u64).read_to_end(&mut bytes))?;
        }
        Ok(bytes)
    }
}

fn is_far(state: &State, peek: &Peek, window: Span) -> bool {
    let (summary, coverage) = (&peek.summary, &state.coverage);
    let Some((_, complete)) = coverage.unfinished().find(|&(process, _)| process == summary.process) else {
        return false;
    };
    let expected = Span::new(complete, complete).widen(NEAR_NS);
    let times = [summary.first_ns, summary.gpu_first_ns, summary.gpu_last_ns, summary.last_ns];
    (state.recording, coverage.next_sequence()) == (Some(peek.recording), peek.sequence)
        && times.is_sorted()
        && times.iter().all(|&time| expected.contains(time))
        && summary.gpu_events <= summary.events
        && !expected.falls_in(window)
}
