//! What a sink must be told about the items that its full queue could not take.

use std::collections::BTreeMap;
use std::sync::Arc;

use wire::block::Summary;
use wire::codes::HoleCause;
use wire::measure::Losses;
use wire::record::{End, Holdings, Hole, Output};
use wire::{Metadata, ProcessId, Record};

use super::item::Item;

/// The most stacks that a joined table of memory lists.
const MAX_JOINED_STACKS: usize = 512;

/// A bounded account of dropped items. Each is either sent again later, or lies inside a hole.
#[derive(Default)]
pub struct PendingLoss {
    processes: BTreeMap<ProcessId, ProcessLoss>,
    /// How much of the command's output was dropped, and when the last of that was.
    output_bytes: usize,
    output_time_ns: u64,
    /// The end of a replayed trace, which is published like any record.
    end: Option<End>,
}

#[derive(Default)]
struct ProcessLoss {
    holes: Losses,
    /// The newest checkpoint, which stands for all before it.
    checkpoint: Option<Arc<Record>>,
    /// The tables of each GPU's memory, joined into one. The newest alone would lack their peaks.
    tables: Vec<Holdings>,
}

impl PendingLoss {
    /// Accounts for an item that is dropped for this cause.
    pub fn add(&mut self, item: &Item, cause: HoleCause) {
        match item {
            Item::Events(batch) => {
                let summary = Summary::of(batch.process, &batch.events);
                self.add_hole(Hole {
                    process: batch.process,
                    start_ns: summary.first_ns,
                    end_ns: summary.last_ns,
                    cause,
                    events: summary.events.into(),
                });
            }
            Item::Record(record) => self.add_record(record, cause),
        }
    }

    fn add_record(&mut self, record: &Arc<Record>, cause: HoleCause) {
        match &**record {
            Record::Hole(hole) => self.add_hole(*hole),
            Record::Checkpoint(checkpoint) => {
                self.processes
                    .entry(checkpoint.process)
                    .or_default()
                    .checkpoint = Some(record.clone());
            }
            Record::Holdings(table) if table.refusal.is_none() => self.add_table(table),
            Record::End(end) => self.end = Some(*end),
            Record::Output(output) => {
                self.output_bytes += output.text.len();
                self.output_time_ns = output.time_ns;
                self.mark_moment(output.time_ns, cause);
            }
            // Only a replayed trace has these.
            Record::Trigger(_) | Record::Outline(_) | Record::Totals(_) => {
                self.mark_moment(record.latest_time(), cause)
            }
            // These are metadata, all of which is sent again.
            Record::Header(_)
            | Record::Name(_)
            | Record::Shape(_)
            | Record::Stack(_)
            | Record::Metric(_)
            | Record::Device(_)
            | Record::Process(_)
            | Record::Thread(_)
            | Record::ProcessEnd(_)
            | Record::Note(_)
            | Record::Exit(_)
            | Record::Cut(_)
            | Record::Stalls(_)
            | Record::Holdings(_)
            | Record::Counter(_)
            | Record::Counts(_) => {}
        }
    }

    fn add_table(&mut self, table: &Holdings) {
        let tables = &mut self.processes.entry(table.process).or_default().tables;
        match tables.iter_mut().find(|own| own.device == table.device) {
            // A replayed trace repeats its tables.
            Some(joined) if table.since_ns < joined.time_ns => {}
            Some(joined) => {
                joined.append(table);
                joined.shorten(MAX_JOINED_STACKS);
            }
            None => tables.push(table.clone()),
        }
    }

    /// Leaves a hole for a record that holds no events.
    fn mark_moment(&mut self, time_ns: u64, cause: HoleCause) {
        self.add_hole(Hole {
            process: ProcessId::NODE,
            start_ns: time_ns,
            end_ns: time_ns,
            cause,
            events: 0,
        });
    }

    fn add_hole(&mut self, hole: Hole) {
        self.processes
            .entry(hole.process)
            .or_default()
            .holes
            .add_keeping_turns(hole);
    }

    /// The items that make the sink's stream true again: all the metadata, and the holes.
    pub fn into_items(mut self, metadata: &Metadata) -> Vec<Item> {
        let mut items = Vec::new();
        let mut process_ends = Vec::new();
        for record in metadata.records() {
            // Readers pass over a table that ends no later than the one before it.
            if let Record::Holdings(newest) = &**record
                && let Some(loss) = self.processes.get_mut(&newest.process)
            {
                items.extend(loss.tables.drain(..).map(Item::record));
            }
            if matches!(**record, Record::ProcessEnd(_)) {
                process_ends.push(Item::Record(record.clone()));
            } else {
                items.push(Item::Record(record.clone()));
            }
        }

        // A process's end must come after its holes and its last checkpoint.
        for mut loss in self.processes.into_values() {
            items.extend(loss.holes.take().map(Item::record));
            items.extend(loss.checkpoint.map(Item::Record));
        }
        items.append(&mut process_ends);

        if self.output_bytes > 0 {
            let bytes = self.output_bytes;
            let text = format!(
                "\n[{bytes} bytes of output were dropped here, and are only \
                in the node's log]\n"
            );
            items.push(Item::record(Output {
                time_ns: self.output_time_ns,
                text,
            }));
        }
        items.extend(self.end.map(Item::record));
        items
    }
}
