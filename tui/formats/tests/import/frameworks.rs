//! The JSON of JAX, TensorFlow, ONNX Runtime and trtexec.

use wire::Kind;
use wire::codes::{Direction, Memory, Route};

use crate::imported::{Imported, data, import, records};

fn text(name: &str) -> String {
    std::fs::read_to_string(data(name)).unwrap()
}

fn directions(imported: &Imported) -> Vec<Direction> {
    let copies = imported.of(Kind::Copy).into_iter();
    copies
        .map(|copy| Route::from_op(copy.event.op).direction)
        .collect()
}

#[test]
fn xla_has_work_only_on_its_streams_and_calls_named_after_their_work() {
    let imported = import(text("made-up.xla.json"));
    assert_eq!(
        imported.spans(Kind::Kernel),
        [("gemm_fusion", 50_000, 300_000)]
    );
    let kernel = imported.of(Kind::Kernel)[0];
    assert_eq!(kernel.event.device.0, 1);
    assert_eq!(kernel.event.lane, 13);
    assert_eq!(kernel.event.correlation, 2);
    assert_eq!(kernel.shape.grid, [512, 2, 1]);
    assert_eq!(kernel.shape.block, [128, 1, 1]);
    assert_eq!(kernel.shape.registers, 32);
    assert_eq!(kernel.shape.static_shared_bytes, 16);
    assert_eq!(kernel.shape.dynamic_shared_bytes, 4096);

    let copy = imported.of(Kind::Copy)[0].event;
    let route = Route {
        direction: Direction::HOST_TO_DEVICE,
        source: Memory::PINNED,
        destination: Memory::DEVICE,
    };
    assert_eq!(Route::from_op(copy.op), route);
    assert_eq!(copy.value, 2048);
    assert_eq!(imported.of(Kind::Memset)[0].event.value, 64);

    let names = |kind| Vec::from_iter(imported.of(kind).iter().map(|named| named.name.clone()));
    assert_eq!(
        names(Kind::Call),
        ["cuMemcpyAsync", "cuLaunchKernel", "cuStreamSynchronize"]
    );
    assert_eq!(
        names(Kind::Range),
        [
            ":train",
            "python:$train.py:9 update",
            "op:PjitFunction(update)"
        ]
    );
    assert_eq!(records!(imported, Process).len(), 1);
    assert!(imported.is_closed() && records!(imported, Note).is_empty());
}

#[test]
fn a_gpu_that_is_named_after_its_work_gets_a_warning() {
    let mut trace: serde_json::Value = serde_json::from_str(&text("made-up.xla.json")).unwrap();
    trace["traceEvents"].as_array_mut().unwrap().reverse();
    assert!(import(trace.to_string()).says("names a GPU only after some of its work"));
}

#[test]
fn a_timeline_of_tensorflow_counts_each_piece_of_work_once() {
    let imported = import(text("made-up.tensorflow.json"));
    assert_eq!(imported.spans(Kind::Kernel), [("Conv2D", 100_000, 300_000)]);
    assert_eq!(imported.of(Kind::Kernel)[0].event.lane, 13);
    assert_eq!(
        directions(&imported),
        [Direction::HOST_TO_DEVICE, Direction::default()]
    );
    assert_eq!(
        imported.spans(Kind::Range),
        [("op:NoOp", 0, 5000), ("op:Conv2D", 60_000, 90_000)]
    );
    assert_eq!(records!(imported, Process).len(), 1);
    assert_eq!(records!(imported, Thread).len(), 2);
}

#[test]
fn onnx_runtime_has_copies_among_its_kernels() {
    let json = text("made-up.onnxruntime.json");
    let imported = import(json.as_str());
    assert_eq!(
        imported.spans(Kind::Kernel),
        [("matmul_tile", 50_000, 350_000)]
    );
    let kernel = imported.of(Kind::Kernel)[0];
    assert_eq!(kernel.pid, 900);
    assert_eq!(kernel.event.lane, 13);
    assert_eq!(kernel.shape.grid, [64, 2, 1]);
    assert_eq!(kernel.shape.block, [256, 1, 1]);
    assert_eq!(directions(&imported), [Direction::DEVICE_TO_HOST]);

    let without_work = import(json.replace("\"Kernel\"", "\"Api\""));
    assert!(without_work.says("--enable_cuda_profiling") && !without_work.says("Profiler"));
}

#[test]
fn trtexec_gives_each_inference_its_exact_duration() {
    let json = text("made-up.trtexec.json");
    let older = json
        .replace("H2d", "In")
        .replace("h2d", "in")
        .replace("D2h", "Out")
        .replace("d2h", "out");
    for json in [json, older] {
        let imported = import(json);
        assert_eq!(
            imported.spans(Kind::Kernel),
            [
                ("inference", 100_000, 804_512),
                ("inference", 1_100_000, 1_800_000)
            ]
        );
        assert_eq!(
            directions(&imported),
            [Direction::HOST_TO_DEVICE, Direction::DEVICE_TO_HOST]
        );
        assert_eq!(
            imported.spans(Kind::Range)[1],
            (":enqueue", 1_000_000, 1_200_000)
        );
        assert!(imported.is_closed() && imported.says("whole inferences"));
    }
}

#[test]
fn damage_to_the_times_of_trtexec_is_never_silent() {
    let json = text("made-up.trtexec.json");
    let cut = import(&json[..json.len() - 20]);
    assert!(cut.of(Kind::Kernel).len() == 1 && cut.says("cut short") && !cut.is_closed());
    assert!(import(json.replace("2001.2", "\0\0\0")).says("damaged JSON"));
    assert!(import(format!("{json}0.7 }}]")).says("no part of the trace"));
}
