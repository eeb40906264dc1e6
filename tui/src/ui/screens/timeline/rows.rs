//! Decides which rows the timeline has.
//!
//! The trace's tracks put every event on a lane, so rows follow from lanes and know no kinds of
//! event. Sensors are picked by their roles.

use std::collections::{BTreeMap, BTreeSet};

use analysis::memory::gauges;
use analysis::{describe, sensors, units};
use trace::{Cause, Facts, Lane, Series, ThreadKey, View};
use wire::metrics::Role;
use wire::record::Metric;
use wire::{DeviceId, ProcessId, ThreadId};

use super::shared_threads::SharedThreads;

/// More threads than this go below the GPUs, which they would push off the screen. A thread that has
/// only samples always does.
const MAX_THREADS_ON_TOP: usize = 4;

/// More threads than this that have only samples become one group, which can be folded.
const MAX_LOOSE_SAMPLED_THREADS: usize = 2;

/// This stands in for the thread of a process's ranges that belong to no one thread. It sorts last.
const NO_THREAD: ThreadId = ThreadId(u32::MAX);

/// Rows that fold together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Thread(ProcessId, ThreadId),
    Device(DeviceId),
    Node,
    /// The threads that have only samples, such as a data loader's workers.
    OtherThreads,
}

/// What a row shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Lane(Lane),
    /// The row shows why a device is idle.
    Idle(DeviceId),
    Sensor(Series),
    /// The row marks the time in which any of these is above 0.
    Throttle(Vec<Series>),
    /// The row is the heading of [`Group::OtherThreads`].
    OtherThreads,
}

impl Content {
    /// Gives the lane whose events or gaps can be selected on the row.
    pub fn lane(&self) -> Option<Lane> {
        match *self {
            Content::Lane(lane) => Some(lane),
            Content::Idle(device) => Some(Lane::Idle(device, Cause::Host)),
            Content::Sensor(_) | Content::Throttle(_) | Content::OtherThreads => None,
        }
    }
}

/// A line of the timeline.
#[derive(Clone, Debug)]
pub struct Row {
    pub group: Group,
    pub label: String,
    pub content: Content,
    /// Whether the row is the first of its group.
    pub is_head: bool,
}

impl Row {
    /// Whether folding its group hides the row.
    pub fn can_fold(&self) -> bool {
        !self.is_head && !matches!(self.content, Content::Idle(_) | Content::Throttle(_))
    }
}

/// Lists every row in order, folded or not. `was_active` tells which series were ever above 0.
pub fn all(view: &View, shared: &SharedThreads, was_active: impl Fn(Series) -> bool) -> Vec<Row> {
    let mut rows = Rows {
        facts: view.facts(),
        sampled: view.series(),
        groups: BTreeMap::new(),
    };
    rows.add_lanes(view, shared);
    rows.add_sensors(was_active);
    rows.into_list(shared)
}

/// The rows that have been gathered so far.
struct Rows<'a> {
    facts: &'a Facts,
    /// The series that have samples.
    sampled: BTreeSet<Series>,
    groups: BTreeMap<Group, Vec<Row>>,
}

impl Rows<'_> {
    fn add(&mut self, group: Group, label: impl Into<String>, content: Content) {
        let rows = self.groups.entry(group).or_default();
        rows.push(Row {
            group,
            label: label.into(),
            content,
            is_head: rows.is_empty(),
        });
    }

    fn add_lanes(&mut self, view: &View, shared: &SharedThreads) {
        let lanes = view.lanes().into_iter();
        let lanes: BTreeSet<Lane> = lanes.map(|lane| shared.stand_ins.row_of(lane)).collect();
        let names = view.names();
        for &lane in &lanes {
            let content = Content::Lane(lane);
            match lane {
                Lane::Ranges {
                    process, thread, ..
                } => self.add(Group::Thread(process, thread), "ranges", content),
                Lane::Samples { process, thread } => {
                    self.add(Group::Thread(process, thread), "sampled", content)
                }
                Lane::Calls { process, thread } => {
                    self.add(Group::Thread(process, thread), "calls", content)
                }
                Lane::Marks { process, thread } => {
                    self.add(Group::Thread(process, thread), "marks", content)
                }
                Lane::Overheads { process, thread } => {
                    // A thread without calls is the profiler's own, and holds up nothing.
                    if lanes.contains(&Lane::Calls { process, thread }) {
                        self.add(Group::Thread(process, thread), "overhead", content);
                    }
                }
                Lane::Unnested { process, family } => {
                    self.add(
                        Group::Thread(process, NO_THREAD),
                        names.short(family),
                        content,
                    );
                }
                Lane::Device(id) => {
                    self.add(Group::Device(id), format!("GPU {id}"), content);
                    self.add(Group::Device(id), "idle", Content::Idle(id));
                }
                // The lanes of all causes share the one row that comes with their device.
                Lane::Idle(..) => {}
                Lane::Communication(id) => self.add(Group::Device(id), "comm only", content),
                Lane::PageFaults(id) => self.add(Group::Device(id), "page faults", content),
                Lane::Migrations(id) => self.add(Group::Device(id), "migrations", content),
                Lane::Allocations(id) => self.add(Group::Device(id), "allocations", content),
                Lane::Stream {
                    device,
                    process,
                    stream,
                } => {
                    let label = match self.pid_among_several(process) {
                        Some(pid) => format!("{pid} s{stream}"),
                        None => format!("stream {stream}"),
                    };
                    self.add(Group::Device(device), label, content);
                }
                Lane::Queued {
                    device,
                    process,
                    stream,
                } => {
                    let label = match self.pid_among_several(process) {
                        Some(pid) => format!("{pid} q{stream}"),
                        None => format!("queued {stream}"),
                    };
                    self.add(Group::Device(device), label, content);
                }
            }
        }
    }

    /// The pid of a process, if there are others to tell it from.
    fn pid_among_several(&self, process: ProcessId) -> Option<u32> {
        self.facts
            .pid(process)
            .filter(|_| self.facts.processes.len() > 1)
    }

    fn add_sensors(&mut self, was_active: impl Fn(Series) -> bool) {
        let facts = self.facts;
        let has_work = self
            .groups
            .keys()
            .any(|group| matches!(group, Group::Device(_)));
        for id in facts.gpus_with_sensors() {
            let group = Group::Device(id);
            if !has_work {
                self.add_sensor(
                    group,
                    &format!("GPU {id}"),
                    facts.metric(Role::GpuLoad, Some(id)),
                );
            } else if !self.groups.contains_key(&group) {
                // The program did not use this GPU.
                continue;
            }
            for metric in facts.metrics_with_role(Role::GpuCounter) {
                if metric.info().device == Some(id) {
                    self.add_sensor(group, metric.info().subject, Some(metric));
                }
            }
            let mut memory = facts.metric(Role::GpuMemoryUsed, Some(id));
            if gauges::is_integrated(facts, id) {
                memory = memory.or(facts.metric(Role::RamUsed, None));
            }
            self.add_sensor(group, "mem", memory);
            self.add_sensor(group, "power", facts.metric(Role::GpuPower, Some(id)));
            self.add_sensor(group, "clock", facts.metric(Role::GpuClock, Some(id)));
            self.add_sensor(group, "temp", facts.metric(Role::GpuTemperature, Some(id)));
            self.add_throttling(group, Some(id), &was_active);
        }
        self.add_sensor(Group::Node, "CPU", facts.metric(Role::CpuLoad, None));
        let total = facts.metric(Role::TotalPower, None);
        let total = total.filter(|total| !sensors::repeats_another(facts, total));
        let is_of_cards = facts.metrics_with_role(Role::GpuPower).count() > 1;
        self.add_sensor(
            Group::Node,
            if is_of_cards { "GPUs" } else { "board" },
            total,
        );
        self.add_throttling(Group::Node, None, &was_active);
    }

    /// Adds a row for a metric, if there is one and it has samples.
    fn add_sensor(&mut self, group: Group, label: &str, metric: Option<&Metric<String>>) {
        let Some(metric) = metric else { return };
        let series = Series::single(metric.id);
        if self.sampled.contains(&series) {
            self.add(group, label, Content::Sensor(series));
        }
    }

    /// Adds one row for all throttling of a GPU or of the node, if there was any.
    fn add_throttling(
        &mut self,
        group: Group,
        device: Option<DeviceId>,
        was_active: impl Fn(Series) -> bool,
    ) {
        let mut active = Vec::new();
        for metric in self.facts.metrics.values() {
            let info = metric.info();
            let series = Series::single(metric.id);
            if info.role.is_throttling()
                && info.device == device
                && self.sampled.contains(&series)
                && was_active(series)
            {
                active.push(series);
            }
        }
        if !active.is_empty() {
            self.add(group, "throttled", Content::Throttle(active));
        }
    }

    /// Puts the groups in order, and labels the head of each thread's group with the thread's name.
    fn into_list(self, shared: &SharedThreads) -> Vec<Row> {
        let (only_sampled, mut groups): (Vec<_>, Vec<_>) =
            self.groups.into_values().partition(|rows| {
                let mut lanes = rows.iter().map(|row| row.content.lane());
                lanes.all(|lane| matches!(lane, Some(Lane::Samples { .. })))
            });
        let thread_count = groups
            .iter()
            .filter(|rows| matches!(rows[0].group, Group::Thread(..)))
            .count();
        if thread_count > MAX_THREADS_ON_TOP {
            groups.rotate_left(thread_count);
        }

        let other_count = only_sampled.iter().flatten().count();
        let mut rows: Vec<Row> = groups.into_iter().chain(only_sampled).flatten().collect();
        let mut seen_processes = BTreeSet::new();
        for row in &mut rows {
            if let Group::Thread(process, thread) = row.group
                && row.is_head
                && thread != NO_THREAD
            {
                let key = ThreadKey { process, thread };
                let is_first_thread = seen_processes.insert(process);
                let has_name = self.facts.threads.contains_key(&key);
                row.label = if shared.count(key) > 1 {
                    units::counted(shared.count(key) as u64, "thread")
                } else if is_first_thread && !has_name {
                    describe::process(self.facts, process)
                } else {
                    describe::thread(self.facts, process, thread)
                };
            }
        }
        if other_count > MAX_LOOSE_SAMPLED_THREADS {
            group_last(&mut rows, other_count);
        }
        rows
    }
}

/// Puts the last `count` rows, which are of threads that have only samples, under one heading.
fn group_last(rows: &mut Vec<Row>, count: usize) {
    let first = rows.len() - count;
    for row in &mut rows[first..] {
        row.group = Group::OtherThreads;
        row.is_head = false;
    }
    let heading = Row {
        group: Group::OtherThreads,
        label: "other threads".into(),
        content: Content::OtherThreads,
        is_head: true,
    };
    rows.insert(first, heading);
}
