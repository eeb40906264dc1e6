//! Finds the work that a kernel wastes, from its counters and its samples.
//!
//! A kernel cannot end before its busiest unit has done its part. So the most that mending a fault
//! can gain is what is left when the useful work of each unit stays, and only the waste goes.

use std::sync::Arc;

use serde_json::{Value, json};
use trace::Stack;
use wire::stalls::Operation;

use super::derive::{Derived, ISSUE, L1, SECTOR_BYTES};
use super::reading::{OF_PEAK, Reading};
use super::stalls::{Samples, whole_percent};
use crate::code::words;
use crate::units;

/// A fault that can gain less of its kernel's time is not worth mending.
const MIN_GAIN: f64 = 0.2;

/// Waste in a unit that is less busy than this is not what a kernel waits for.
const MIN_LOAD: f64 = 0.25;

/// Counters say too little of a kernel if the shapes that have them take less of its time.
const MIN_COVERAGE: f64 = 0.5;

/// The share of the samples from which they alone show a fault.
const MIN_SAMPLE_SHARE: f64 = 0.4;

const WARP_THREADS: f64 = 32.0;

/// No thread of a GPU before Blackwell moves more bytes at once, and few do since.
const USUAL_MAX_BYTES: u8 = 16;

/// The starts of the names of the counters that only faults are found by.
const EVIDENCE: [&str; 4] = [
    "l1tex__t_requests_pipe_lsu_mem_global_op_",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_",
    "lts__d_atomic_input_cycles_active",
    "smsp__thread_inst_executed_pred_on",
];

/// The same for those that `default` takes only where others point to them.
const FOLLOW_UPS: [&str; 3] = [
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_",
    "l1tex__t_sectors_pipe_lsu_mem_local_op_",
];

/// Whether a shape may lack this counter for having no need of it.
pub(super) fn is_follow_up(counter: &str) -> bool {
    FOLLOW_UPS.iter().any(|start| counter.starts_with(start))
}

/// Whether faults are found by this counter.
pub(super) fn is_evidence(counter: &str) -> bool {
    is_follow_up(counter) || EVIDENCE.iter().any(|start| counter.starts_with(start))
}

/// One way in which a kernel wastes its time.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The name by which scripts know it. Released ones never change.
    pub kind: &'static str,
    /// What people call it, such as `uncoalesced stores`.
    pub name: &'static str,
    /// Its figure, such as `32 sectors a request, where 4 would do`.
    pub figure: String,
    pub remedy: &'static str,
    /// The most that mending it would take off the kernel's time, as a share.
    pub gain: Option<f64>,
    /// The line of the kernel that it is on.
    pub stack: Option<Arc<Stack>>,
    /// Whether another line may have the fault instead. Counters are of the whole kernel, so of
    /// several lines with such accesses, the one that waits most is taken.
    pub is_line_guessed: bool,
}

impl Fault {
    /// Writes the remedy, followed by the gain if that is known.
    pub fn remedy_with_gain(&self) -> String {
        match self.gain {
            Some(gain) => format!(
                "{} Gain: up to {} of its time.",
                self.remedy,
                whole_percent(gain)
            ),
            None => self.remedy.to_owned(),
        }
    }

    /// Names the fault with its figure and its line.
    pub fn describe(&self) -> String {
        let mut text = format!("{}: {}", self.name, self.figure);
        if let Some(location) = self.stack.as_ref().map(|stack| stack.location()) {
            let doubt = if self.is_line_guessed {
                "probably "
            } else {
                ""
            };
            text += &format!(", {doubt}at {}:{}", location.file_name(), location.line);
        }
        text
    }

    pub(crate) fn fields(&self) -> Value {
        json!({
            "kind": self.kind,
            "text": format!("{}: {}", self.name, self.figure),
            "next_step": self.remedy,
            "gain_percent": self.gain.map(|gain| (100.0 * gain).round()),
            "location": self.stack.as_ref().map(|stack| words::location_fields(stack.location())),
            "location_guessed": self.stack.as_ref().map(|_| self.is_line_guessed),
        })
    }
}

/// Finds the faults of a kernel, with the greatest gain first.
pub(super) fn find(
    readings: &[Reading],
    derived: &Derived,
    samples: Option<&Samples>,
) -> Vec<Fault> {
    let kernel = Kernel {
        readings,
        derived,
        samples,
    };
    let found = [
        kernel.uncoalesced(),
        kernel.bank_conflicts(),
        kernel.local_memory(),
        kernel.atomics(),
        kernel.double_precision(),
        kernel.divergence(),
    ];
    let matters = |fault: &Fault| fault.gain.is_none_or(|gain| gain >= MIN_GAIN);
    let mut faults: Vec<Fault> = found.into_iter().flatten().filter(matters).collect();
    faults.sort_by(|a, b| b.gain.unwrap_or(0.0).total_cmp(&a.gain.unwrap_or(0.0)));
    faults
}

#[derive(Clone, Copy)]
enum Access {
    Load,
    Store,
}

impl Access {
    fn pick<T>(self, for_load: T, for_store: T) -> T {
        match self {
            Access::Load => for_load,
            Access::Store => for_store,
        }
    }
}

/// The work that one kind of access takes, and how much of it is needed.
#[derive(Clone, Copy)]
struct Traffic {
    access: Access,
    done: f64,
    needed: f64,
}

impl Traffic {
    fn wasted(&self) -> f64 {
        self.done - self.needed
    }

    /// Picks the most wasteful of the kinds that take at least `min_ratio` times what they need.
    fn worst(both: [Traffic; 2], min_ratio: f64) -> Option<Traffic> {
        let wasteful = both
            .into_iter()
            .filter(|traffic| traffic.needed > 0.0 && traffic.done >= min_ratio * traffic.needed);
        wasteful.max_by(|a, b| a.wasted().total_cmp(&b.wasted()))
    }
}

/// All that is known of a kernel. Loads are shares of a peak, from 0 to 1.
struct Kernel<'a> {
    readings: &'a [Reading],
    derived: &'a Derived,
    samples: Option<&'a Samples>,
}

impl Kernel<'_> {
    fn value(&self, name: &str) -> Option<f64> {
        let reading = self.readings.iter().find(|reading| reading.name == name)?;
        (reading.coverage >= MIN_COVERAGE && reading.is_reliable()).then_some(reading.value)
    }

    fn count(&self, counter: &str, access: Access) -> Option<f64> {
        self.value(&format!("{counter}_op_{}.sum", access.pick("ld", "st")))
    }

    fn count_both(&self, counter: &str) -> Option<f64> {
        Some(self.count(counter, Access::Load)? + self.count(counter, Access::Store)?)
    }

    fn line_of(&self, operations: &[Operation]) -> Option<Arc<Stack>> {
        self.samples?.line_of(operations)
    }

    fn has_several_lines(&self, operation: Operation) -> bool {
        self.samples
            .is_some_and(|samples| samples.has_several_lines(&[operation]))
    }

    fn share_due_to(&self, operations: &[Operation]) -> Option<f64> {
        self.samples?.share_due_to(operations)
    }

    fn memory_load(&self) -> Option<f64> {
        Some(self.derived.memory.as_ref()?.share())
    }

    /// Whether the memory side is known to have time to spare.
    fn is_memory_idle(&self) -> bool {
        self.memory_load().is_some_and(|load| load < MIN_LOAD)
    }

    /// The gain if the kernel must still do its arithmetic, and move up to `bytes` through DRAM.
    fn gain_from_less_traffic(&self, bytes: f64) -> Option<f64> {
        let (dram, moved_bytes) = self.derived.main_memory().zip(self.derived.bytes())?;
        let needed_share = if moved_bytes > bytes {
            bytes / moved_bytes
        } else {
            1.0
        };
        let arithmetic = self.derived.busiest_pipe().map_or(0.0, |pipe| pipe.share());
        gain_down_to(arithmetic.max(dram.share() * needed_share))
    }

    /// A warp's request needs as many sectors as each of its 32 threads moves bytes. Only the
    /// kernel's widest access is known, so narrower ones can waste more than this finds.
    fn uncoalesced(&self) -> Option<Fault> {
        const MIN_RATIO: f64 = 1.5;
        let known_width = |access: Access| {
            self.samples
                .and_then(|samples| access.pick(samples.load_bytes, samples.store_bytes))
        };
        let width = |access| f64::from(known_width(access).unwrap_or(USUAL_MAX_BYTES));
        let traffic = |access| {
            let done = self.count("l1tex__t_sectors_pipe_lsu_mem_global", access)?;
            let requests = self.count("l1tex__t_requests_pipe_lsu_mem_global", access)?;
            let needed = done.min(requests * width(access));
            Some(Traffic {
                access,
                done,
                needed,
            })
        };
        let both = [traffic(Access::Load)?, traffic(Access::Store)?];
        let worst = Traffic::worst(both, MIN_RATIO)?;
        let all_sectors = both[0].done + both[1].done;
        if worst.wasted() < MIN_GAIN * all_sectors || self.is_memory_idle() {
            return None;
        }

        let access = worst.access;
        let enough = width(access);
        let at_most = if known_width(access).is_some() {
            ""
        } else {
            " at most"
        };
        let operation = access.pick(Operation::GLOBAL_LOAD, Operation::GLOBAL_STORE);
        let sectors = worst.done / worst.needed * enough;
        Some(Fault {
            kind: "uncoalesced",
            name: access.pick("uncoalesced loads", "uncoalesced stores"),
            figure: format!("{sectors:.0} sectors a request, where {enough}{at_most} would do"),
            remedy: "Have neighbouring threads use neighbouring addresses, or reorder the data in \
                shared memory.",
            gain: self.gain_from_less_traffic((all_sectors - worst.wasted()) * SECTOR_BYTES),
            stack: self.line_of(&[operation]),
            is_line_guessed: self.has_several_lines(operation),
        })
    }

    /// Each conflict takes one more turn of L1, which NVIDIA calls a wavefront.
    fn bank_conflicts(&self) -> Option<Fault> {
        const MIN_WAYS: f64 = 1.8;
        let traffic = |access| {
            let done = self.count("l1tex__data_pipe_lsu_wavefronts_mem_shared", access)?;
            let conflicts = self.count("l1tex__data_bank_conflicts_pipe_lsu_mem_shared", access)?;
            Some(Traffic {
                access,
                done,
                needed: done - conflicts,
            })
        };
        let both = [traffic(Access::Load)?, traffic(Access::Store)?];
        let worst = Traffic::worst(both, MIN_WAYS)?;

        let mut gain = None;
        if let Some(l1) = self.derived.load(L1)
            && let Some(all_turns) = self.value("l1tex__data_pipe_lsu_wavefronts.sum")
        {
            let wasted_load =
                l1.share() * ((both[0].wasted() + both[1].wasted()) / all_turns).min(1.0);
            if wasted_load < MIN_GAIN {
                return None;
            }
            gain = gain_down_to(
                self.derived
                    .busiest_except(L1)
                    .max(l1.share() - wasted_load),
            );
        }
        let operation = worst
            .access
            .pick(Operation::SHARED_LOAD, Operation::SHARED_STORE);
        Some(Fault {
            kind: "bank_conflicts",
            name: "bank conflicts",
            figure: format!(
                "a {} shared memory takes {:.0} turns, where 1 would do",
                worst.access.pick("load from", "store to"),
                worst.done / worst.needed,
            ),
            remedy: "Pad each row of the shared array by one element, or swizzle its index.",
            gain,
            stack: self.line_of(&[operation]),
            is_line_guessed: self.has_several_lines(operation),
        })
    }

    fn local_memory(&self) -> Option<Fault> {
        const OPERATIONS: [Operation; 2] = [Operation::LOCAL_LOAD, Operation::LOCAL_STORE];
        let sampled_share = self.share_due_to(&OPERATIONS);
        let local = self.count_both("l1tex__t_sectors_pipe_lsu_mem_local");
        let global = self.count_both("l1tex__t_sectors_pipe_lsu_mem_global");
        let figure = if let Some((local, global)) = local.zip(global) {
            let share = local / (local + global).max(1.0);
            let is_waited_for =
                sampled_share.map_or(!self.is_memory_idle(), |share| share >= MIN_GAIN);
            if share < MIN_LOAD || !is_waited_for {
                return None;
            }
            let bytes = units::bytes((local * SECTOR_BYTES) as u64);
            format!(
                "{bytes} a launch, which is {} of its memory traffic",
                whole_percent(share)
            )
        } else {
            sample_figure(sampled_share?)?
        };
        Some(Fault {
            kind: "local_memory",
            name: "local memory",
            figure,
            remedy: "Index the thread's array by constants only, or move it to shared memory. If \
                registers are spilled, allow more of them.",
            gain: global.and_then(|sectors| self.gain_from_less_traffic(sectors * SECTOR_BYTES)),
            // An array is often cleared far from the index that keeps it out of the registers.
            stack: self
                .line_of(&OPERATIONS[..1])
                .or_else(|| self.line_of(&OPERATIONS)),
            is_line_guessed: false,
        })
    }

    /// Updates of one address follow each other in one slice of L2, while the others are idle.
    fn atomics(&self) -> Option<Fault> {
        const OPERATIONS: [Operation; 2] = [Operation::GLOBAL_ATOMIC, Operation::SHARED_ATOMIC];
        let (name, figure) = match self.crowded_atomics() {
            Some(share) => {
                let figure = format!("{} of them queue in one slice of L2", whole_percent(share));
                ("atomics on few addresses", figure)
            }
            None => ("atomics", sample_figure(self.share_due_to(&OPERATIONS)?)?),
        };
        Some(Fault {
            kind: "atomics",
            name,
            figure,
            remedy: "Add up within each warp or block first, and make one atomic update for it.",
            gain: self.gain_from_less_traffic(f64::INFINITY),
            stack: self.line_of(&OPERATIONS),
            is_line_guessed: false,
        })
    }

    /// The share of all atomics that the busiest slice takes, if it is busy and far above the mean.
    fn crowded_atomics(&self) -> Option<f64> {
        const COUNTER: &str = "lts__d_atomic_input_cycles_active";
        // An update of one address can follow the last after three cycles, so 33% is the limit.
        const MIN_PERCENT: f64 = 15.0;
        const MIN_IMBALANCE: f64 = 4.0;
        let busiest = self.value(&format!("{COUNTER}.max.pct_of_peak_sustained_elapsed"))?;
        let mean = self.value(&format!("{COUNTER}{OF_PEAK}"))?;
        let most = self.value(&format!("{COUNTER}.max"))?;
        let all = self.value(&format!("{COUNTER}.sum"))?;
        (busiest >= MIN_PERCENT && busiest >= MIN_IMBALANCE * mean).then(|| (most / all).min(1.0))
    }

    /// Doubles are a fault only in a kernel whose data are floats. One that loads nothing as wide
    /// as a double has such data, and so has one that spends its time converting.
    fn double_precision(&self) -> Option<Fault> {
        const OPERATIONS: [Operation; 2] = [Operation::DOUBLE, Operation::DOUBLE_CONVERSION];
        const MIN_CONVERTING: f64 = 0.1;
        const MIN_SHARE: f64 = 0.3;
        let samples = self.samples?;
        let share = samples.share_due_to(&OPERATIONS)?;
        let converting = samples.share_due_to(&[Operation::DOUBLE_CONVERSION])?;
        let widest = samples.load_bytes.max(samples.store_bytes);
        let is_narrow = widest.is_some_and(|bytes| usize::from(bytes) < size_of::<f64>());
        let has_floats = converting >= MIN_CONVERTING * share || (is_narrow && converting > 0.0);
        if share < MIN_SHARE || !has_floats {
            return None;
        }
        Some(Fault {
            kind: "double_precision",
            name: "double precision on floats",
            figure: format!(
                "{} of its samples compute in doubles or convert them",
                whole_percent(share)
            ),
            remedy: "If single precision will do, write 0.5f for 0.5, and call expf and the like.",
            gain: self.memory_load().and_then(gain_down_to),
            stack: samples.line_of(&OPERATIONS),
            is_line_guessed: false,
        })
    }

    /// Idle threads cost time only in a kernel that is short of slots for its instructions.
    fn divergence(&self) -> Option<Fault> {
        const MAX_THREADS: f64 = 20.0;
        const MIN_ISSUE_LOAD: f64 = 0.4;
        let instructions = self
            .value("sm__inst_executed.sum")
            .filter(|&count| count > 0.0)?;
        let threads = self.value("smsp__thread_inst_executed_pred_on.sum")? / instructions;
        let issue = self.derived.load(ISSUE).map(|issue| issue.share());
        if threads > MAX_THREADS || issue.is_some_and(|load| load < MIN_ISSUE_LOAD) {
            return None;
        }
        let needed = self
            .derived
            .sm
            .as_ref()
            .map(|sm| sm.share() * threads / WARP_THREADS);
        let floor = needed
            .zip(self.memory_load())
            .map(|(sm, memory)| sm.max(memory));
        let tensor = self.derived.tensor_cores().map_or(0.0, |load| load.share());
        Some(Fault {
            kind: "divergence",
            name: "divergent warps",
            figure: format!("{threads:.1} of a warp's 32 threads take part in an instruction"),
            remedy: "Give the threads of a warp the same branch and the same number of turns, \
                such as by sorting the work.",
            gain: floor.and_then(|floor| gain_down_to(floor.max(tensor))),
            stack: self.samples.and_then(Samples::busiest_line),
            is_line_guessed: false,
        })
    }
}

/// The gain of a kernel whose busiest unit is left with this load.
fn gain_down_to(load: f64) -> Option<f64> {
    load.is_finite().then(|| (1.0 - load).clamp(0.0, 1.0))
}

/// The figure of a fault that only the samples show, if they do.
fn sample_figure(share: f64) -> Option<String> {
    (share >= MIN_SAMPLE_SHARE)
        .then(|| format!("{} of its samples wait for that", whole_percent(share)))
}
