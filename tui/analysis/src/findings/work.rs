//! The findings about the kernels that take the time.

use trace::{DetailKey, NameId, Total};
use wire::Kind;

use super::evidence::GpuEvidence;
use super::finding::Finding;
use crate::model::Places;
use crate::units::{counted, duration, percent, share};

pub const COMMUNICATION: &str = "communication";
pub const DOMINANT_KERNEL: &str = "dominant_kernel";

/// Tuning a kernel gains little unless kernels run for this share of the time.
const MIN_COMPUTING_SHARE: f64 = 0.7;

/// Parts of the names of the kernels of cuBLAS, cuDNN, NVIDIA's other libraries and PyTorch.
const LIBRARY_PARTS: [&str; 20] = [
    "cublas",
    "cudnn",
    "cusparse",
    "cusolver",
    "cutlass::Kernel",
    "xmma",
    "nvjet",
    "gemv2",
    "gemvx::",
    "gemvNSP",
    "gemmk1",
    "gemmSN_",
    "splitKreduce",
    "implicit_convolve",
    "winograd",
    "regular_fft",
    "vector_fft",
    "at::native::",
    "pytorch_flash::",
    "fmha_cutlass",
];

/// The libraries also name kernels after the GPUs that they are for.
const LIBRARY_PREFIXES: [&str; 7] = [
    "maxwell_", "pascal_", "volta_", "turing_", "ampere_", "hopper_", "trt_",
];

/// Whether a kernel, by its demangled name, is one that the user cannot change.
pub fn is_of_library(name: &str) -> bool {
    LIBRARY_PARTS.iter().any(|part| name.contains(part))
        || LIBRARY_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// Whether a GPU spends so much of its time in kernels that they are what to tune.
pub fn mostly_computes(gpu: GpuEvidence) -> bool {
    let work = gpu.run.usual().work.iter();
    let kernels = work.filter(|(key, _)| key.device == gpu.id && key.kind == Kind::Kernel);
    let kernel_ns = kernels.map(|(_, work)| work.durations.total_ns()).total();
    let computing_ns = kernel_ns.min(gpu.totals.busy_ns - gpu.totals.communication_ns);
    gpu.share(computing_ns) >= MIN_COMPUTING_SHARE
}

/// Gives a finding about a kernel the line that launches most of its `wanted` time.
pub fn at_launch(
    gpu: GpuEvidence,
    name: NameId,
    wanted: impl Fn(&DetailKey) -> bool,
    finding: Finding,
) -> Finding {
    let names = &gpu.run.names;
    let mut places = Places::default();
    for (key, work) in gpu.run.usual().details(name) {
        if key.device == gpu.id && wanted(&key) {
            places.add(names, key.stack, work.durations.total_ns() as f64);
        }
    }
    finding.in_stack(places.main(names).map(|place| place.stack))
}

/// Reports a kernel of the user's that takes most of the kernel time of a busy GPU.
pub fn dominant_kernel(gpu: GpuEvidence) -> Option<Finding> {
    let kernels = gpu.run.usual().work_by(|key| {
        let is_ours = key.device == gpu.id && key.kind == Kind::Kernel;
        if is_ours { Some(key.name) } else { None }
    });
    if kernels.len() < 2 || !mostly_computes(gpu) {
        return None;
    }

    let (name, top) = &kernels[0];
    let all_ns = kernels
        .iter()
        .map(|(_, work)| work.durations.total_ns())
        .total();
    let kernel_share = share(top.durations.total_ns(), all_ns);
    if kernel_share < 0.5
        || is_of_library(gpu.run.names.full(*name))
        || wire::is_collective(gpu.run.names.raw(*name))
    {
        return None;
    }

    let text = format!(
        "One kernel dominates: {} takes {} of the kernel time on GPU {}, in {} of {} at the \
            median.",
        gpu.run.quoted(*name),
        percent(kernel_share),
        gpu.id,
        counted(top.durations.count(), "run"),
        duration(top.durations.median()?),
    );
    let advice = "Tune this kernel first. Its launch shapes: gptui kernels --by shape.";
    let weight = gpu.share(top.durations.total_ns()).min(1.0);
    let finding = Finding::new(DOMINANT_KERNEL, weight, text, advice).at(top.slowest);
    Some(at_launch(gpu, *name, |_| true, finding))
}

/// Reports time in which a GPU runs nothing but collectives.
pub fn communication(gpu: GpuEvidence) -> Option<Finding> {
    let ns = gpu.totals.communication_ns;
    if gpu.share(ns) < 0.15 {
        return None;
    }

    let text = format!(
        "GPU {} runs only communication kernels {}. They look busy while they wait for their \
            peers.",
        gpu.id,
        gpu.share_text(ns)
    );
    let advice = if gpu.run.company.meets {
        "Overlap it with compute, or send less."
    } else {
        "Open all ranks' recordings together, to see whether one is late. If none is, overlap it \
         with compute."
    };
    let gain = gpu.gain_by_replay(&|part, replay| {
        for (position, work) in part.excerpt.work.iter().enumerate() {
            if work.communicates {
                replay.remove_work(position);
            }
        }
    });
    let finding = Finding::new(COMMUNICATION, gpu.share(ns), text, advice).gaining(gain);

    let collectives = gpu.run.usual().work_by(|key| {
        let is_ours = key.device == gpu.id && wire::is_collective(gpu.run.names.raw(key.name));
        is_ours.then_some(key.name)
    });
    Some(match collectives.first() {
        Some(&(name, _)) => at_launch(gpu, name, |_| true, finding),
        None => finding,
    })
}
