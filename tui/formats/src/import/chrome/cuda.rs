//! What Kineto's names and arguments say about CUDA's work and devices.

use wire::codes::{Direction, Memory, Overhead, Route};
use wire::record::{Device, Shape};
use wire::{DeviceId, Kind};

use super::event::{RowId, TraceEvent};
use super::json::Value;
use crate::Error;
use crate::import::timeline::{StagedEvent, TextStore, short_name};

/// The word for each direction in the name of a copy.
const DIRECTIONS: [(&str, Direction); 10] = [
    ("HtoD", Direction::HOST_TO_DEVICE),
    ("DtoH", Direction::DEVICE_TO_HOST),
    ("HtoA", Direction::HOST_TO_ARRAY),
    ("AtoH", Direction::ARRAY_TO_HOST),
    ("AtoA", Direction::ARRAY_TO_ARRAY),
    ("AtoD", Direction::ARRAY_TO_DEVICE),
    ("DtoA", Direction::DEVICE_TO_ARRAY),
    ("DtoD", Direction::DEVICE_TO_DEVICE),
    ("HtoH", Direction::HOST_TO_HOST),
    ("PtoP", Direction::PEER_TO_PEER),
];

/// The kind of GPU work that a category stands for. PyTorch 1.x capitalised its categories.
pub fn work_kind(category: Value) -> Option<Kind> {
    match category.unquoted() {
        b"kernel" | b"Kernel" => Some(Kind::Kernel),
        b"gpu_memcpy" | b"Memcpy" | b"memcpy" => Some(Kind::Copy),
        b"gpu_memset" | b"Memset" | b"memset" => Some(Kind::Memset),
        _ => None,
    }
}

/// Completes `work`, which has its times and a kind that [`work_kind`] gave.
pub fn complete_work(
    event: &TraceEvent,
    mut work: StagedEvent,
    texts: &mut TextStore,
) -> Result<StagedEvent, Error> {
    // The rows of GPU work are named after the device and the stream, which serves if the arguments
    // are absent.
    work.device = DeviceId(event.pid.or_zero());
    work.lane = RowId::of(event.tid).key as u32;
    let is_kernel = work.kind == Kind::Kernel;
    let mut shape = Shape::default();
    for (key, value) in event.args.members() {
        match key {
            b"device" => work.device = DeviceId(value.or_zero()),
            b"stream" => work.lane = value.or_zero(),
            b"correlation" => work.correlation = correlation_id(value),
            b"bytes" if !is_kernel => work.value = value.or_zero(),
            b"graph id" if is_kernel => work.value = value.or_zero(),
            b"grid" => shape.grid = dimensions(value),
            b"block" => shape.block = dimensions(value),
            b"registers per thread" => shape.registers = value.or_zero(),
            // Kineto gives only the sum of static and dynamic, which is what occupancy depends on.
            b"shared memory" => shape.static_shared_bytes = value.or_zero(),
            _ => {}
        }
    }
    let name = event.name.text();
    work.op = if is_kernel {
        texts.add_kernel(&name, shape)?
    } else if work.kind == Kind::Copy {
        route(&name).to_op().into()
    } else {
        let Memory(code) = memories(&name).next().unwrap_or_default();
        code.into()
    };
    Ok(work)
}

/// The low 32 bits of a correlation id, or 0 if it is absent.
pub fn correlation_id(value: Value) -> u32 {
    value.integer().unwrap_or(0) as u32
}

/// The x, y and z of a grid or block. Those that are absent are 0.
fn dimensions(value: Value) -> [u32; 3] {
    let mut items = value.items();
    std::array::from_fn(|_| items.next().unwrap_or_default().or_zero())
}

/// The route in a copy's name, such as `Memcpy HtoD (Pageable -> Device)`.
fn route(name: &str) -> Route {
    let mut memories = memories(name);
    let source = memories.next().unwrap_or_default();
    let destination = memories.next().unwrap_or_default();
    Route {
        direction: direction(name),
        source,
        destination,
    }
}

/// The direction in a copy's name, which has a word such as `HtoD` or `H2D`.
pub fn direction(name: &str) -> Direction {
    let name = name.replace('2', "to");
    let known = DIRECTIONS.iter().find(|(word, _)| name.contains(word));
    known.map(|&(_, direction)| direction).unwrap_or_default()
}

/// The kinds of memory between the parentheses of a copy's or memset's name.
fn memories(name: &str) -> impl Iterator<Item = Memory> {
    let inside = name
        .split_once('(')
        .map_or("", |(_, rest)| rest.trim_end_matches(')'));
    inside.split("->").map(|word| memory_named(word.trim()))
}

pub fn memory_named(word: &str) -> Memory {
    let mut known = (Memory::PAGEABLE.0..=Memory::MANAGED_STATIC.0).map(Memory);
    known
        .find(|memory| memory.name().eq_ignore_ascii_case(word))
        .unwrap_or_default()
}

/// The overhead that Kineto calls `name`.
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

/// The device that an item of `deviceProperties` describes.
pub fn device(properties: Value) -> Device<String> {
    let threads_per_sm: u32 = properties.get("maxThreadsPerMultiprocessor").or_zero();
    Device {
        id: DeviceId(properties.get("id").or_zero()),
        name: short_name(&properties.get("name").text()),
        compute_capability: [
            properties.get("computeMajor").or_zero(),
            properties.get("computeMinor").or_zero(),
        ],
        memory_bytes: properties.get("totalGlobalMem").or_zero(),
        sm_count: properties.get("numSms").or_zero(),
        warps_per_sm: threads_per_sm
            .checked_div(properties.get("warpSize").or_zero())
            .unwrap_or(0),
        registers_per_sm: properties.get("regsPerMultiprocessor").or_zero(),
        shared_bytes_per_sm: properties.get("sharedMemPerMultiprocessor").or_zero(),
        ..Device::default()
    }
}
