//! Turns a buffer of CUPTI's records into frames.

use cupti::clock::monotonic_ns;
use cupti::records::{self, Record, Records, Work};
use cupti::{Api, Tracing};
use rustc_hash::FxHashMap;
use wire::block::RowBlock;
use wire::codes::{CallClass, CallRole, Direction, Level, Memory, Overhead, Route};
use wire::record::{Device, Shape};
use wire::{Batch, Catalog, Event, Kind, LaunchShape, Overrides};

use crate::leak::LeakWatch;
use crate::outbox::Parcel;
use crate::own_calls::OwnCalls;
use crate::probe::Probe;
use crate::stalls::Stalls;
use crate::system::lock;

/// How far outside the recording a time may lie, through the mapping of the GPU's clock, and still be believed.
const CLOCK_TOLERANCE_NS: u64 = 1_000_000_000;

const MAX_THREADS: usize = 4096;

type Rows = RowBlock<{ 48 << 10 }, 0, { 8 << 10 }>;

pub struct Translator {
    catalog: Catalog,
    rows: Box<Rows>,
    /// The overrides that the kernels of the current buffer refer to. It holds no events.
    batch: Batch,
    /// By the address of CUPTI's string, which is only trusted within one buffer.
    kernel_names: FxHashMap<usize, wire::DefinitionId>,
    /// By callback id. `None` for calls that are left out.
    call_names: FxHashMap<(Api, u32), Option<(u32, CallClass)>>,
    /// Each thread's last driver call, if the runtime's are recorded too. The runtime call that made it comes next.
    driver_calls: FxHashMap<u32, (u32, CallClass)>,
    began_ns: u64,
    /// Events from this time on are left out. It is 0 between recordings, when CUPTI goes on delivering.
    ends_ns: u64,
    /// From the start of the first recording to that of this one.
    earlier: std::ops::Range<u64>,
    /// CUPTI may describe a device only once, and every recording needs it.
    devices: FxHashMap<u16, Device<String>>,
    untimed: u64,
    /// Its name. After a fault CUPTI has no times for any kernel since the last flush, and this is all that tells of them.
    pub untimed_last_kernel: Option<String>,
    /// When a step of the wall clock was last noticed, and whether it still lacks its hole.
    stepped_ns: Option<u64>,
    is_step_unmarked: bool,
    pub control_thread: u32,
    /// Whether a call of the control thread has been seen in this recording.
    pub has_heard_canary: bool,
    leak: LeakWatch,
    /// Of the latest GPU work.
    last_device: u32,
    own_calls: OwnCalls,
    stalls: Stalls,
}

impl Default for Translator {
    fn default() -> Self {
        Translator {
            catalog: Catalog::default(),
            rows: Box::new(RowBlock::new(wire::ProcessId::NODE)),
            batch: Batch::default(),
            kernel_names: FxHashMap::default(),
            call_names: FxHashMap::default(),
            driver_calls: FxHashMap::default(),
            began_ns: 0,
            ends_ns: 0,
            earlier: 0..0,
            devices: FxHashMap::default(),
            untimed: 0,
            untimed_last_kernel: None,
            stepped_ns: None,
            is_step_unmarked: false,
            control_thread: 0,
            has_heard_canary: false,
            leak: LeakWatch::default(),
            last_device: 0,
            own_calls: OwnCalls::default(),
            stalls: Stalls::default(),
        }
    }
}

impl Translator {
    pub fn begin(&mut self, probe: &Probe, now: u64) {
        self.catalog.clear();
        self.leak = LeakWatch::default();
        self.earlier = if self.began_ns == 0 { now } else { self.earlier.start }..now;
        self.devices.values().for_each(|device| probe.outbox.insist(device));
        (self.began_ns, self.ends_ns, self.untimed, self.has_heard_canary) = (now, u64::MAX, 0, false);
    }

    pub fn end_at(&mut self, time_ns: u64) {
        self.ends_ns = self.ends_ns.min(time_ns);
    }

    pub fn sleep(&mut self) {
        self.ends_ns = 0;
    }

    /// How many records have come without believable times since the last call.
    pub fn take_untimed(&mut self) -> u64 {
        std::mem::take(&mut self.untimed)
    }

    /// Whether the clock of the records has been stepped since the last call.
    pub fn take_clock_step(&mut self, tracing: &Tracing) -> bool {
        self.notice_clock_step(tracing);
        std::mem::take(&mut self.is_step_unmarked)
    }

    /// This moves the clock's offset, so it must never run in the middle of a buffer.
    fn notice_clock_step(&mut self, tracing: &Tracing) {
        if tracing.clock_was_stepped() {
            (self.stepped_ns, self.is_step_unmarked) = (Some(monotonic_ns()), true);
        }
    }

    /// A buffer that was out during a step holds times from both sides of it, and nothing tells them apart.
    fn spans_clock_step(&mut self, tracing: &Tracing, records: &Records<'_>) -> bool {
        self.notice_clock_step(tracing);
        self.stepped_ns.is_some_and(|stepped_ns| tracing.buffers.lent_ns(records) <= Some(stepped_ns))
    }

    pub fn translate(&mut self, probe: &Probe, tracing: &Tracing, records: Records<'_>) {
        if self.ends_ns == 0 {
            return;
        }
        self.catalog.make_room();
        self.kernel_names.clear();
        self.call_names.clear();
        self.batch = Batch::default();
        if self.driver_calls.len() > MAX_THREADS {
            self.driver_calls.clear();
        }
        let spans_clock_step = self.spans_clock_step(tracing, &records);
        let believable = self.began_ns.saturating_sub(CLOCK_TOLERANCE_NS)..monotonic_ns() + CLOCK_TOLERANCE_NS;
        let (earlier, later) = (self.earlier.clone(), self.ends_ns..believable.end);
        let is_outside = |event: &Event| earlier.contains(&event.start) || later.contains(&event.start);
        let keep = |rows: &mut Rows, batch: &Batch, parcel: &mut Parcel, event: Event| {
            let overrides = batch.overrides_of(&event).unwrap_or(&Overrides::NONE);
            while !is_outside(&event) && !rows.push_with_overrides(&event, overrides) {
                parcel.take_rows(rows);
            }
        };
        let (mut parcel, mut last_thread) = (Parcel::default(), None);
        for record in records {
            if let Record::Device(device) = &record {
                probe.outbox.insist(&describe(device));
                self.devices.insert(device.ordinal as u16, describe(device));
            }
            let (was_measured, kernel_name) = match &record {
                Record::Kernel(_, kernel) if probe.counters.is_own_kernel(kernel) => continue,
                Record::Kernel(work, kernel) => (probe.counters.saw_kernel(work, kernel), Some(kernel.name)),
                _ => (false, None),
            };
            let Some(mut event) = self.event(record, tracing, &mut parcel) else { continue };
            if was_measured {
                event.value = Event::MEASURED;
            } else if !event.kind.is_gpu_work() && probe.counters.is_own_thread(event.lane) {
                continue;
            }
            if event.kind == Kind::Call && last_thread.replace(event.lane) != Some(event.lane) {
                lock(&probe.threads).saw(event.lane, true);
            }
            let is_believable = believable.contains(&event.start) && believable.contains(&event.end);
            let is_timed = !spans_clock_step && is_believable && event.start <= event.end;
            if let Some(name) = kernel_name.filter(|_| !is_outside(&event)) {
                self.untimed_last_kernel = (!is_timed).then(|| name.read().into_owned());
            }
            if !is_timed && !is_outside(&event) {
                self.untimed += u64::from(event.kind != Kind::Overhead);
            } else if tracing.thread_ids.is_none() || self.stalls.passes(&event) {
                self.own_calls.take(event, |event| keep(&mut self.rows, &self.batch, &mut parcel, event));
            }
        }
        self.own_calls.finish(|event| keep(&mut self.rows, &self.batch, &mut parcel, event));
        self.untimed += self.own_calls.take_mistimed(self.began_ns..self.ends_ns);
        if let Some(ids) = &tracing.thread_ids {
            let is_programs =
                |stall: &Event| stall.lane != self.control_thread && !probe.counters.is_own_thread(stall.lane);
            self.stalls
                .finish(ids)
                .filter(is_programs)
                .for_each(|stall| keep(&mut self.rows, &self.batch, &mut parcel, stall));
        }
        parcel.take_rows(&mut self.rows);
        if !probe.outbox.offer(parcel) {
            // Its definitions went with it.
            self.catalog.clear();
        }
        if let Some(text) = self.leak.take_warning(tracing.cupti.release) {
            probe.outbox.note(Level::INFO, &text);
        }
    }

    fn event(&mut self, record: Record<'_>, tracing: &Tracing, parcel: &mut Parcel) -> Option<Event> {
        Some(match record {
            Record::Kernel(work, kernel) => {
                self.leak.saw_work(kernel.graph != 0);
                self.last_device = work.device;
                let shape = self.shape(&kernel, parcel);
                let overrides = self.batch.add_overrides(&shape.overrides);
                Event { overrides, ..on_gpu(Kind::Kernel, work, shape.id.0, kernel.graph.into()) }
            }
            Record::Copy { work, direction, source, destination, bytes } => {
                let (direction, source, destination) = (Direction(direction), Memory(source), Memory(destination));
                on_gpu(Kind::Copy, work, Route { direction, source, destination }.to_op(), bytes)
            }
            Record::Memset { work, memory, bytes } => on_gpu(Kind::Memset, work, memory.into(), bytes),
            Record::Graph { work, graph } => {
                self.leak.saw_work(true);
                if work.device != Work::NO_DEVICE {
                    self.last_device = work.device;
                }
                on_gpu(Kind::Graph, Work { device: self.last_device, ..work }, 0, graph.into())
            }
            Record::HostFunction { start, end, thread: lane, correlation } => {
                let op = Overhead::HOST_FUNCTION.0;
                Event { kind: Kind::Overhead, start, end, op, lane, correlation, ..Event::default() }
            }
            Record::Call { api, callback, start, end, thread: lane, correlation, status } => {
                self.has_heard_canary |= lane == self.control_thread;
                let (op, class) = self.call_name(api, callback, tracing, parcel)?;
                match api {
                    Api::Driver if tracing.records_runtime() => {
                        self.driver_calls.insert(lane, (correlation, class));
                    }
                    Api::Runtime if self.driver_calls.remove(&lane) == Some((correlation, class)) => return None,
                    _ => {}
                }
                Event { kind: Kind::Call, start, end, op, lane, correlation, value: status.into(), ..Event::default() }
            }
            Record::Overhead { kind, start, end, thread: lane, correlation } => {
                // What our own flushing costs our own thread holds nobody up.
                if lane == self.control_thread {
                    return None;
                }
                let op = Overhead::from_cupti(kind).0;
                Event { kind: Kind::Overhead, start, end, op, lane, correlation, ..Event::default() }
            }
            Record::Device(_) => return None,
        })
    }

    fn call_name(
        &mut self,
        api: Api,
        callback: u32,
        tracing: &Tracing,
        parcel: &mut Parcel,
    ) -> Option<(u32, CallClass)> {
        *self.call_names.entry((api, callback)).or_insert_with(|| {
            let is_internal = api == Api::InternalLaunch;
            let name = if is_internal { CallRole::INTERNAL_LAUNCH } else { tracing.calls.name(api, callback) };
            is_recorded(name).then(|| (self.catalog.name(name, |name| parcel.add(&name)).0, CallClass::of(name)))
        })
    }

    fn shape(&mut self, kernel: &records::Kernel<'_>, parcel: &mut Parcel) -> LaunchShape {
        let name = self.kernel_names.entry(kernel.name.address());
        let shape = Shape {
            id: wire::DefinitionId(0),
            name: *name.or_insert_with(|| self.catalog.name(&kernel.name.read(), |name| parcel.add(&name))),
            grid: kernel.grid,
            block: kernel.block,
            registers: kernel.registers,
            static_shared_bytes: kernel.static_shared_bytes,
            dynamic_shared_bytes: kernel.dynamic_shared_bytes,
            local_bytes: kernel.local_bytes,
            cluster: kernel.cluster,
            shared_carveout_bytes: kernel.shared_carveout_bytes,
        };
        self.catalog.launch(shape, |shape| parcel.add(&shape))
    }
}

/// Whether calls of this function belong in a trace.
pub fn is_recorded(call: &str) -> bool {
    CallClass::of(call) != CallClass::OTHER
        || CallRole::of(call).is_some()
        || wire::probe::switches_capture(call).is_some()
}

fn on_gpu(kind: Kind, work: Work, op: u32, value: u64) -> Event {
    let Work { start, end, device, stream: lane, correlation } = work;
    Event {
        kind,
        start,
        end,
        op,
        lane,
        correlation,
        value: value as i64,
        device: wire::DeviceId(device as u16),
        overrides: 0,
    }
}

fn describe(device: &records::Device<'_>) -> Device<String> {
    Device {
        id: wire::DeviceId(device.ordinal as u16),
        uuid: device.uuid,
        name: device.name.read().into_owned(),
        compute_capability: device.compute_capability,
        memory_bytes: device.memory_bytes,
        memory_bytes_per_second: device.memory_kilobytes_per_second.saturating_mul(1000),
        l2_bytes: device.l2_bytes,
        sm_count: device.sm_count,
        warps_per_sm: device.warps_per_sm,
        blocks_per_sm: device.blocks_per_sm,
        registers_per_sm: device.registers_per_sm,
        shared_bytes_per_sm: device.shared_bytes_per_sm,
    }
}
