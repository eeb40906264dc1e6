//! Sends the tables of GPU memory within a share of the link. Those that have to wait are joined,
//! so no peak is lost.

use std::collections::VecDeque;

use wire::encoding::body_size;
use wire::memory::Holdings;

use super::announcer::Announcer;
use super::writer::RoundWriter;

/// A table lists one stack for this many bytes of the link's rate. Each brings its definition.
const RATE_PER_STACK: usize = 400;
const MIN_STACKS: usize = 3;

/// The most tables that wait. Each process has at most two for each GPU.
const MAX_WAITING: usize = 1024;

pub struct MemoryTables {
    max_stacks: usize,
    /// The table that has waited longest comes first.
    waiting: VecDeque<Holdings>,
    /// The bytes that were written beyond the share, and come out of the next one.
    overrun_bytes: usize,
}

impl MemoryTables {
    pub fn new(rate: usize) -> Self {
        MemoryTables {
            max_stacks: (rate / RATE_PER_STACK).max(MIN_STACKS),
            waiting: VecDeque::new(),
            overrun_bytes: 0,
        }
    }

    pub fn push(&mut self, table: &Holdings) {
        let mut table = table.clone();
        let position = self.waiting.iter().position(|waiting| {
            waiting.process == table.process
                && waiting.device == table.device
                && waiting.refusal.is_some() == table.refusal.is_some()
        });
        match position.map(|position| &mut self.waiting[position]) {
            // Metadata is repeated.
            Some(waiting) if waiting.time_ns >= table.time_ns => {}
            Some(waiting) if table.refusal.is_some() => *waiting = table,
            Some(waiting) => {
                waiting.append(&table);
                waiting.shorten(wire::limits::LIST_ITEMS / 4);
            }
            None => {
                table.shorten(wire::limits::LIST_ITEMS / 4);
                if table.refusal.is_some() {
                    self.waiting.push_front(table);
                } else {
                    self.waiting.push_back(table);
                }
                self.waiting.truncate(MAX_WAITING);
            }
        }
    }

    /// Writes one round's share of the waiting tables.
    pub fn write(&mut self, share: usize, writer: &mut RoundWriter, announcer: &mut Announcer) {
        let mut spent = self.overrun_bytes;
        while spent < share
            && let Some(mut table) = self.waiting.pop_front()
        {
            table.shorten(self.max_stacks);
            for stack in table.stacks() {
                announcer.use_definition(stack);
            }
            spent += body_size(&table);
            announcer.write_now(table.into(), writer);
        }
        self.overrun_bytes = spent.saturating_sub(share);
    }
}
