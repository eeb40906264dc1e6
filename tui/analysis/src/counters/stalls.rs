//! What the samples of a kernel's warps say: why they stall, and on which lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use trace::{Stack, StackEntry, Total};
use wire::stalls::{Code, Instructions, Operation, StallReason, Stalls};

use crate::code::words;
use crate::units;

/// With fewer samples than this, their shares are too rough to judge a kernel by.
const MIN_SAMPLES: u64 = 200;

/// Calls that are inlined deeper than this are left out.
const MAX_INLINING: usize = 64;

/// Says in a few words what a warp in this state does or waits for.
pub fn meaning(reason: StallReason) -> &'static str {
    match reason {
        StallReason::SELECTED => "running",
        StallReason::NOT_SELECTED => "ready to run",
        StallReason::LONG_SCOREBOARD => "memory loads",
        StallReason::SHORT_SCOREBOARD => "on-chip results",
        StallReason::WAIT => "arithmetic",
        StallReason::BARRIER => "barriers",
        StallReason::MEMBAR => "memory fences",
        StallReason::DRAIN => "last writes",
        StallReason::LG_THROTTLE => "memory queue",
        StallReason::MIO_THROTTLE => "on-chip queue",
        StallReason::TEX_THROTTLE => "texture queue",
        StallReason::MATH_PIPE_THROTTLE => "a busy pipe",
        StallReason::BRANCH_RESOLVING => "branches",
        StallReason::NO_INSTRUCTIONS => "fetching code",
        StallReason::IMC_MISS => "constants",
        StallReason::DISPATCH_STALL => "dispatch",
        StallReason::SLEEPING => "sleeping",
        StallReason::WARPGROUP_ARRIVE => "the warp group",
        _ => "other",
    }
}

/// Numbers of samples by their reason.
#[derive(Clone, Debug, Default)]
pub struct Reasons(BTreeMap<StallReason, u64>);

impl Reasons {
    fn add(&mut self, reason: StallReason, samples: u64) {
        let sum = self.0.entry(reason).or_default();
        *sum = sum.saturating_add(samples);
    }

    pub fn total(&self) -> u64 {
        self.0.values().copied().total()
    }

    /// Lists the reasons with their samples, the most first.
    pub fn ranked(&self) -> Vec<(StallReason, u64)> {
        let mut ranked: Vec<_> = self
            .0
            .iter()
            .map(|(&reason, &samples)| (reason, samples))
            .collect();
        ranked.sort_by_key(|&(_, samples)| Reverse(samples));
        ranked
    }

    /// The reasons in JSON, as shares of `total` samples.
    fn fields(&self, total: u64) -> Value {
        let ranked = self.ranked().into_iter();
        ranked
            .map(|(reason, samples)| {
                json!({
                    "reason": reason.name(),
                    "meaning": meaning(reason),
                    "samples": samples,
                    "percent": percent_field(samples, total),
                })
            })
            .collect()
    }
}

fn percent_field(samples: u64, total: u64) -> f64 {
    (units::share(samples, total) * 10_000.0).round() / 100.0
}

/// The instructions of one operation on one line, which may not be known.
#[derive(Clone, Debug)]
struct Source {
    stack: Option<Arc<Stack>>,
    operation: Operation,
}

#[derive(Debug)]
struct Spot {
    at: Source,
    reason: StallReason,
    awaited: Option<Source>,
    samples: u64,
}

impl Spot {
    /// What the stall is due to: the instruction that is waited for, or else the stalled one.
    fn cause(&self) -> &Source {
        self.awaited.as_ref().unwrap_or(&self.at)
    }
}

/// The samples of one line. Those in code that is inlined from a library count for its caller.
#[derive(Debug)]
pub struct HotLine {
    pub location: Arc<StackEntry>,
    /// The samples that found a warp on the line.
    pub reasons: Reasons,
    /// The samples that are due to the line, wherever they found the warp.
    pub caused: u64,
    /// The samples on the line that wait for each other line.
    awaited: BTreeMap<Arc<StackEntry>, u64>,
}

impl HotLine {
    /// The other line that most of this one's samples wait for, such as that of a load.
    pub fn waits_for(&self) -> Option<&StackEntry> {
        let (line, &samples) = self.awaited.iter().max_by_key(|&(_, samples)| samples)?;
        (samples > self.reasons.total() / 2).then_some(line)
    }

    /// How much the line matters.
    pub fn weight(&self) -> u64 {
        self.reasons.total().max(self.caused)
    }
}

/// All samples of one kernel, whatever its shapes.
#[derive(Debug, Default)]
pub struct Samples {
    pub reasons: Reasons,
    pub total: u64,
    /// The lines that matter most come first.
    pub lines: Vec<HotLine>,
    /// The most bytes that a thread loads from global memory at once, if the code is known.
    pub(super) load_bytes: Option<u8>,
    pub(super) store_bytes: Option<u8>,
    code: Code,
    spots: Vec<Spot>,
}

impl Samples {
    /// Adds up the records of the kernel that is called `name`, if they have any samples.
    pub(super) fn new(records: &[&Stalls<String>], name: &str) -> Option<Self> {
        let mut samples = Samples {
            load_bytes: widest(records.iter().map(|record| record.load_bytes)),
            store_bytes: widest(records.iter().map(|record| record.store_bytes)),
            ..Samples::default()
        };
        for record in records {
            samples.add(record, name);
        }
        samples.total = samples.reasons.total();
        samples.lines = hot_lines(&samples.spots);
        (samples.total > 0).then_some(samples)
    }

    fn add(&mut self, record: &Stalls<String>, name: &str) {
        self.code = self.code.max(record.code);
        for &(reason, samples) in &record.reasons {
            self.reasons.add(reason, samples);
        }
        let stacks = stacks_of_places(record, name);
        let source = |instructions: Instructions| Source {
            stack: stack_of(&stacks, instructions.place).cloned(),
            operation: instructions.operation,
        };
        self.spots.extend(record.spots.iter().map(|spot| Spot {
            at: source(spot.at),
            reason: spot.reason,
            awaited: spot.awaited.map(source),
            samples: spot.samples,
        }));
    }

    pub fn share(&self, samples: u64) -> f64 {
        units::share(samples, self.total).min(1.0)
    }

    /// Says why there are no lines, if there are none.
    pub fn why_no_lines(&self) -> Option<&'static str> {
        self.lines.is_empty().then(|| self.code.name())
    }

    /// The share of the samples that is due to these operations. It is not known without the code,
    /// or from a few samples.
    pub(super) fn share_due_to(&self, operations: &[Operation]) -> Option<f64> {
        if self.spots.is_empty() || self.total < MIN_SAMPLES {
            return None;
        }
        let due = self
            .spots
            .iter()
            .filter(|spot| operations.contains(&spot.cause().operation));
        Some(self.share(due.map(|spot| spot.samples).total()))
    }

    /// The line at whose instructions of these operations the most samples stand or wait.
    pub(super) fn line_of(&self, operations: &[Operation]) -> Option<Arc<Stack>> {
        heaviest(self.samples_at(operations))
    }

    /// Whether samples stand at, or wait for, instructions of these operations on several lines.
    pub(super) fn has_several_lines(&self, operations: &[Operation]) -> bool {
        let mut lines = self
            .samples_at(operations)
            .map(|(stack, _)| stack.location());
        let first = lines.next();
        lines.any(|line| Some(line) != first)
    }

    fn samples_at(&self, operations: &[Operation]) -> impl Iterator<Item = (&Arc<Stack>, u64)> {
        self.spots.iter().filter_map(|spot| {
            let mut sources = [spot.cause(), &spot.at].into_iter();
            let source = sources.find(|source| operations.contains(&source.operation))?;
            Some((source.stack.as_ref()?, spot.samples))
        })
    }

    /// The line that issues the most instructions.
    pub(super) fn busiest_line(&self) -> Option<Arc<Stack>> {
        let running = self
            .spots
            .iter()
            .filter(|spot| spot.reason == StallReason::SELECTED);
        heaviest(running.filter_map(|spot| Some((spot.at.stack.as_ref()?, spot.samples))))
    }

    /// Names the main reasons, such as `memory loads 69%, last writes 14%, of 250,163 samples`.
    pub fn describe(&self) -> String {
        const REASONS: usize = 3;
        let mut text = String::new();
        for (reason, samples) in self.reasons.ranked().into_iter().take(REASONS) {
            text += &format!(
                "{} {}, ",
                meaning(reason),
                whole_percent(self.share(samples))
            );
        }
        format!("{text}of {}", units::counted(self.total, "sample"))
    }

    /// Names the lines that the most samples are due to, such as `scan.cu:16 69%, scan.cu:17 21%`.
    pub(super) fn describe_lines(&self) -> String {
        const LINES: usize = 3;
        let mut lines: Vec<_> = self.lines.iter().filter(|line| line.caused > 0).collect();
        lines.sort_by_key(|line| Reverse(line.caused));
        let texts = lines.iter().take(LINES).map(|line| {
            let share = whole_percent(self.share(line.caused));
            format!(
                "{}:{} {share}",
                line.location.file_name(),
                line.location.line
            )
        });
        texts.collect::<Vec<_>>().join(", ")
    }

    /// The field `stalls` in JSON.
    pub(crate) fn reason_fields(&self) -> Value {
        self.reasons.fields(self.total)
    }

    /// The field `lines` in JSON.
    pub(crate) fn line_fields(&self) -> Value {
        let fields = self.lines.iter().map(|line| {
            let mut fields = words::location_fields(&line.location);
            fields["samples"] = json!(line.reasons.total());
            fields["percent"] = json!(percent_field(line.reasons.total(), self.total));
            fields["caused_percent"] = json!(percent_field(line.caused, self.total));
            fields["waits_for"] = json!(line.waits_for().map(words::location_fields));
            fields["stalls"] = line.reasons.fields(self.total);
            fields
        });
        fields.collect()
    }
}

/// Writes a share of samples, which is too rough for decimals.
pub(super) fn whole_percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 {
        return "<1%".to_owned();
    }
    format!("{:.0}%", 100.0 * share)
}

/// The widest access of several records, unless one of them does not know its own.
fn widest(bytes: impl Iterator<Item = u8> + Clone) -> Option<u8> {
    bytes
        .clone()
        .min()
        .filter(|&least| least > 0)
        .and(bytes.max())
}

/// Makes a stack of each of a record's places. Only the outermost entry has a function's name.
fn stacks_of_places(record: &Stalls<String>, name: &str) -> Vec<Option<Arc<Stack>>> {
    let files: Vec<Arc<str>> = record
        .files
        .iter()
        .map(|file| file.as_str().into())
        .collect();
    let name: Arc<str> = name.into();
    let mut stacks = Vec::new();
    for place in &record.places {
        let callers = stack_of(&stacks, place.caller);
        let stack = match files.get(place.file as usize) {
            Some(file) if callers.is_none_or(|callers| callers.entries().len() < MAX_INLINING) => {
                let function = if callers.is_some() {
                    Arc::default()
                } else {
                    name.clone()
                };
                let entry = StackEntry::in_kernel(file.clone(), place.line, function);
                Some(Arc::new(Stack::in_kernel(callers.map(Arc::as_ref), entry)))
            }
            _ => callers.cloned(),
        };
        stacks.push(stack);
    }
    stacks
}

fn stack_of(stacks: &[Option<Arc<Stack>>], place: u32) -> Option<&Arc<Stack>> {
    stacks.get((place as usize).checked_sub(1)?)?.as_ref()
}

/// Picks a stack of the location with the most samples. The user's own code comes first.
fn heaviest<'a>(samples: impl Iterator<Item = (&'a Arc<Stack>, u64)>) -> Option<Arc<Stack>> {
    let mut sums = BTreeMap::new();
    for (stack, samples) in samples {
        let (_, sum) = sums.entry(stack.location()).or_insert((stack, 0u64));
        *sum = sum.saturating_add(samples);
    }
    let weigh = |&(stack, sum): &(&Arc<Stack>, u64)| (stack.location().is_own, sum);
    sums.into_values()
        .max_by_key(weigh)
        .map(|(stack, _)| stack.clone())
}

fn hot_lines(spots: &[Spot]) -> Vec<HotLine> {
    type Lines = BTreeMap<Arc<StackEntry>, HotLine>;
    fn line_at<'a>(lines: &'a mut Lines, stack: &Stack) -> &'a mut HotLine {
        lines
            .entry(stack.location().clone())
            .or_insert_with(|| HotLine {
                location: stack.location().clone(),
                reasons: Reasons::default(),
                caused: 0,
                awaited: BTreeMap::new(),
            })
    }

    let mut lines = Lines::new();
    for spot in spots {
        let cause = spot.cause().stack.as_ref();
        if let Some(cause) = cause {
            let line = line_at(&mut lines, cause);
            line.caused = line.caused.saturating_add(spot.samples);
        }
        let Some(stack) = &spot.at.stack else {
            continue;
        };
        let line = line_at(&mut lines, stack);
        line.reasons.add(spot.reason, spot.samples);
        if let Some(other) = cause
            .map(|cause| cause.location())
            .filter(|&other| other != stack.location())
        {
            let sum = line.awaited.entry(other.clone()).or_default();
            *sum = sum.saturating_add(spot.samples);
        }
    }
    let mut lines: Vec<HotLine> = lines.into_values().collect();
    lines.sort_by_key(|line| Reverse(line.weight()));
    lines
}
