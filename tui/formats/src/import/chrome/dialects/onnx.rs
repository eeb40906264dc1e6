//! The profiles of ONNX Runtime. Kernels and copies share the category `Kernel`, and have no calls.

use wire::DeviceId;
use wire::codes::Direction;
use wire::record::Shape;

use super::{Meaning, Operation, Work};
use crate::import::chrome::event::TraceEvent;

pub const ADVICE_WITHOUT_WORK: &str =
    "ONNX Runtime records it only if it was built with `--enable_cuda_profiling`.";

pub const NOTE: &str = "ONNX Runtime records no CUDA calls, sizes of copies or numbers of GPUs. \
    So idle time has no known cause, and all work is shown on GPU 0.";

/// The name of each kind of copy.
const COPIES: [(&str, Direction); 10] = [
    ("MemcpyHostToDevice", Direction::HOST_TO_DEVICE),
    ("MemcpyDeviceToHost", Direction::DEVICE_TO_HOST),
    ("MemcpyHostToDeviceArray", Direction::HOST_TO_ARRAY),
    ("MemcpyDeviceArrayToHost", Direction::ARRAY_TO_HOST),
    ("MemcpyDeviceArrayToDeviceArray", Direction::ARRAY_TO_ARRAY),
    ("MemcpyDeviceArrayToDevice", Direction::ARRAY_TO_DEVICE),
    ("MemcpyDeviceToDeviceArray", Direction::DEVICE_TO_ARRAY),
    ("MemcpyDeviceToDevice", Direction::DEVICE_TO_DEVICE),
    ("MemcpyHostToHost", Direction::HOST_TO_HOST),
    ("<unknown>", Direction(0)),
];

/// Whether no other framework writes such an event.
pub fn is_own_event(event: &TraceEvent) -> bool {
    match event.category.unquoted() {
        b"Session" => matches!(
            event.name.unquoted(),
            b"model_loading_uri"
                | b"model_loading_array"
                | b"session_initialization"
                | b"model_run"
        ),
        b"Node" => !event.args.get("op_name").is_absent(),
        b"Kernel" => !event.args.get("block_x").is_absent(),
        _ => false,
    }
}

pub fn meaning<'a>(event: &TraceEvent<'a>) -> Option<Meaning<'a>> {
    match event.category.unquoted() {
        b"Node" => Some(Meaning::Range("cpu_op")),
        b"Kernel" => Some(Meaning::Work(work(event))),
        _ => None,
    }
}

fn work(event: &TraceEvent) -> Work {
    let name = event.name.text();
    let operation = match COPIES.iter().find(|(known, _)| *known == name) {
        Some(&(_, direction)) => Operation::copy(direction),
        None => {
            let shape = Shape {
                grid: ["grid_x", "grid_y", "grid_z"].map(|key| event.args.get(key).or_zero()),
                block: ["block_x", "block_y", "block_z"].map(|key| event.args.get(key).or_zero()),
                ..Shape::default()
            };
            Operation::Kernel { shape, graph: 0 }
        }
    };
    Work {
        device: DeviceId(0),
        stream: event.args.get("stream").or_zero(),
        correlation: 0,
        operation,
    }
}
