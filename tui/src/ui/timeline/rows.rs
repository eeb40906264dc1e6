//! Which rows the timeline has.

use std::collections::{BTreeMap, BTreeSet};

use trace::{Cause, Lane, Series, View};
use wire::{DeviceId, ProcessId, ThreadId};

use crate::describe;

/// More threads than this go below the GPUs, which they would push off the screen.
const THREADS_ON_TOP: usize = 4;

/// Rows that fold together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Thread(ProcessId, ThreadId),
    Device(DeviceId),
    Node,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Lane(Lane),
    /// Why a device is idle.
    Idle(DeviceId),
    Sensor(Series),
    /// Marks the time in which any of these is not 0.
    Throttle(Vec<Series>),
}

impl Content {
    /// The lane whose events or gaps can be selected on it.
    pub fn lane(&self) -> Option<Lane> {
        match *self {
            Content::Lane(lane) => Some(lane),
            Content::Idle(device) => Some(Lane::Idle(device, Cause::Host)),
            Content::Sensor(_) | Content::Throttle(_) => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub group: Group,
    pub label: String,
    pub content: Content,
    /// The first of its group.
    pub heads: bool,
    /// Whether it stays when its group is folded.
    pub stays: bool,
}

/// Every row, folded or not, in order. `has_throttled` tells which series ever left 0.
pub fn all(view: &View, has_throttled: impl Fn(Series) -> bool) -> Vec<Row> {
    let (lanes, facts, names) = (view.lanes(), view.facts(), view.names());
    let mut groups = BTreeMap::<Group, Vec<(String, Content)>>::new();
    let several = facts.processes.len() > 1;
    for &lane in &lanes {
        let (group, label) = match lane {
            Lane::Ranges { process, thread, .. } => (Group::Thread(process, thread), "ranges".into()),
            Lane::Calls { process, thread } => (Group::Thread(process, thread), "calls".into()),
            Lane::Marks { process, thread } => (Group::Thread(process, thread), "marks".into()),
            // The profiler's own threads hold up nothing.
            Lane::Overheads { process, thread } if lanes.contains(&Lane::Calls { process, thread }) => {
                (Group::Thread(process, thread), "overhead".into())
            }
            Lane::Unnested { process, family } => {
                (Group::Thread(process, ThreadId(u32::MAX)), names.short(family).to_owned())
            }
            Lane::Device(id) => (Group::Device(id), format!("GPU {id}")),
            Lane::Communication(id) => (Group::Device(id), "comm only".into()),
            Lane::Stream { device, process, stream } => match facts.pid(process).filter(|_| several) {
                Some(pid) => (Group::Device(device), format!("{pid} s{stream}")),
                None => (Group::Device(device), format!("stream {stream}")),
            },
            Lane::Idle(..) | Lane::Overheads { .. } => continue,
        };
        let rows = groups.entry(group).or_default();
        rows.push((label, Content::Lane(lane)));
        rows.extend(if let Lane::Device(id) = lane { Some(("idle".into(), Content::Idle(id))) } else { None });
    }
    add_sensors(view, &mut groups, has_throttled);

    let mut titled = BTreeSet::new();
    let mut all = Vec::new();
    let mut groups: Vec<_> = groups.into_iter().collect();
    let threads = groups.iter().filter(|(group, _)| matches!(group, Group::Thread(..))).count();
    groups.rotate_left(if threads > THREADS_ON_TOP { threads } else { 0 });
    for (group, rows) in groups {
        for (index, (label, content)) in rows.into_iter().enumerate() {
            let label = match group {
                Group::Thread(process, thread) if index == 0 && thread != ThreadId(u32::MAX) => {
                    let is_first =
                        titled.insert(process) && !facts.threads.contains_key(&trace::ThreadKey { process, thread });
                    if is_first { describe::process(facts, process) } else { describe::thread(facts, process, thread) }
                }
                _ => label,
            };
            let stays = index == 0 || matches!(content, Content::Idle(_) | Content::Throttle(_));
            all.push(Row { group, label, content, heads: index == 0, stays });
        }
    }
    all
}

fn add_sensors(
    view: &View,
    groups: &mut BTreeMap<Group, Vec<(String, Content)>>,
    has_throttled: impl Fn(Series) -> bool,
) {
    let (facts, seen) = (view.facts(), view.series());
    let series =
        |name: &str| Some(Series { metric: facts.metric_named(name)?.id, lane: 0 }).filter(|it| seen.contains(it));
    let sensor = |label: &str, name: &str| Some((label.to_owned(), Content::Sensor(series(name)?)));
    let throttle = |names: Vec<&str>| {
        let active: Vec<Series> = names.into_iter().filter_map(series).filter(|&it| has_throttled(it)).collect();
        (!active.is_empty()).then(|| ("throttled".to_owned(), Content::Throttle(active)))
    };
    let any_work = groups.keys().any(|group| matches!(group, Group::Device(_)));
    let with_sensors =
        facts.metrics.values().filter_map(|it| it.name.strip_prefix("gpu")?.split('.').next()?.parse().ok());
    for id in with_sensors.collect::<BTreeSet<DeviceId>>() {
        if !any_work {
            groups.entry(Group::Device(id)).or_default().extend(sensor(&format!("GPU {id}"), &format!("gpu{id}.load")));
        }
        if let Some(rows) = groups.get_mut(&Group::Device(id)) {
            let counters = facts.metrics.values().filter(|metric| metric.source.contains("__"));
            rows.extend(counters.filter_map(|it| sensor(it.name.strip_prefix(&format!("gpu{id}."))?, &it.name)));
            rows.extend(["power", "clock", "temp"].iter().filter_map(|what| sensor(what, &format!("gpu{id}.{what}"))));
            rows.extend(throttle(vec![&format!("gpu{id}.throttle")]));
        }
    }
    let alarms = facts.metrics.values().map(|metric| metric.name.as_str()).filter(|name| name.starts_with("throttle."));
    let node = [sensor("CPU", "cpu.load"), sensor("power", "power.total"), throttle(alarms.collect())];
    groups.insert(Group::Node, node.into_iter().flatten().collect());
}
