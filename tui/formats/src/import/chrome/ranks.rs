//! Finds the process and the GPU of each piece of GPU work, in a file that may hold several ranks.
//!
//! Work names no process, and ranks that run one program have the same correlation ids, and often
//! the same number for their GPUs. So the work waits here until the whole file has been seen.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::codes::Level;
use wire::record::Device;
use wire::{DeviceId, ProcessId};

use super::event::split_rank;
use super::json::Value;
use crate::import::timeline::{Backlog, StagedEvent, Timeline, short_name};
use crate::{Error, limits};

/// This many events may wait for the call that follows them in the file.
const MAX_WAITING_EVENTS: usize = 1 << 16;

/// A process whose calls fit this much of a GPU's work is taken to be the only one that uses it.
const MIN_SOLE_USER_PERCENT: u64 = 90;

/// The key of a process that the file does not name. That of a row's own lies above it.
const NO_PID: i64 = i64::MIN;

/// Where the file puts an event that has no process.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Row {
    /// The event's `pid`. A tool that merges ranks makes it different for each.
    pid: String,
    /// The GPU as its rank numbers it. Overhead has none.
    device: Option<DeviceId>,
}

/// An event whose process is not known yet.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Unowned {
    /// Its `process` is that of the call beside it in the file, if there is one.
    event: StagedEvent,
    /// An index into [`Ranks::rows`].
    row: usize,
}

/// A process that has events on its threads.
struct Host {
    /// What a merging tool wrote before its pid, such as `[TP01]`.
    label: String,
    has_calls: bool,
    /// Whether any GPU work stands beside one of its calls.
    has_work_beside: bool,
}

/// How many events of one row the calls of each process could have launched.
type Votes = BTreeMap<ProcessId, u64>;

#[derive(Default)]
pub struct Ranks {
    rows: Vec<Row>,
    row_numbers: FxHashMap<Row, usize>,
    hosts: BTreeMap<ProcessId, Host>,
    last_call: Option<StagedEvent>,
    /// Whether the calls of one process stand on both sides of another's.
    are_calls_mixed: bool,
    /// The events that came since `last_call`, and do not have its id.
    waiting: Vec<Unowned>,
    backlog: Backlog<Unowned>,
    /// The rank that the file says it is of, and how many its job has.
    stated_rank: Option<u32>,
    stated_rank_count: u32,
}

/// The processes that were given GPU work.
pub struct Owners {
    pub processes: BTreeSet<ProcessId>,
    /// Whether the file has one process's events after another's, so that a place in it tells the
    /// process.
    pub is_concatenated: bool,
}

impl Ranks {
    /// Takes PyTorch's `distributedInfo`.
    pub fn describe(&mut self, info: Value) {
        let rank = info.get("rank").integer();
        self.stated_rank = rank.and_then(|rank| rank.try_into().ok());
        self.stated_rank_count = info.get("world_size").or_zero();
    }

    /// Notes that the process with this `pid` has an event on a thread.
    pub fn add_host(&mut self, process: ProcessId, pid: Value) {
        self.hosts.entry(process).or_insert_with(|| Host {
            label: short_name(split_rank(&pid.text()).label),
            has_calls: false,
            has_work_beside: false,
        });
    }

    pub fn is_host(&self, process: ProcessId) -> bool {
        self.hosts.contains_key(&process)
    }

    /// The first process of the rank that `pid` is labelled with.
    pub fn first_host(&self, pid: Value) -> Option<ProcessId> {
        let pid = pid.text();
        let label = split_rank(&pid).label;
        let mut hosts = self.hosts.iter();
        hosts.find_map(|(&process, host)| (host.label == label).then_some(process))
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    /// The process of the call that stands last in the file so far.
    pub fn last_caller(&self) -> Option<ProcessId> {
        self.last_call.map(|call| call.process)
    }

    /// Takes a call of a process that [`add_host`](Self::add_host) was told of.
    pub fn add_call(&mut self, call: StagedEvent) -> Result<(), Error> {
        let is_other_process = self.last_caller() != Some(call.process);
        if let Some(host) = self.hosts.get_mut(&call.process) {
            self.are_calls_mixed |= is_other_process && host.has_calls;
            host.has_calls = true;
        }
        self.last_call = Some(call);
        self.place_beside_last_call()
    }

    /// Takes GPU work or overhead. It stands beside the call before it if it has that one's id, and
    /// else beside the next.
    pub fn add_unowned(&mut self, event: StagedEvent, pid: Value) -> Result<(), Error> {
        let row = self.row_number(Row {
            pid: short_name(&pid.text()),
            device: event.kind.is_gpu_work().then_some(event.device),
        })?;
        self.waiting.push(Unowned { event, row });
        let follows_its_call = self
            .last_call
            .is_some_and(|call| call.correlation == event.correlation);
        if follows_its_call || self.waiting.len() == MAX_WAITING_EVENTS {
            self.place_beside_last_call()?;
        }
        Ok(())
    }

    fn row_number(&mut self, row: Row) -> Result<usize, Error> {
        if let Some(&number) = self.row_numbers.get(&row) {
            return Ok(number);
        }
        if self.rows.len() == limits::GPUS {
            return Err(Error::limit("the number of GPUs", limits::GPUS));
        }
        self.row_numbers.insert(row.clone(), self.rows.len());
        self.rows.push(row);
        Ok(self.rows.len() - 1)
    }

    fn place_beside_last_call(&mut self) -> Result<(), Error> {
        let process = self.last_caller().unwrap_or(ProcessId::NODE);
        for mut unowned in self.waiting.drain(..) {
            if let Some(host) = self.hosts.get_mut(&process) {
                host.has_work_beside |= unowned.event.kind.is_gpu_work();
            }
            unowned.event.process = process;
            self.backlog.push(unowned)?;
        }
        Ok(())
    }

    /// Adds all the events to the timeline, each after `correct` has seen it.
    pub fn finish(
        mut self,
        timeline: &mut Timeline,
        correct: impl Fn(&mut StagedEvent),
    ) -> Result<Owners, Error> {
        self.place_beside_last_call()?;
        timeline.call_starts.sort();
        let mut backlog = std::mem::take(&mut self.backlog);
        let evidence = self.gather_evidence(&mut backlog, timeline)?;
        let devices = self.number_gpus(timeline);

        let mut owners_by_row = vec![BTreeSet::new(); self.rows.len()];
        let mut doubtful_events = 0u64;
        backlog.for_each(|&Unowned { mut event, row }| {
            let is_work = event.kind.is_gpu_work();
            event.process = match evidence.owner(&event, row, timeline) {
                Some(process) => process,
                None if evidence.suspects[row].is_empty() => timeline.process_id(NO_PID, 0)?,
                None if is_work => {
                    doubtful_events += 1;
                    unknown_rank(row, devices[row], timeline)?
                }
                // Overhead would explain the idle time of a rank that it may not have held up.
                None => return Ok(()),
            };
            correct(&mut event);
            if is_work {
                event.device = devices[row];
                owners_by_row[row].insert(event.process);
            }
            timeline.push(event)
        })?;

        warn_of_doubts(doubtful_events, &owners_by_row, &devices, timeline);
        self.label_processes(timeline);
        let mut processes: BTreeSet<_> = owners_by_row.into_iter().flatten().collect();
        if processes.is_empty() {
            processes.extend(self.hosts.keys().next());
        }
        Ok(Owners {
            processes,
            is_concatenated: evidence.is_concatenated,
        })
    }

    fn gather_evidence(
        &self,
        backlog: &mut Backlog<Unowned>,
        timeline: &Timeline,
    ) -> Result<Evidence, Error> {
        let mut callers = self.hosts.values().filter(|host| host.has_calls);
        let mut evidence = Evidence {
            is_concatenated: self.last_call.is_some()
                && !self.are_calls_mixed
                && callers.all(|host| host.has_work_beside),
            suspects: self.rows.iter().map(|row| self.suspects(row)).collect(),
            votes: vec![Votes::new(); self.rows.len()],
        };
        if evidence.suspects.iter().any(|suspects| suspects.len() > 1) {
            backlog.for_each(|&Unowned { event, row }| {
                for process in evidence.launchers(&event, row, timeline) {
                    *evidence.votes[row].entry(process).or_default() += 1;
                }
                Ok(())
            })?;
        }
        Ok(evidence)
    }

    /// The processes that a row may belong to, in order of id: those with its label if any has it,
    /// and of them those with calls if any has some.
    fn suspects(&self, row: &Row) -> Vec<ProcessId> {
        let label = split_rank(&row.pid).label;
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        if hosts.iter().any(|(_, host)| host.label == label) {
            hosts.retain(|(_, host)| host.label == label);
        }
        if hosts.iter().any(|(_, host)| host.has_calls) {
            hosts.retain(|(_, host)| host.has_calls);
        }
        hosts.into_iter().map(|(&process, _)| process).collect()
    }

    /// The GPU of each row. Of several rows that give one number, the first by name keeps it.
    fn number_gpus(&self, timeline: &mut Timeline) -> Vec<DeviceId> {
        let given: BTreeSet<_> = self.rows.iter().filter_map(|row| row.device).collect();
        let mut free = (0..=u16::MAX)
            .map(DeviceId)
            .filter(|id| !given.contains(id));
        let mut sorted: Vec<_> = self.rows.iter().zip(0..).collect();
        sorted.sort();

        let mut devices = vec![DeviceId::default(); self.rows.len()];
        let mut taken = BTreeSet::new();
        let mut moves = Vec::new();
        for (row, number) in sorted {
            let Some(device) = row.device else { continue };
            if taken.insert(device) {
                devices[number] = device;
                continue;
            }
            let id = free.next().unwrap_or(device);
            devices[number] = id;
            match timeline.devices.get(&device).cloned() {
                Some(properties) => timeline.devices.insert(id, Device { id, ..properties }),
                None => timeline.devices.remove(&id),
            };
            moves.push(format!("GPU {id} is GPU {device} of \"{}\"", row.pid));
        }
        if !moves.is_empty() {
            let text = format!(
                "Several ranks give their GPUs the same number. The file cannot prove that these \
                 differ, but they are shown apart: {}.",
                moves.join(", ")
            );
            timeline.note(Level::WARNING, text);
        }
        devices
    }

    /// Puts each rank's label before the names of its processes, and gives the file's rank to its
    /// process. A merged file states the rank of only one of its parts, so there that is not used.
    fn label_processes(&self, timeline: &mut Timeline) {
        let caller_count = self.hosts.values().filter(|host| host.has_calls).count();
        for (&id, host) in &self.hosts {
            let process = timeline.process_mut(id);
            if host.has_calls && caller_count == 1 {
                process.rank = self.stated_rank;
                process.rank_count = self.stated_rank_count;
            }
            if !process.name.starts_with(&host.label) {
                process.name = short_name(&format!("{} {}", host.label, process.name));
            }
        }
    }
}

/// What the whole file says about the owners of its rows.
struct Evidence {
    is_concatenated: bool,
    /// For each row, what [`Ranks::suspects`] gave.
    suspects: Vec<Vec<ProcessId>>,
    votes: Vec<Votes>,
}

impl Evidence {
    /// The processes with a call that could have launched the event.
    fn launchers(&self, event: &StagedEvent, row: usize, timeline: &Timeline) -> Vec<ProcessId> {
        let callers = timeline.call_starts.possible_callers(event);
        let launchers: Vec<_> = callers
            .filter(|process| self.suspects[row].binary_search(process).is_ok())
            .collect();
        if self.is_concatenated && launchers.contains(&event.process) {
            return vec![event.process];
        }
        launchers
    }

    /// The event's process, if the file tells it.
    fn owner(&self, event: &StagedEvent, row: usize, timeline: &Timeline) -> Option<ProcessId> {
        let suspects = &self.suspects[row];
        if suspects.len() <= 1 {
            return suspects.first().copied();
        }
        let votes = &self.votes[row];
        if votes.is_empty() {
            return self.is_concatenated.then_some(event.process);
        }
        // Work that was launched before the profiler started has no call, but another rank may
        // have one with its id.
        let own_votes = votes.get(&event.process).copied().unwrap_or(0);
        let all_votes: u64 = votes.values().sum();
        if self.is_concatenated && own_votes * 100 >= all_votes * MIN_SOLE_USER_PERCENT {
            return Some(event.process);
        }
        let launchers = self.launchers(event, row, timeline);
        let candidates = if launchers.is_empty() {
            suspects
        } else {
            &launchers
        };
        let most = candidates.iter().map(|id| votes.get(id)).max()?;
        let mut leaders = candidates.iter().filter(|id| votes.get(id) == most);
        let leader = *leaders.next()?;
        leaders.next().is_none().then_some(leader)
    }
}

/// The process for the work of a row that no rank can be told for.
fn unknown_rank(row: usize, device: DeviceId, timeline: &mut Timeline) -> Result<ProcessId, Error> {
    let key = NO_PID + 1 + row as i64;
    if let Some(process) = timeline.known_process_id(key) {
        return Ok(process);
    }
    let process = timeline.process_id(key, 0)?;
    timeline.process_mut(process).name = format!("unknown rank on GPU {device}");
    Ok(process)
}

fn warn_of_doubts(
    doubtful_events: u64,
    owners_by_row: &[BTreeSet<ProcessId>],
    devices: &[DeviceId],
    timeline: &mut Timeline,
) {
    if doubtful_events > 0 {
        let text = format!(
            "The file mixes several ranks, and does not tell which launched {doubtful_events} of \
             its GPU events. They are shown under \"unknown rank\", without their calls. \
             Open each rank's own file."
        );
        timeline.note(Level::WARNING, text);
    }
    let shared = owners_by_row.iter().position(|owners| owners.len() > 1);
    if let Some(row) = shared {
        timeline.warn_of_shared_number(devices[row]);
    }
}
