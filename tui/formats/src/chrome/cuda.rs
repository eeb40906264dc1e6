//! What Kineto's names and arguments say about CUDA's work and devices.

use wire::codes::{Direction, Memory, Overhead, Route};
use wire::record::{Device, Shape};
use wire::{DeviceId, Kind};

use super::event::{Id, TraceEvent};
use super::json::Value;
use crate::Error;
use crate::timeline::{Staged, Texts, short};

/// Completes `staged`, which has its times and a kind of GPU work.
pub fn gpu_work(event: &TraceEvent, mut staged: Staged, texts: &mut Texts) -> Result<Staged, Error> {
    // The rows of GPU work are named after the device and the stream, which serves if the arguments are absent.
    (staged.device, staged.lane) = (DeviceId(event.pid.or_zero()), Id::of(event.tid).key() as u32);
    let mut shape = Shape::default();
    for (key, value) in event.args.members() {
        match key {
            b"device" => staged.device = DeviceId(value.or_zero()),
            b"stream" => staged.lane = value.or_zero(),
            b"correlation" => staged.correlation = wrapped(value),
            b"bytes" if staged.kind != Kind::Kernel => staged.value = value.or_zero(),
            b"graph id" if staged.kind == Kind::Kernel => staged.value = value.or_zero(),
            b"grid" => shape.grid = triple(value),
            b"block" => shape.block = triple(value),
            b"registers per thread" => shape.registers = value.or_zero(),
            // Kineto gives only the sum of static and dynamic, which is what occupancy depends on.
            b"shared memory" => shape.static_shared_bytes = value.or_zero(),
            _ => {}
        }
    }
    let name = event.name.text();
    staged.op = match staged.kind {
        Kind::Kernel => texts.kernel(&name, shape)?,
        Kind::Copy => route(&name).to_op().into(),
        _ => memories(&name).next().unwrap_or_default().0.into(),
    };
    Ok(staged)
}

pub fn wrapped(correlation: Value) -> u32 {
    correlation.integer().unwrap_or(0) as u32
}

fn triple(value: Value) -> [u32; 3] {
    let mut items = value.items();
    std::array::from_fn(|_| items.next().unwrap_or_default().or_zero())
}

/// From a name such as `Memcpy HtoD (Pageable -> Device)`.
fn route(name: &str) -> Route {
    const DIRECTIONS: [&str; 10] = ["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"];
    let direction = (1..).zip(DIRECTIONS).find(|(_, word)| name.contains(word)).map_or(0, |(code, _)| code);
    let mut memories = memories(name);
    let [source, destination] = std::array::from_fn(|_| memories.next().unwrap_or_default());
    Route { direction: Direction(direction), source, destination }
}

fn memories(name: &str) -> impl Iterator<Item = Memory> {
    let inside = name.split_once('(').map_or("", |(_, rest)| rest.trim_end_matches(')'));
    let by_name = |word: &str| (1..=7).map(Memory).find(|memory| memory.name().eq_ignore_ascii_case(word.trim()));
    inside.split("->").map(move |word| by_name(word).unwrap_or_default())
}

pub fn overhead(name: &str) -> Overhead {
    match name {
        "Driver Compiler" => Overhead::JIT,
        "Buffer Flush" => Overhead::FLUSH,
        "Instrumentation" => Overhead::INSTRUMENTATION,
        "Resource" => Overhead::RESOURCE,
        "Runtime Triggered Module Loading" => Overhead::MODULE_LOAD,
        "Lazy Function Loading" => Overhead::FUNCTION_LOAD,
        "Command Buffer Full" => Overhead::COMMAND_BUFFER_FULL,
        "Activity Buffer Request" => Overhead::BUFFER_REQUEST,
        _ => Overhead::default(),
    }
}

/// From an item of `deviceProperties`.
pub fn device(properties: Value) -> Device<String> {
    let number = |name| properties.get(name).or_zero::<u32>();
    Device {
        id: DeviceId(properties.get("id").or_zero()),
        name: short(&properties.get("name").text()),
        compute_capability: [number("computeMajor"), number("computeMinor")],
        memory_bytes: properties.get("totalGlobalMem").or_zero(),
        sm_count: number("numSms"),
        warps_per_sm: number("maxThreadsPerMultiprocessor").checked_div(number("warpSize")).unwrap_or(0),
        registers_per_sm: number("regsPerMultiprocessor"),
        shared_bytes_per_sm: number("sharedMemPerMultiprocessor"),
        ..Device::default()
    }
}
