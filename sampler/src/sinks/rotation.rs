//! Cuts a recording into files at points in time, so that each is whole and together they have no seam.
//!
//! Records arrive late. After a cut, the old file therefore stays open until the checkpoints have passed it, and the
//! start of the new one waits in memory.

use std::io;
use std::time::Instant;

use embedded_io::Write;
use wire::measure::Span;
use wire::record::Hole;
use wire::{EncoderOptions, Metadata, Record};

use super::backlog::Backlog;
use super::excerpt::{Arrived, Excerpt};
use super::stream::{CHUNK_BYTES, FLUSH_PERIOD};
use crate::hub::{Hub, Item, Subscription};

struct Rotation<'a> {
    hub: &'a Hub,
    backlog: Backlog,
    standing: Metadata,
    arrived: Arrived,
    current: Excerpt,
    written: u64,
    next: Option<Excerpt>,
}

pub fn encode(hub: &Hub, subscription: &Subscription, size: u64, backlog: Backlog) -> io::Result<()> {
    let (standing, arrived) = Default::default();
    let current = Excerpt { part: 1, ..Excerpt::new(hub.recording, Span::ALL, EncoderOptions::default()) };
    let mut rotation = Rotation { hub, backlog, standing, arrived, current, written: 0, next: None };
    let mut flush_at = Instant::now();
    loop {
        match subscription.next(flush_at) {
            Some(Item::Record(end)) if matches!(*end, Record::End(_)) => {
                rotation.turn_over()?;
                rotation.current.push_record(&end);
                return rotation.send();
            }
            Some(item) => rotation.take(&item),
            None => {}
        }
        let is_due = Instant::now() >= flush_at;
        if is_due {
            rotation.current.encoder.flush();
            flush_at = Instant::now() + FLUSH_PERIOD;
        }
        if is_due || rotation.current.encoder.output().len() >= CHUNK_BYTES {
            rotation.send()?;
        }
        match &rotation.next {
            None if rotation.written >= size => rotation.cut(),
            Some(next) if rotation.arrived.has_passed(next.span.start) => rotation.turn_over()?,
            _ => {}
        }
    }
}

impl Rotation<'_> {
    fn take(&mut self, item: &Item) {
        let cut_ns = self.current.span.end;
        match item {
            Item::Events(batch) => {
                self.current.push_events(batch, |event| event.due_ns() < cut_ns);
                self.next.iter_mut().for_each(|next| next.push_events(batch, |event| event.due_ns() >= cut_ns));
            }
            Item::Record(record) if self.standing.absorb(record) => {
                self.arrived.observe(record);
                self.current.push_record(record);
                match (&mut self.next, &**record) {
                    // Its lost events are counted where it begins.
                    (Some(next), Record::Hole(hole)) if hole.start_ns < cut_ns => {
                        if hole.end_ns > cut_ns {
                            next.push_record(&Hole { start_ns: cut_ns, events: 0, ..*hole }.into());
                        }
                    }
                    (Some(next), _) => next.push_record(record),
                    (None, _) => {}
                }
            }
            Item::Record(_) => {}
        }
    }

    fn cut(&mut self) {
        let now = self.hub.clock.now();
        let mut next = Excerpt::new(self.hub.recording, Span::new(now, u64::MAX), EncoderOptions::default());
        next.part = self.current.part.saturating_add(1);
        next.carry_on(&self.standing);
        (self.current.span.end, self.next) = (now, Some(next));
    }

    fn turn_over(&mut self) -> io::Result<()> {
        let Some(next) = self.next.take() else { return Ok(()) };
        self.current.close();
        self.send()?;
        self.backlog.begin_next_file()?;
        (self.current, self.written) = (next, 0);
        self.send()
    }

    fn send(&mut self) -> io::Result<()> {
        let bytes = self.current.take_output();
        self.written += bytes.len() as u64;
        self.backlog.write_all(&bytes)
    }
}
