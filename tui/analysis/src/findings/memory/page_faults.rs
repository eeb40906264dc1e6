//! The finding `page_faults`: a kernel waits for pages of managed memory.

use std::collections::BTreeMap;

use trace::{FaultTime, NameId, Total};
use wire::Kind;

use crate::findings::evidence::GpuEvidence;
use crate::findings::finding::Finding;
use crate::model::Places;
use crate::units::{self, percent, share};

/// The least share of the time for which the faults are told.
const MIN_SHARE: f64 = 0.02;

/// Reports the kernel that waits most for its pages.
pub fn page_faults(gpu: GpuEvidence) -> Option<Finding> {
    let usual = gpu.run.usual();
    let names = &gpu.run.names;
    let mut faulting: Vec<_> = usual.paging.kernels.iter().collect();
    faulting.retain(|(key, _)| key.device == gpu.id);
    faulting.sort_by_key(|(key, time)| (time.last_launch.start, **key));
    let mut by_name = BTreeMap::<NameId, FaultTime>::new();
    for (key, time) in &faulting {
        let sum = by_name.entry(key.name).or_default();
        sum.ns = sum.ns.saturating_add(time.ns);
        sum.last_launch = time.last_launch;
    }
    let all_ns = by_name.values().map(|time| time.ns).total();
    let (&name, top) = by_name.iter().max_by_key(|(_, time)| time.ns)?;
    if gpu.share(all_ns) < MIN_SHARE {
        return None;
    }

    let is_ours = |kind, device| matches!(kind, Kind::Kernel | Kind::Graph) && device == gpu.id;
    let kernel_ns: BTreeMap<NameId, u64> = usual
        .work_by(|key| is_ours(key.kind, key.device).then_some(key.name))
        .into_iter()
        .map(|(name, work)| (name, work.durations.total_ns()))
        .collect();
    let waiting_share = |name: &NameId| {
        let both = by_name.get(name).zip(kernel_ns.get(name));
        both.map_or(0.0, |(waited, &ran_ns)| share(waited.ns, ran_ns).min(1.0))
    };

    let moved = usual.paging.devices.get(&gpu.id)?;
    let text = format!(
        "Page faults hold kernels up {}, most of all {}, which waits for managed memory for {} of its \
         time. In all, {} move to GPU {} and {} back to the host{}.",
        gpu.share_text(all_ns),
        gpu.run.quoted(name),
        percent(waiting_share(&name)),
        units::bytes(moved.to_gpu_bytes),
        gpu.id,
        units::bytes(moved.to_host_bytes),
        per_step_text(gpu, moved.to_gpu_bytes),
    );
    let advice = if moved.to_host_bytes >= moved.to_gpu_bytes / 2 {
        "The pages go back and forth. Keep the data on the GPU and copy out what the host needs, or \
         move it in one piece with cudaMemPrefetchAsync."
    } else {
        "Move the data in one piece before the kernel, with cudaMemPrefetchAsync."
    };
    // A loop that keeps a pace gains nothing, although its steps end sooner.
    let gain = gpu.gain_by_replay(&|part, replay| {
        for (position, work) in part.excerpt.work.iter().enumerate() {
            let waited_ns = work.span.duration() as f64 * waiting_share(&work.name);
            replay.shorten_work(position, waited_ns as u64);
        }
    });

    let mut places = Places::default();
    for (key, time) in faulting.iter().filter(|(key, _)| key.name == name) {
        places.add(names, key.stack, time.ns as f64);
    }
    let finding = Finding::new("page_faults", gpu.share(all_ns).min(1.0), text, advice);
    let stack = places.main(names).map(|place| place.stack);
    Some(
        finding
            .at(Some(top.last_launch))
            .in_stack(stack)
            .gaining(gain.filter(|gain| gain.share >= MIN_SHARE / 2.0)),
    )
}

/// Says how much moves to the GPU in a step, such as ` (16.0 MiB a step)`. It is empty without steps.
fn per_step_text(gpu: GpuEvidence, bytes: u64) -> String {
    match gpu.per_step(bytes) {
        Some(bytes) => format!(" ({} to the GPU a step)", units::bytes(bytes as u64)),
        None => String::new(),
    }
}
