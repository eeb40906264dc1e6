//! Makes up jobs of several ranks, in which the late rank and the clocks' skews are planted.

use std::process::Command;

use harness::Finished;
use recordings::variations::Dice;
use serde_json::Value;
use tempfile::TempDir;
use wire::ProcessId;
use wire::codes::Scope;
use wire::record::{Header, Process};
use wire::stack::ThreadState;

use crate::planted::{MODEL_LINE, line, running, state, under};
use crate::runs::{MS, PID, Run, US};
use crate::{GPTUI, TraceFile};

/// The line at which a rank spends its delay, and the one at which it waits on the host.
pub const LATE_LINE: u32 = 23;
pub const EXCHANGE_LINE: u32 = 31;

/// The length of each of a step's two kernels, unless the plan says otherwise.
pub const KERNEL_NS: u64 = 3 * MS;

pub const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage)";

const WALL_NS: u64 = 1_800_000_000_000_000_000;

/// The first step begins this long after the first recording.
const LEAD_NS: u64 = 300 * MS;

/// Each recording begins this much later than the one before.
pub const STAGGER_NS: u64 = 7 * MS;

const GRADIENT_BYTES: u64 = 100_000;

/// How the ranks meet at the end of each step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    Nccl,
    /// The gradients go to the host and come back.
    Gloo,
    /// Nothing but the samples show the wait. A rank's delay comes right before it.
    Barrier,
    /// Likewise, but the delay comes after the wait, at the start of the next step.
    Mpi,
    /// They do not meet.
    None,
}

/// What happens in a job.
#[derive(Clone, Copy)]
pub struct Plan {
    pub ranks: u32,
    pub steps: u64,
    pub exchange: Exchange,
    /// The host time that a rank adds to a step.
    pub delay_ns: fn(u32, u64) -> u64,
    pub kernel_ns: fn(u32) -> u64,
    /// The time from when the last rank comes to when all leave.
    pub transfer_ns: u64,
    /// Ranks meet in groups of this many.
    pub group_size: u32,
    pub ranks_per_node: u32,
    /// By how much a node's wall clock is ahead.
    pub skew_ns: fn(u32) -> i64,
    /// The most by which the steps vary, and by which the ranks leave a meeting apart.
    pub step_jitter_ns: u64,
    pub end_jitter_ns: u64,
    pub has_stacks: bool,
    pub stores_ranks: bool,
    /// The clock of each rank's GPU in MHz, if it has sensors.
    pub clock_mhz: Option<fn(u32) -> i64>,
}

/// The times of one step of one rank, on the first recording's clock.
#[derive(Clone, Copy)]
struct StepTimes {
    start: u64,
    leave: u64,
}

impl Plan {
    /// A healthy job on one node.
    pub fn new(ranks: u32, exchange: Exchange) -> Plan {
        Plan {
            ranks,
            steps: 40,
            exchange,
            delay_ns: |_, _| 0,
            kernel_ns: |_| KERNEL_NS,
            transfer_ns: 400 * US,
            group_size: ranks,
            ranks_per_node: ranks,
            skew_ns: |_| 0,
            step_jitter_ns: 600 * US,
            end_jitter_ns: 20 * US,
            has_stacks: false,
            stores_ranks: true,
            clock_mhz: None,
        }
    }

    /// Writes `a.bin` for rank 0, `b.bin` for rank 1, and so on.
    pub fn in_files(&self) -> JobFolder {
        let folder = JobFolder(tempfile::tempdir().unwrap());
        for rank in 0..self.ranks {
            let node = rank / self.ranks_per_node;
            let origin_ns = u64::from(rank) * STAGGER_NS;
            let mut run = Run::new();
            run.record(Header {
                host: format!("node{node}"),
                wall_ns: (WALL_NS + origin_ns).saturating_add_signed((self.skew_ns)(node)),
                ..Header::new()
            });
            self.play(&mut run, rank, ProcessId(1), origin_ns);
            if let Some(clock_mhz) = self.clock_mhz {
                let is_throttled = clock_mhz(rank) < clock_mhz(0);
                run.sensor("gpu0.clock", "MHz", Scope::SINGLE, &[0], |_| {
                    clock_mhz(rank)
                });
                run.sensor("gpu0.throttle", "", Scope::SINGLE, &[0], |_| {
                    if is_throttled { 0x20 } else { 0 }
                });
            }
            let name = format!("{}.bin", char::from(b'a' + rank as u8));
            std::fs::copy(run.finish().path(), folder.path(&name)).unwrap();
        }
        folder
    }

    /// Records all ranks in one trace, each on a GPU of its own.
    pub fn in_one_trace(&self) -> TraceFile {
        let mut run = Run::new();
        for rank in 0..self.ranks {
            if rank > 0 {
                run.next_process(rank as u16);
            }
            self.play(&mut run, rank, ProcessId(rank + 1), 0);
        }
        run.finish()
    }

    /// Works out when the steps of a rank's group begin, and when its meetings end.
    fn schedule(&self, rank: u32) -> Vec<StepTimes> {
        let group_size = if self.exchange == Exchange::None {
            1
        } else {
            self.group_size
        };
        let first = rank - rank % group_size;
        let mut dice = Dice(u64::from(first) + 1);
        let mut start = LEAD_NS;
        let mut steps = Vec::new();
        for step in 0..self.steps {
            let busy_ns = |rank| (self.delay_ns)(rank, step) + 2 * (self.kernel_ns)(rank);
            let longest_ns = (first..first + group_size).map(busy_ns).max().unwrap();
            let leave = start + longest_ns + self.transfer_ns;
            steps.push(StepTimes { start, leave });
            start = leave + 300 * US + dice.below(self.step_jitter_ns + 1);
        }
        steps
    }

    fn play(&self, run: &mut Run, rank: u32, id: ProcessId, origin_ns: u64) {
        run.record(Process {
            id,
            pid: PID + rank,
            node_pid: PID + rank,
            name: "python".to_owned(),
            cuda_since_ns: Some(0),
            rank: self.stores_ranks.then_some(rank),
            rank_count: if self.stores_ranks { self.ranks } else { 0 },
            ..Process::default()
        });
        let mut dice = Dice(1000 + u64::from(rank));
        for (step, times) in (0..).zip(self.schedule(rank)) {
            let delay_ns = (self.delay_ns)(rank, step);
            let leave = times.leave + dice.below(self.end_jitter_ns + 1) - origin_ns;
            if self.exchange != Exchange::Barrier || step == 0 {
                run.now = times.start - origin_ns;
            }
            if self.exchange != Exchange::Barrier {
                self.spend_at(run, LATE_LINE, delay_ns);
            }
            self.go_to(run, MODEL_LINE);
            run.kernel("forward", (self.kernel_ns)(rank));
            run.kernel("backward", (self.kernel_ns)(rank));
            self.meet(run, delay_ns, leave);
        }
    }

    fn meet(&self, run: &mut Run, delay_ns: u64, leave: u64) {
        match self.exchange {
            Exchange::Nccl => run.kernel(ALL_REDUCE, leave - run.gpu_free - US),
            Exchange::Gloo => {
                run.read_back(GRADIENT_BYTES);
                run.wait();
                run.now = leave;
                run.upload(GRADIENT_BYTES);
            }
            Exchange::Barrier => {
                run.wait();
                self.spend_at(run, LATE_LINE, delay_ns);
                let library = "/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py";
                run.at(&under(EXCHANGE_LINE, library, "barrier"));
                run.spend(state(ThreadState::LOCK), leave.saturating_sub(run.now));
                return;
            }
            Exchange::Mpi => {
                run.wait();
                run.at(&under(
                    EXCHANGE_LINE,
                    "/usr/lib/libmpi.so.40",
                    "PMPI_Allreduce",
                ));
                run.spend(running(), leave - run.now);
                return;
            }
            Exchange::None => {}
        }
        run.wait();
    }

    fn go_to(&self, run: &mut Run, own_line: u32) {
        if self.has_stacks {
            run.at(&line(own_line));
        }
    }

    fn spend_at(&self, run: &mut Run, own_line: u32, ns: u64) {
        self.go_to(run, own_line);
        if self.has_stacks {
            run.spend(running(), ns);
        } else {
            run.now += ns;
        }
    }
}

/// A folder with the recordings of a job, in which commands run.
pub struct JobFolder(pub TempDir);

impl JobFolder {
    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    /// Makes a command of `gptui` and these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(GPTUI);
        command.current_dir(self.0.path()).args(words.split(' '));
        command
    }

    /// Runs a command that must succeed.
    pub fn run(&self, words: &str) -> Finished {
        let finished = Finished::of(&mut self.command(words));
        assert!(finished.status.success(), "{words}: {}", finished.stderr);
        finished
    }

    /// Runs a command that must fail, and gives its message.
    pub fn refusal(&self, words: &str) -> String {
        let finished = Finished::of(&mut self.command(words));
        assert_eq!(finished.status.code(), Some(2), "{}", finished.stderr);
        finished.stderr
    }

    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --format json")).stdout).unwrap()
    }

    pub fn rows(&self, words: &str) -> Vec<Value> {
        self.json(words).as_array().unwrap().clone()
    }
}
