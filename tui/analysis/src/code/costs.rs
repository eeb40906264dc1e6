//! What each stack costs in a window.

use std::collections::HashMap;
use std::sync::Arc;

use trace::{Cause, Doing, IdleShare, Launched, Stack, StackId, Total, Totals, View};
use wire::stack::ThreadState;

/// Idle time comes first once stacks are to blame for one part in this many of the GPUs' time.
const IDLE_MATTERS_FROM: u64 = 10;

/// What code is weighed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The GPU time that it launched.
    GpuTime,
    /// The GPU idle time that it caused.
    IdleTime,
}

/// What some code costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The sum of the durations of the GPU work that it launched.
    pub gpu_ns: u64,
    /// The GPU idle time that it caused, over all GPUs.
    pub idle_ns: u64,
    /// The part of `idle_ns` that is estimated from samples. The rest was measured in calls.
    pub sampled_ns: u64,
    /// The part of `sampled_ns` in which the code slept until a set time, to keep a pace.
    pub paced_ns: u64,
    /// How many samples `sampled_ns` rests on.
    pub samples: u64,
    /// How many kernels, copies, memsets and whole graphs it launched.
    pub launches: u64,
    /// How many of its calls waited for the GPU.
    pub waits: u64,
    pub copied_bytes: u64,
}

impl Cost {
    /// The time by one measure.
    pub fn ns(&self, measure: Measure) -> u64 {
        match measure {
            Measure::GpuTime => self.gpu_ns,
            Measure::IdleTime => self.idle_ns,
        }
    }

    /// Adds the cost of other code.
    pub fn add(&mut self, other: &Cost) {
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
        self.idle_ns = self.idle_ns.saturating_add(other.idle_ns);
        self.sampled_ns = self.sampled_ns.saturating_add(other.sampled_ns);
        self.paced_ns = self.paced_ns.saturating_add(other.paced_ns);
        self.samples = self.samples.saturating_add(other.samples);
        self.launches = self.launches.saturating_add(other.launches);
        self.waits = self.waits.saturating_add(other.waits);
        self.copied_bytes = self.copied_bytes.saturating_add(other.copied_bytes);
    }

    fn of_work(work: &Launched) -> Cost {
        Cost {
            gpu_ns: work.gpu_ns,
            launches: work.count,
            copied_bytes: work.copied_bytes,
            ..Cost::default()
        }
    }

    fn of_idle(share: &IdleShare, stack: &Stack) -> Cost {
        let mut cost = Cost {
            idle_ns: share.ns,
            samples: share.samples,
            ..Cost::default()
        };
        if let Doing::Sampled(activity) = share.doing {
            cost.sampled_ns = share.ns;
            if activity.state == ThreadState::SLEEP && stack.keeps_pace() {
                cost.paced_ns = share.ns;
            }
        }
        cost
    }
}

/// What one stack costs.
#[derive(Clone, Debug)]
pub struct StackCost {
    pub id: StackId,
    pub stack: Arc<Stack>,
    pub cost: Cost,
    /// The parts of its idle time.
    pub idle: Vec<IdleShare>,
}

/// What each stack costs in a window.
#[derive(Clone, Debug, Default)]
pub struct Costs {
    /// The stacks that cost anything, in the order of their entries' texts.
    pub stacks: Vec<StackCost>,
    /// The sum of `stacks`.
    pub attributed: Cost,
    /// The GPU work that has no stack, and the `host` idle time that no stack is known to have
    /// caused. Idle time with any other [`Cause`] is no code's, and is not in here.
    pub unattributed: Cost,
    /// The busy and the idle time of all GPUs, without that whose cause is unknown.
    known_ns: u64,
}

impl Costs {
    /// Arranges the sums that `totals` have. This reads no events.
    pub fn new(view: &View, totals: &Totals) -> Self {
        let mut stacks = sum_by_stack(view, totals);
        stacks.sort_unstable_by(|a, b| a.stack.entries().cmp(b.stack.entries()));
        let mut attributed = Cost::default();
        for stack in &stacks {
            attributed.add(&stack.cost);
        }

        let mut work = Launched::default();
        for (key, sum) in &totals.work {
            work.add(&Launched::of(key.kind, sum));
        }
        let devices = totals.devices.values();
        let host_ns = devices
            .clone()
            .map(|device| device.idle.causes[Cause::Host])
            .total();
        let unattributed = Cost {
            gpu_ns: work.gpu_ns.saturating_sub(attributed.gpu_ns),
            idle_ns: host_ns.saturating_sub(attributed.idle_ns),
            launches: work.count.saturating_sub(attributed.launches),
            copied_bytes: work.copied_bytes.saturating_sub(attributed.copied_bytes),
            ..Cost::default()
        };
        let known_times = devices.map(|device| {
            let unknown_ns = device.idle.causes[Cause::Unknown];
            device.recorded_ns().saturating_sub(unknown_ns)
        });
        Costs {
            stacks,
            attributed,
            unattributed,
            known_ns: known_times.total(),
        }
    }

    /// The measure by which the code to change comes first: idle time, unless the code leaves the
    /// GPUs with little.
    pub fn telling_measure(&self) -> Measure {
        let idle_ns = self.attributed.idle_ns;
        if idle_ns > 0 && idle_ns >= self.known_ns / IDLE_MATTERS_FROM {
            Measure::IdleTime
        } else {
            Measure::GpuTime
        }
    }
}

fn sum_by_stack(view: &View, totals: &Totals) -> Vec<StackCost> {
    let names = view.names();
    let blank = |id| StackCost {
        id,
        stack: names.stack(id).clone(),
        cost: Cost::default(),
        idle: Vec::new(),
    };
    let mut stacks = HashMap::<StackId, StackCost>::new();
    for (&id, work) in &totals.launched {
        let stack = stacks.entry(id).or_insert_with(|| blank(id));
        stack.cost.add(&Cost::of_work(work));
    }
    for (&id, &waits) in &totals.waits {
        stacks.entry(id).or_insert_with(|| blank(id)).cost.waits = waits;
    }
    for device in totals.devices.values() {
        for share in device.idle_by_stack() {
            let Some(id) = share.stack else { continue };
            let stack = stacks.entry(id).or_insert_with(|| blank(id));
            stack.cost.add(&Cost::of_idle(&share, &stack.stack));
            stack.idle.push(share);
        }
    }
    stacks.into_values().collect()
}
