//! One revision of all that is known of a trace without unpacking a block.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use secrets::Secrets;
use wire::Record;
use wire::block::Summary;
use wire::measure::{Coverage, Span};
use wire::record::Holdings;

use super::blocks::{BlockEntry, Blocks, Location};
use super::facts::{Facts, Health};
use super::memory::Memory;
use super::names::Definitions;
use super::plan::{Plan, TileSize};
use super::reduced::{LeftOut, Reduced};
use super::turns::Turns;

/// How much of the program's output is kept.
const OUTPUT_BYTES: usize = 64 << 10;

/// How far the sensors' samples may be ahead of the hole that marks a pause between turns.
const PAUSE_LAG_NS: u64 = 500_000_000;

/// A trace at one moment of its loading. A state is cheap to copy, so that a reader keeps the one
/// that it began with while the trace grows.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub tile_size: TileSize,
    pub revision: u64,
    /// The id of the recording that the first frame belonged to.
    pub recording: Option<u32>,
    pub finished: bool,
    /// The hash of a finished trace that was read whole from files.
    pub fingerprint: Option<u64>,
    pub has_forgotten: bool,
    /// By how much all times are later than those in the stream.
    pub moved_ns: u64,
    pub facts: Arc<Facts>,
    pub health: Health,
    pub coverage: Coverage,
    pub blocks: Blocks,
    pub reduced: Reduced,
    pub memory: Memory,
    /// The end of what the program printed.
    pub output: Arc<String>,
    pub secrets: Secrets,
    /// The latest time that the stream mentions.
    pub end_ns: u64,
    /// The time of the latest End. Events that were under way then reach beyond it.
    pub closed_ns: u64,
    /// Whether a definition has just arrived after events that use it were read, which voids all
    /// that was computed from them.
    pub renamed: bool,
    /// How many revisions have been `renamed`.
    pub epoch: u64,
    pub derived: Arc<Derived>,
}

/// The time in which GPU work may be missing.
pub(super) struct UnknownTime {
    /// How many faulty blocks were known when `spans` was computed.
    pub fault_count: usize,
    pub spans: Arc<[Span]>,
}

/// What is computed from a state when it is first needed.
#[derive(Default)]
pub(crate) struct Derived {
    plan: OnceLock<Plan>,
    left_out: OnceLock<LeftOut>,
    turns: OnceLock<Turns>,
    pub(super) unknown: Mutex<Option<UnknownTime>>,
}

impl State {
    /// The time from where the stream begins to the latest that it mentions.
    pub fn span(&self) -> Span {
        let begin = self.coverage.begin_ns();
        let end = self.end_ns.min(self.facts.cut.to_ns.unwrap_or(u64::MAX));
        Span::new(begin, end.max(begin))
    }

    /// The time from the start of the first GPU work to the end of the last.
    pub fn gpu_span(&self) -> Option<Span> {
        let hull = self
            .blocks
            .all()
            .filter_map(BlockEntry::gpu_span)
            .reduce(Span::hull)?;
        Some(Span::new(hull.start, hull.end - 1))
    }

    /// How the trace is divided into tiles and sections.
    pub fn plan(&self) -> &Plan {
        self.derived
            .plan
            .get_or_init(|| Plan::new(&self.blocks, self.end_ns, self.tile_size))
    }

    /// The time in which a link left events out.
    pub fn left_out(&self) -> &LeftOut {
        self.derived
            .left_out
            .get_or_init(|| LeftOut::new(self.coverage.holes()))
    }

    /// The pauses between the recording's turns.
    pub fn turns(&self) -> &Turns {
        self.derived.turns.get_or_init(|| {
            if self.facts.is_in_turns() {
                Turns::new(self.coverage.holes(), self.unmarked_end())
            } else {
                Turns::default()
            }
        })
    }

    /// The last moments of a stream that is not closed, in which a pause may go on without being
    /// marked yet. GPU work shows that it does not.
    fn unmarked_end(&self) -> Option<Span> {
        if self.facts.closed {
            return None;
        }
        let last_work_ns = self.gpu_span().map_or(0, |span| span.end);
        Some(Span::new(
            self.end_ns.saturating_sub(PAUSE_LAG_NS).max(last_work_ns),
            self.end_ns,
        ))
    }

    /// Whether some of the GPU work in `span` came only as totals.
    pub fn is_reduced(&self, span: Span) -> bool {
        span.meets(&self.left_out().work)
    }

    /// Notes that all bytes have arrived.
    pub fn finish(&mut self, fingerprint: Option<u64>) {
        self.finished = true;
        self.fingerprint = fingerprint;
    }

    pub(super) fn add_block(&mut self, summary: Summary, location: Location) {
        self.coverage.block(&summary);
        self.end_ns = self.end_ns.max(summary.last_ns);
        self.blocks.push(summary, location);
    }

    pub(super) fn add_record(&mut self, mut record: Record) {
        self.secrets.hide_in_record(&mut record);
        self.coverage.record(&record);
        self.end_ns = self.end_ns.max(record.latest_time());
        if let Record::End(end) = &record {
            self.closed_ns = end.time_ns;
        }
        match record {
            Record::Checkpoint(_) | Record::Hole(_) => {}
            Record::ProcessEnd(end) => self.memory.end_process(&end),
            Record::Totals(part) => self.reduced.add_totals(part),
            Record::Outline(outline) => self.reduced.add_outline(outline),
            Record::Output(output) => self.add_output(&output.text),
            fact => self.add_fact(fact),
        }
    }

    pub(super) fn add_holdings(&mut self, holdings: Holdings, definitions: &Definitions) {
        self.end_ns = self.end_ns.max(holdings.time_ns);
        self.memory.add(holdings, definitions);
    }

    fn add_output(&mut self, text: &str) {
        let output = Arc::make_mut(&mut self.output);
        *output += text;

        let mut start = output.len().saturating_sub(OUTPUT_BYTES);
        while !output.is_char_boundary(start) {
            start += 1;
        }
        output.drain(..start);
    }

    fn add_fact(&mut self, record: Record) {
        if self.facts.has(&record) {
            return;
        }
        if let Record::Metric(metric) = &record {
            // Samples precede their description only where frames were lost.
            let is_new = !self.facts.metrics.contains_key(&metric.id);
            self.renamed |= is_new && self.coverage.missing_frames() > 0;
        }
        Arc::make_mut(&mut self.facts).add(record);
    }
}
