//! Who holds GPU memory, as the real `sampler` records it of a stand-in for PyTorch.

mod findings;
mod outputs;
mod totals;

use std::sync::LazyLock;

use harness::{Finished, Machine, have};
use recordings::{Decoded, records_of};
use serde_json::Value;
use wire::memory::Holdings;

const MIB: u64 = 1 << 20;
const PROGRAM: &str = include_str!("program.cpp");

/// What is built. The allocator lies in a folder of the system's, so that it is not the user's code.
const BUILT: [&str; 3] = ["lib/libc10.so", "lib/libc10_cuda.so", "program"];

/// Builds the program and its libraries, whose totals have this C type.
fn build(machine: &Machine, total: &str) {
    machine.write("program.cpp", PROGRAM);
    machine.write("c10.h", include_str!("c10.h"));
    machine.write("c10.cpp", include_str!("c10.cpp"));
    machine.write("c10_cuda.cpp", include_str!("c10_cuda.cpp"));
    let compiler = format!("g++ '-DTOTAL={total}' -Wl,--build-id -Llib");
    let script = format!(
        "{compiler} -shared -fPIC c10.cpp -o lib/libc10.so && \
         {compiler} -shared -fPIC c10_cuda.cpp -lc10 -l:libcuda.so.1 -ldl -o lib/libc10_cuda.so && \
         {compiler} -g program.cpp -lc10_cuda -lc10 -l:libcuda.so.1 -o program"
    );
    Finished::successfully(&mut machine.shell(&script));
}

/// A machine that has the program. It is `None` if the test should return.
fn machine_with_cupti(release: &str) -> Option<Machine> {
    static FILES: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
        let machine = Machine::default();
        build(&machine, "unsigned long");
        BUILT.map(|name| machine.read(name))
    });
    if !have("g++") {
        return None;
    }
    let machine = Machine::with_cupti(release);
    for (name, bytes) in BUILT.iter().zip(&*FILES) {
        machine.write(&format!("{name}.copy"), bytes);
    }
    // A file that this process has had open for writing may be busy in another test's fork.
    let script = BUILT.map(|name| format!("install {name}.copy {name}"));
    Finished::successfully(&mut machine.shell(&script.join(" && ")));
    Some(machine)
}

fn machine() -> Option<Machine> {
    machine_with_cupti("13")
}

fn record(machine: &Machine, options: &str, steps: &str) -> Finished {
    Finished::successfully(&mut machine.sampler(&format!("{options} -- ./program {steps}")))
}

/// The number of the program's line whose comment is this word.
fn line(word: &str) -> usize {
    let comment = format!("// {word}");
    let mut lines = PROGRAM.lines();
    lines.position(|line| line.ends_with(&comment)).unwrap() + 1
}

/// The one row whose `field` is `value`.
#[track_caller]
fn row<'a>(rows: &'a [Value], field: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found: Vec<_> = rows.iter().filter(|row| row[field] == value).collect();
    assert_eq!(found.len(), 1, "{field} {value} in {rows:#?}");
    found[0]
}

fn tables(trace: &Decoded) -> Vec<Holdings> {
    records_of!(trace, Holdings)
}

/// Whether a trace's tables reach over this many ms.
fn has_tables_for(trace: &Decoded, ms: u64) -> bool {
    let times: Vec<u64> = tables(trace).iter().map(|table| table.time_ns).collect();
    let ends = times.iter().min().zip(times.iter().max());
    ends.is_some_and(|(first, last)| last - first >= ms * 1_000_000)
}
