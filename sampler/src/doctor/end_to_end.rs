//! Records the built-in workload the way a user's program goes: injection, probe, socket, encoder.

use std::collections::HashSet;

use wire::block::Unpacker;
use wire::{Batch, Content, Kind, Splitter};

use super::{Doctor, Findings};
use crate::workload::{KERNELS_PER_FRAME, USED_RUNTIME};
use crate::{command, throwaway};

pub fn check(doctor: &Doctor, findings: &mut Findings) {
    let sampler = std::env::current_exe().unwrap_or_default();
    let remains = throwaway::run(|child| {
        child.args(doctor.options()).args(["--quiet", "--out", "-", "--"]).arg(&sampler);
        child.args(["workload", "--frames", "1", "--through-runtime"])
    });
    let (trace, said) = match remains {
        Ok(it) => (it.stdout, [it.stderr.replace("sampler: ", ""), it.failure.unwrap_or_default()].concat()),
        Err(error) => (Vec::new(), error.to_string()),
    };
    let used_runtime = said.contains(USED_RUNTIME);
    let launched = KERNELS_PER_FRAME as usize + usize::from(used_runtime);
    let (kernels, without_call) = count_kernels(&trace);
    let text = format!("{kernels} of the built-in workload's {launched} kernels reached a trace");
    if kernels != launched {
        let sampler = command::quoted(&[sampler.into()]);
        let fix = match std::env::var_os("CUDA_INJECTION64_PATH") {
            Some(_) => "unset CUDA_INJECTION64_PATH".to_owned(),
            None => format!("{sampler} -- {sampler} workload    # and follow what it says"),
        };
        return findings.problem("end to end", &format!("{text}: {}", said.trim().replace('\n', "; ")), &fix);
    }
    findings.ok("end to end", &text);
    match (without_call, used_runtime) {
        (0, true) => findings.ok("calls", "launches through the driver and through CUDA's runtime are recorded"),
        (0, false) => findings.ok("calls", "launches through the driver are recorded; no runtime was found to try"),
        _ => findings.problem(
            "calls",
            &format!(
                "{without_call} of the kernels came without a launch call, so the causes of gaps would be unknown"
            ),
            "sampler doctor --cupti PATH    # with the CUPTI of the driver's own CUDA release",
        ),
    }
}

/// All kernels, and those whose launch call is missing.
fn count_kernels(mut trace: &[u8]) -> (usize, usize) {
    let (mut splitter, mut unpacker, mut batch) = (Splitter::default(), Unpacker::default(), Batch::default());
    let (mut kernels, mut calls) = (Vec::new(), HashSet::new());
    while let Some(piece) = splitter.next_piece(&mut trace) {
        if let Some(Ok(Content::Block(block))) = piece.frame.ok().map(|frame| Content::parse(&frame))
            && unpacker.unpack(&block, &mut batch).is_ok()
        {
            let ids_of = |kind| batch.events.iter().filter(move |it| it.kind == kind).map(|event| event.correlation);
            kernels.extend(ids_of(Kind::Kernel));
            calls.extend(ids_of(Kind::Call));
        }
    }
    (kernels.len(), kernels.iter().filter(|id| !calls.contains(id)).count())
}
