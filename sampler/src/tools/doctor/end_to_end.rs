//! Records the built-in workload the way a user's program goes: injection, probe, socket, encoder.

use std::collections::HashSet;
use std::path::Path;

use wire::block::Unpacker;
use wire::{Batch, Content, Kind, Splitter};

use super::checklist::Checklist;
use super::settings::DoctorSettings;
use crate::system::isolated_child::{self, ChildOutput};
use crate::system::program;
use crate::tools::workload::{self, USED_RUNTIME};

pub fn check(settings: &DoctorSettings<'_>, checklist: &mut Checklist) {
    let sampler = std::env::current_exe().unwrap_or_default();
    let output = record_workload(settings, &sampler);
    let said = output.stderr.replace("sampler: ", "") + &output.failure.unwrap_or_default();
    let used_runtime = said.contains(USED_RUNTIME);
    let launched = workload::kernels_per_step() as usize + usize::from(used_runtime);
    let kernels = count_kernels(&output.stdout);

    let text = format!(
        "{} of the built-in workload's {launched} kernels reached a trace",
        kernels.all
    );
    if kernels.all != launched {
        let sampler = program::quote_word(sampler);
        let fix = match std::env::var_os("CUDA_INJECTION64_PATH") {
            Some(_) => "unset CUDA_INJECTION64_PATH".to_owned(),
            None => format!("{sampler} -- {sampler} workload    # and follow what it says"),
        };
        checklist.problem(
            "end to end",
            &format!("{text}: {}", said.trim().replace('\n', "; ")),
            &fix,
        );
        return;
    }
    checklist.ok("end to end", &text);

    if kernels.without_call > 0 {
        let text = format!(
            "{} of the kernels came without a launch call, so the causes \
                of gaps would be unknown",
            kernels.without_call
        );
        let fix = "sampler doctor --cupti PATH    # with the CUPTI of the \
            driver's own CUDA release";
        checklist.problem("calls", &text, fix);
    } else if used_runtime {
        checklist.ok(
            "calls",
            "launches through the driver and through CUDA's runtime are recorded",
        );
    } else {
        checklist.ok(
            "calls",
            "launches through the driver are recorded; no runtime was found to try",
        );
    }
}

/// Runs a sampler that writes the workload's trace to its stdout.
fn record_workload(settings: &DoctorSettings<'_>, sampler: &Path) -> ChildOutput {
    let output = isolated_child::run(|child| {
        child
            .args(settings.sampler_options())
            .args(["--quiet", "--out", "-", "--"])
            .arg(sampler);
        child.args(["workload", "--frames", "1", "--through-runtime"])
    });
    output.unwrap_or_else(|error| ChildOutput {
        stdout: Vec::new(),
        stderr: String::new(),
        failure: Some(error.to_string()),
    })
}

struct KernelCounts {
    all: usize,
    /// The number of kernels whose launch call is missing.
    without_call: usize,
}

fn count_kernels(mut trace: &[u8]) -> KernelCounts {
    let mut splitter = Splitter::default();
    let mut unpacker = Unpacker::default();
    let mut batch = Batch::default();
    let mut kernels = Vec::new();
    let mut calls = HashSet::new();
    while let Some(piece) = splitter.next_piece(&mut trace) {
        let Ok(frame) = piece.frame else { continue };
        let Ok(Content::Block(block)) = Content::parse(&frame) else {
            continue;
        };
        if unpacker.unpack(&block, &mut batch).is_err() {
            continue;
        }
        for event in &batch.events {
            if event.kind == Kind::Kernel {
                kernels.push(event.correlation);
            } else if event.kind == Kind::Call {
                calls.insert(event.correlation);
            }
        }
    }
    let without_call = kernels
        .iter()
        .filter(|correlation| !calls.contains(correlation))
        .count();
    KernelCounts {
        all: kernels.len(),
        without_call,
    }
}
