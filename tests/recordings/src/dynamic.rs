//! A made-up server whose launch shapes follow the length of each input, and whose ranges are named
//! after requests.

use std::io::{self, Write};

use wire::record::{Checkpoint, Device, End, Header, Metric, Process, ProcessEnd, Shape};
use wire::{
    Batch, Catalog, Encoder, EncoderOptions, Event, Kind, Label, LaunchShape, MetricId, Overrides,
    ProcessId,
};

use crate::variations::{Dice, SAMPLE_INTERVAL_NS};

const PROCESS: ProcessId = ProcessId(1);
const THREAD: u32 = 4121;
const STREAM: u32 = 7;
const POWER_METRIC: MetricId = MetricId(1);

/// Events go to the encoder in batches of this many launches, as a probe hands them over.
const BATCH_LAUNCHES: u64 = 1000;

/// What the server does. The times of its events do not depend on `lengths`, `range_names` or how
/// it is written.
#[derive(Clone, Copy, Debug)]
pub struct DynamicRun {
    pub launches: u64,
    /// A step launches this many different kernels.
    pub kernels: u64,
    /// Each step has one of this many input lengths, so the run has up to `kernels` times this many
    /// launch shapes.
    pub lengths: u64,
    /// Whether the block and the dynamic shared memory follow the length, as the grid does.
    pub varies_all: bool,
    /// Ranges take turns at this many names. With 0 there are no ranges.
    pub range_names: u64,
    /// A range holds this many launches, and then waits for them.
    pub range_launches: u64,
    /// Whether every shape gets a definition, as release 0.1.0 gave it.
    pub defines_every_shape: bool,
}

impl DynamicRun {
    /// A run of 200 kernels that has this many launch shapes, and no ranges.
    pub fn with_shapes(launches: u64, shapes: u64) -> Self {
        DynamicRun {
            launches,
            kernels: 200,
            lengths: shapes / 200,
            varies_all: false,
            range_names: 0,
            range_launches: 1,
            defines_every_shape: false,
        }
    }

    /// A run of 10 kernels, each launched in a range of its own, that has this many range names.
    pub fn with_range_names(launches: u64, range_names: u64) -> Self {
        DynamicRun {
            kernels: 10,
            lengths: 1,
            range_names,
            ..Self::with_shapes(launches, 0)
        }
    }

    /// The name of the kernel of a launch. Launches are counted from 0, and a launch's correlation
    /// id is one more.
    pub fn kernel_name(&self, launch: u64) -> String {
        format!("_Z4gemmILi{}ELi128EfEvPT1_", launch % self.kernels)
    }

    /// The shape of a launch, without ids. Each kernel's grid is another function of the step's
    /// length.
    pub fn shape(&self, launch: u64) -> Shape {
        let kernel = (launch % self.kernels) as u32;
        // A prime takes the steps through all lengths, out of order.
        let length = 1 + (launch / self.kernels * 2_654_435_761 % self.lengths) as u32;
        Shape {
            grid: [length * (1 + kernel % 7) + kernel, 1 + kernel % 4, 1],
            block: [
                if self.varies_all {
                    1 + length % 1024
                } else {
                    128
                },
                1,
                1,
            ],
            registers: 32,
            static_shared_bytes: 64,
            dynamic_shared_bytes: if self.varies_all { 4 * length } else { 0 },
            ..Shape::default()
        }
    }

    /// The text of the range that holds a launch. It has no digits, which would make the names one
    /// family.
    pub fn range_name(&self, launch: u64) -> String {
        let number = launch / self.range_launches % self.range_names;
        let letters = (0..5).map(|place| char::from(b'a' + (number / 26u64.pow(place) % 26) as u8));
        "request_".chars().chain(letters).collect()
    }

    /// The closed trace.
    pub fn to_trace(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes)
            .expect("a vector accepts every write");
        bytes
    }

    /// Writes the closed trace.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut server = Server::new(*self);
        for launch in 0..self.launches {
            server.launch(launch);
            if (launch + 1).is_multiple_of(BATCH_LAUNCHES) {
                server.hand_over();
                out.write_all(&std::mem::take(server.encoder.output()))?;
            }
        }
        server.hand_over();
        server
            .encoder
            .push_record(&ProcessEnd::flushed(PROCESS, server.now).into());
        server.encoder.push_record(&End::at(server.now).into());
        out.write_all(server.encoder.output())
    }
}

/// A run that is being written.
struct Server {
    run: DynamicRun,
    encoder: Encoder,
    catalog: Catalog,
    batch: Batch,
    dice: Dice,
    now: u64,
    range_start: u64,
    next_sample_ns: u64,
}

impl Server {
    fn new(run: DynamicRun) -> Self {
        let device = Device {
            name: "NVIDIA H200".into(),
            compute_capability: [9, 0],
            sm_count: 132,
            warps_per_sm: 64,
            blocks_per_sm: 32,
            registers_per_sm: 65_536,
            shared_bytes_per_sm: 233_472,
            ..Device::default()
        };
        let process = Process {
            id: PROCESS,
            pid: THREAD,
            name: "server".into(),
            cuda_since_ns: Some(0),
            ..Process::default()
        };
        let power = Metric {
            id: POWER_METRIC,
            name: "gpu0.power".into(),
            unit: "W".into(),
            interval_ns: SAMPLE_INTERVAL_NS,
            ..Metric::default()
        };
        let mut encoder = Encoder::new(1, EncoderOptions::default());
        for record in [
            Header::new().into(),
            device.into(),
            process.into(),
            power.into(),
        ] {
            encoder.push_record(&record);
        }
        let catalog = Catalog::default();
        Server {
            run,
            encoder,
            catalog,
            batch: Batch::new(PROCESS),
            dice: Dice(1),
            now: 0,
            range_start: 0,
            next_sample_ns: 0,
        }
    }

    fn launch(&mut self, launch: u64) {
        let correlation = launch as u32 + 1;
        if launch.is_multiple_of(self.run.range_launches) {
            self.range_start = self.now;
        }
        self.now += 2000 + self.dice.below(256);
        self.call("cuLaunchKernel", correlation, 3000);

        let name = self.catalog.name(&self.run.kernel_name(launch), |record| {
            self.encoder.push_record(&record)
        });
        let shape = Shape {
            name,
            ..self.run.shape(launch)
        };
        let shape = if self.run.defines_every_shape {
            let id = self
                .catalog
                .shape(shape, |record| self.encoder.push_record(&record));
            LaunchShape {
                id,
                overrides: Overrides::NONE,
            }
        } else {
            self.catalog
                .launch(shape, |record| self.encoder.push_record(&record))
        };
        let start = self.now + 1024;
        let end = start + 32 * (40 + launch % self.run.kernels % 50 + self.dice.below(8));
        let overrides = self.batch.add_overrides(&shape.overrides);
        let kernel = Event {
            kind: Kind::Kernel,
            op: shape.id.0,
            lane: STREAM,
            correlation,
            ..Event::default()
        };
        self.batch.events.push(Event {
            start,
            end,
            overrides,
            ..kernel
        });

        if self.run.range_names > 0 && (launch + 1).is_multiple_of(self.run.range_launches) {
            self.call(
                "cuStreamSynchronize",
                correlation | 1 << 31,
                end - self.now + 500,
            );
            let range = Event {
                kind: Kind::Range,
                lane: THREAD,
                correlation,
                ..Event::default()
            };
            let label = Label::new("", &self.run.range_name(launch));
            self.batch.push_labelled(
                Event {
                    start: self.range_start,
                    end: self.now,
                    ..range
                },
                label,
            );
        }
        self.now = self.now.max(end - 4000);
    }

    /// Makes a call that takes `ns`.
    fn call(&mut self, name: &str, correlation: u32, ns: u64) {
        let op = self
            .catalog
            .name(name, |record| self.encoder.push_record(&record))
            .0;
        let call = Event {
            kind: Kind::Call,
            op,
            lane: THREAD,
            correlation,
            ..Event::default()
        };
        self.batch.events.push(Event {
            start: self.now,
            end: self.now + ns,
            ..call
        });
        self.now += ns;
    }

    /// Gives the encoder what has happened, and a checkpoint.
    fn hand_over(&mut self) {
        self.now = self
            .batch
            .events
            .iter()
            .map(|event| event.end)
            .fold(self.now, u64::max);
        self.encoder
            .push_batch(&std::mem::replace(&mut self.batch, Batch::new(PROCESS)));
        self.encoder.push_record(
            &Checkpoint {
                process: PROCESS,
                complete_ns: self.now,
                ..Checkpoint::default()
            }
            .into(),
        );
        self.catalog.make_room();
        if self.now >= self.next_sample_ns {
            let sample = Event::sample(
                POWER_METRIC,
                self.next_sample_ns,
                300 + self.dice.below(50) as i64,
            );
            self.encoder.push_batch(&Batch {
                events: vec![sample],
                ..Batch::new(ProcessId::NODE)
            });
            self.encoder.flush();
            self.next_sample_ns += SAMPLE_INTERVAL_NS;
        }
    }
}
