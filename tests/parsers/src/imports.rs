//! The importers of other tools' text files.

use std::collections::HashMap;
use std::io::{BufReader, Cursor};

use flate2::read::GzDecoder;
use formats::{Format, ImportOptions, Input};
use serde_json::Value;
use wire::Splitter;

use crate::stream::Decoder;

const PYTORCH_TRACE: &[u8] =
    include_bytes!("../../../tui/formats/tests/data/resnet.kineto.json.gz");

/// A line of tegrastats from each kind of board.
pub const BOARDS_LOG: &str = include_str!("../../../tui/formats/tests/data/boards.log");

/// A log of nvidia-smi with two GPUs.
pub const NVIDIA_SMI_LOG: &str =
    include_str!("../../../tui/formats/tests/data/made-up.nvidia-smi.csv");

const OTHER_FRAMEWORKS: [&str; 4] = [
    include_str!("../../../tui/formats/tests/data/made-up.onnxruntime.json"),
    include_str!("../../../tui/formats/tests/data/made-up.tensorflow.json"),
    include_str!("../../../tui/formats/tests/data/made-up.trtexec.json"),
    include_str!("../../../tui/formats/tests/data/made-up.xla.json"),
];

/// Two merged ranks that each call their GPU 0, and two without labels whose ids are equal.
const MERGED_RANKS: &str = r#"[
{"ph": "X", "cat": "Runtime", "pid": "[TP00] 5", "ts": 1, "args": {"correlation": 3}},
{"ph": "X", "cat": "Runtime", "pid": "[TP01] 6", "ts": 2, "args": {"correlation": 3}},
{"ph": "X", "cat": "Runtime", "pid": 7, "ts": 3, "args": {"correlation": 3}},
{"ph": "X", "cat": "Runtime", "pid": 8, "ts": 4, "args": {"correlation": 3}},
{"ph": "X", "cat": "kernel", "pid": "[TP00] 0", "ts": 5, "dur": 5, "args": {"correlation": 3}},
{"ph": "X", "cat": "kernel", "pid": "[TP01] 0", "ts": 6, "dur": 5, "args": {"correlation": 3}},
{"ph": "X", "cat": "kernel", "pid": 1, "ts": 7, "dur": 5, "args": {"correlation": 3}},
{"ph": "X", "cat": "overhead", "pid": -1, "ts": 8, "dur": 1}
]"#;

/// The phases that [`PYTORCH_TRACE`] lacks, in a bare list.
const OTHER_PHASES: &str = r#"[
{"ph": "B", "name": "outer", "pid": "host", "tid": "main", "ts": 0},
{"ph": "b", "name": "job", "id": "a", "pid": 1, "tid": 2, "ts": 2},
{"ph": "E", "pid": "host", "tid": "main", "ts": 3},
{"ph": "e", "id": "a", "pid": 1, "tid": 3, "ts": 4},
{"ph": "C", "name": "queue", "ts": 6, "args": {"depth": 2.5e0}},
{"ph": "i", "name": "[memory]", "ts": 7, "args": {"Device Id": 3, "Total Allocated": 512}},
{"ph": "X", "cat": "Runtime", "name": "cudaLaunchKernel", "ts": 8, "args": {"correlation": 3}},
{"ph": "X", "cat": "Kernel", "tid": "stream 9", "ts": 9, "dur": 5, "args": {"correlation": 3}}
]"#;

/// The times before a line of tegrastats, in forms that are read in different ways. `#` stands for
/// a digit.
const TIME_FORMS: [&str; 8] = [
    "03-29-2026 01:59:5#",
    "0#/03/2026 11:59:58 PM",
    "Thu Mar 12 09:00:0# CET 2026",
    "Dec 3# 23:59:58",
    "2026-03-12T01:00:0#,25-08:00",
    "177330600#.900 03-12-2026 09:00:0#",
    "[  431#.250000] orin tegrastats[812]:",
    "00:00:0#",
];

/// Imports a file. An importer may refuse it, but all that it writes must be valid frames.
pub(crate) fn check(file: &[u8]) {
    let Ok(input) = Input::open(Cursor::new(file.to_vec()), None) else {
        return;
    };
    if input.format() == Format::Trace {
        return;
    }
    let mut written = Vec::new();
    let _ = input.import(&ImportOptions::default(), &mut written);

    let mut stream = written.as_slice();
    let mut splitter = Splitter::default();
    let mut decoder = Decoder::default();
    while let Some(piece) = splitter.next_piece(&mut stream) {
        let frame = piece.frame.expect("an importer wrote a damaged frame");
        assert!(
            decoder.accepts(&frame),
            "an importer wrote an invalid frame of kind {}",
            frame.kind
        );
    }
}

/// A real trace of PyTorch, with only the first few events of each category and phase.
pub fn small_pytorch_trace() -> String {
    let mut trace: Value =
        serde_json::from_reader(BufReader::new(GzDecoder::new(PYTORCH_TRACE))).unwrap();
    let mut counts: HashMap<String, u32> = HashMap::new();
    trace["traceEvents"]
        .as_array_mut()
        .unwrap()
        .retain(|event| {
            let count = counts
                .entry(format!("{}{}", event["cat"], event["ph"]))
                .or_default();
            *count += 1;
            *count <= 3
        });
    trace.to_string()
}

pub(crate) fn chrome_seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![
        small_pytorch_trace().into(),
        OTHER_PHASES.into(),
        MERGED_RANKS.into(),
    ];
    seeds.extend(OTHER_FRAMEWORKS.map(Vec::from));
    seeds
}

pub(crate) fn nvidia_smi_seeds() -> Vec<Vec<u8>> {
    let (_header, rows) = NVIDIA_SMI_LOG.split_once('\n').unwrap();
    let without_times = "uuid, power.draw [W]\nGPU-a, 100.00\nGPU-b, 250.00\n";
    vec![
        NVIDIA_SMI_LOG.into(),
        rows.repeat(3).into(),
        without_times.repeat(2).into(),
    ]
}

pub(crate) fn tegrastats_seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![BOARDS_LOG.into()];
    for form in TIME_FORMS {
        let lines =
            ["0", "1", "1", "5"].map(|digit| format!("{} RAM 1/2MB\n", form.replace('#', digit)));
        seeds.push(lines.concat().into());
    }
    seeds.push(br#"{"MESSAGE":"RAM 1/2MB","__REALTIME_TIMESTAMP":"1773306000250000"}"#.into());
    seeds
}
