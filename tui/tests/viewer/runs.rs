//! Makes up runs, in which the right answer is planted.

use wire::codes::{Direction, Memory, Overhead, Route, Scope};
use wire::record::{Device, End, Header, Metric, Process, ProcessEnd, Shape};
use wire::stack::{Entry, HostActivity, ThreadState};
use wire::{
    Batch, Catalog, DefinitionId, DeviceId, Encoder, Event, Kind, Label, MetricId, ProcessId,
    Record,
};

use crate::TraceFile;

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
pub const PID: u32 = 77;

/// Threads are sampled at each multiple of this time.
pub const SAMPLE_NS: u64 = 10 * MS;

const TO_HOST: Route = Route {
    direction: Direction::DEVICE_TO_HOST,
    source: Memory::DEVICE,
    destination: Memory::PINNED,
};

/// A made-up recording of one thread, and of a GPU that runs what it launches in order. All
/// processes have the same pid, as in containers.
pub struct Run {
    encoder: Encoder,
    catalog: Catalog,
    metrics: u32,
    correlation: u32,
    processes: u32,
    /// The thread's time.
    pub now: u64,
    /// The time at which the GPU is next free.
    pub gpu_free: u64,
    pub device: u16,
    pub stream: u32,
    /// The thread that makes the calls and the ranges.
    pub thread: u32,
    /// The stack of the thread's calls and samples.
    pub stack: DefinitionId,
}

impl Run {
    pub fn new() -> Self {
        let mut run = Run {
            encoder: Encoder::new(1, Default::default()),
            catalog: Catalog::default(),
            metrics: 0,
            // The ids of calls wrap around soon.
            correlation: u32::MAX - 3,
            processes: 0,
            now: 0,
            gpu_free: 0,
            device: 0,
            stream: 7,
            thread: PID,
            stack: DefinitionId::NONE,
        };
        run.record(Header {
            command: "./app".into(),
            ..Header::new()
        });
        run.next_process(0);
        run
    }

    /// Starts another process at time 0, on this device.
    pub fn next_process(&mut self, device: u16) {
        self.processes += 1;
        self.device = device;
        self.now = 0;
        self.gpu_free = 0;
        self.record(Device {
            id: DeviceId(device),
            name: format!("Card {device}"),
            ..Device::default()
        });
        let process = Process {
            id: ProcessId(self.processes),
            pid: PID,
            node_pid: PID,
            name: "app".into(),
            ..Process::default()
        };
        self.record(Process {
            cuda_since_ns: Some(0),
            ..process
        });
    }

    pub fn record(&mut self, record: impl Into<Record>) {
        self.encoder.push_record(&record.into());
    }

    fn push(&mut self, event: Event, text: &str) {
        self.encoder.push_batch(&Batch {
            process: ProcessId(self.processes),
            events: vec![event],
            labels: vec![Label::new("", text)],
            overrides: Vec::new(),
        });
    }

    /// Gives the thread this stack from now on, or none if it is empty.
    pub fn at(&mut self, entries: &[Entry<&str>]) {
        self.stack = self.define_stack(entries);
    }

    fn define_stack(&mut self, entries: &[Entry<&str>]) -> DefinitionId {
        if entries.is_empty() {
            return DefinitionId::NONE;
        }
        self.catalog
            .stack(entries, |record| self.encoder.push_record(&record))
    }

    /// Has the thread spend its next `ns` outside any call, and be sampled meanwhile.
    pub fn spend(&mut self, activity: HostActivity, ns: u64) {
        self.sample(self.thread, self.stack, activity, ns);
        self.now += ns;
    }

    /// Samples another thread during the next `ns`.
    pub fn beside(
        &mut self,
        thread: u32,
        entries: &[Entry<&str>],
        activity: HostActivity,
        ns: u64,
    ) {
        let stack = self.define_stack(entries);
        self.sample(thread, stack, activity, ns);
    }

    /// Adds the samples that are taken in the next `ns`, each of which stands for the period before.
    fn sample(&mut self, thread: u32, stack: DefinitionId, activity: HostActivity, ns: u64) {
        let earlier = self.now / SAMPLE_NS;
        let all = (self.now + ns) / SAMPLE_NS;
        if all > earlier {
            let event = Event {
                kind: Kind::HostSample,
                start: earlier * SAMPLE_NS,
                end: all * SAMPLE_NS,
                op: activity.to_op(),
                lane: thread,
                value: (all - earlier) as i64,
                stack,
                ..Event::default()
            };
            self.push(event, "");
        }
    }

    pub fn call(&mut self, name: &str, ns: u64, status: i64) {
        let op = self
            .catalog
            .name(name, |record| self.encoder.push_record(&record))
            .0;
        if self.stack != DefinitionId::NONE {
            let running = HostActivity {
                state: ThreadState::RUNNING,
                ..HostActivity::default()
            };
            self.sample(self.thread, self.stack, running, ns);
        }
        self.now += ns;
        self.correlation = self.correlation.wrapping_add(1);
        let call = Event {
            kind: Kind::Call,
            op,
            lane: self.thread,
            correlation: self.correlation,
            value: status,
            stack: self.stack,
            ..Event::default()
        };
        self.push(
            Event {
                start: self.now - ns,
                end: self.now,
                ..call
            },
            "",
        );
    }

    pub fn kernel(&mut self, name: &str, ns: u64) {
        self.call("cuLaunchKernel", 5 * US, 0);
        let name = self
            .catalog
            .name(name, |record| self.encoder.push_record(&record));
        let shape = Shape {
            name,
            grid: [64, 2, 1],
            block: [128, 1, 1],
            ..Shape::default()
        };
        let op = self
            .catalog
            .shape(shape, |record| self.encoder.push_record(&record));
        self.work(Kind::Kernel, op.0, 0, ns);
    }

    /// Adds work that the last call launched.
    pub fn work(&mut self, kind: Kind, op: u32, value: i64, ns: u64) {
        let start = self.now.max(self.gpu_free) + US;
        self.gpu_free = start + ns;
        let event = Event {
            kind,
            start,
            end: self.gpu_free,
            op,
            lane: self.stream,
            correlation: self.correlation,
            device: DeviceId(self.device),
            value,
            overrides: 0,
            stack: DefinitionId::NONE,
        };
        self.push(event, "");
    }

    /// Has the stream record a CUDA event after its work so far.
    pub fn record_event(&mut self, event: i64) {
        let record = Event {
            kind: Kind::EventRecord,
            start: self.now,
            end: self.now + US,
            lane: self.stream,
            device: DeviceId(self.device),
            value: event,
            ..Event::default()
        };
        self.now += US;
        self.push(record, "");
    }

    /// Has the stream wait for a CUDA event.
    pub fn wait_for_event(&mut self, event: i64) {
        let start = self.now;
        self.call("cuStreamWaitEvent", 2 * US, 0);
        let wait = Event {
            kind: Kind::StreamWait,
            start,
            end: self.now,
            lane: self.stream,
            correlation: self.correlation,
            device: DeviceId(self.device),
            value: event,
            ..Event::default()
        };
        self.push(wait, "");
    }

    /// Adds a copy to pinned memory, which moves a byte a ns.
    pub fn read_back(&mut self, bytes: u64) {
        self.call("cuMemcpyDtoHAsync_v2", 5 * US, 0);
        self.work(Kind::Copy, TO_HOST.to_op(), bytes as i64, US + bytes);
    }

    /// Adds a copy from pinned memory, which moves a byte a ns.
    pub fn upload(&mut self, bytes: u64) {
        let route = Route {
            direction: Direction::HOST_TO_DEVICE,
            source: Memory::PINNED,
            destination: Memory::DEVICE,
        };
        self.call("cuMemcpyHtoDAsync_v2", 5 * US, 0);
        self.work(Kind::Copy, route.to_op(), bytes as i64, US + bytes);
    }

    /// Adds a small copy to pinned memory, in a call that returns only when the copy is done.
    pub fn read_back_blocking(&mut self) {
        let start = self.now;
        let queued = self.gpu_free.max(self.now);
        self.call("cuMemcpyDtoH_v2", queued - start + 5 * US, 0);
        let end = std::mem::replace(&mut self.now, start);
        self.work(Kind::Copy, TO_HOST.to_op(), 4, US);
        self.now = end;
    }

    /// Announces a range that began at time 0 and never ends.
    pub fn open_range(&mut self, text: &str) {
        self.open_range_since(text, 0);
    }

    /// Announces a range that began at `start` and never ends.
    pub fn open_range_since(&mut self, text: &str, start: u64) {
        self.push(
            Event {
                kind: Kind::OpenRange,
                start,
                end: self.now,
                lane: PID,
                ..Event::default()
            },
            text,
        );
    }

    /// Lets the profiler hold the thread up.
    pub fn stall(&mut self, ns: u64) {
        self.on_thread(Kind::Overhead, Overhead::COUNTERS.0, ns);
    }

    /// Adds an event that takes the thread's next `ns`.
    pub fn on_thread(&mut self, kind: Kind, op: u32, ns: u64) {
        let start = self.now;
        self.now += ns;
        self.push(
            Event {
                kind,
                start,
                end: self.now,
                op,
                lane: PID,
                ..Event::default()
            },
            "",
        );
    }

    pub fn wait(&mut self) {
        self.call(
            "cuStreamSynchronize",
            self.gpu_free.saturating_sub(self.now) + 2 * US,
            0,
        );
    }

    pub fn range(&mut self, text: &str, inside: impl FnOnce(&mut Run)) {
        let start = self.now;
        inside(self);
        self.push(
            Event {
                kind: Kind::Range,
                start,
                end: self.now,
                lane: self.thread,
                ..Event::default()
            },
            text,
        );
    }

    pub fn mark(&mut self, text: &str) {
        self.push(
            Event {
                kind: Kind::Mark,
                start: self.now,
                end: self.now,
                lane: PID,
                ..Event::default()
            },
            text,
        );
    }

    /// Samples a metric every 10 ms up to now, for each of `lanes`.
    pub fn sensor(
        &mut self,
        name: &str,
        unit: &str,
        scope: Scope,
        lanes: &[u32],
        value: impl Fn(u64) -> i64,
    ) {
        self.metrics += 1;
        let id = MetricId(self.metrics);
        let interval_ns = 10 * MS;
        self.record(Metric {
            id,
            name: name.into(),
            unit: unit.into(),
            interval_ns,
            scope,
            ..Metric::default()
        });
        let mut events = Vec::new();
        for time in (0..self.now).step_by(interval_ns as usize) {
            for &lane in lanes {
                events.push(Event {
                    lane,
                    ..Event::sample(id, time, value(time))
                });
            }
        }
        let process = if scope == Scope::PER_THREAD {
            ProcessId(self.processes)
        } else {
            ProcessId::NODE
        };
        self.encoder.push_batch(&Batch {
            events,
            ..Batch::new(process)
        });
    }

    /// Makes a run whose steps are each three kernels that keep the GPU busy. `before` runs at the
    /// start of each step, and gives the kernels' length.
    pub fn steps(count: u64, mut before: impl FnMut(&mut Run, u64) -> u64) -> Run {
        let mut run = Run::new();
        for step in 0..count {
            run.range(&format!("Frame={step}"), |run| {
                let ns = before(run, step);
                for name in ["resize", "detect", "track"] {
                    run.kernel(name, ns);
                }
                run.wait();
            });
        }
        run
    }

    pub fn finish(mut self) -> TraceFile {
        let time_ns = self.now.max(self.gpu_free);
        for process in 1..=self.processes {
            self.record(ProcessEnd::flushed(ProcessId(process), time_ns));
        }
        self.record(End::at(time_ns));
        TraceFile::new(self.encoder.output())
    }
}

/// Makes the run of a board that heats up and throttles half way through. Its step 70 is late.
pub fn throttled() -> Run {
    const HOT_FROM: u64 = 450 * MS;
    let mut run = Run::steps(100, |run, step| {
        run.now += if step == 70 { 25 * MS } else { 0 };
        if step == 20 {
            run.mark("camera on");
        }
        if run.now < HOT_FROM { 3 * MS } else { 4 * MS }
    });
    run.sensor("gpu0.clock", "MHz", Scope::SINGLE, &[0], |time| {
        if time < HOT_FROM { 1300 } else { 975 }
    });
    run.sensor("gpu0.throttle", "", Scope::SINGLE, &[0], |time| {
        if time < HOT_FROM { 0x1 } else { 0x21 }
    });
    run.sensor("gpu0.temp", "C", Scope::SINGLE, &[0], |time| {
        (60 + time / (15 * MS)).min(90) as i64
    });
    run.sensor("power.total", "W", Scope::SINGLE, &[0], |_| 10);
    run
}
