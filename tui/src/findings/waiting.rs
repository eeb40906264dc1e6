//! Why the GPU waits.

use trace::{Cause, Span, Tally, Total};
use wire::codes::CallClass;

use super::{Device, Finding};
use crate::describe;
use crate::units::{counted, duration, percent, share};

/// A longer gap is a pause in the program, and a shorter one is the cost of getting to the next launch.
const PAUSE_NS: u64 = 1_000_000;

/// Shorter gaps cannot be on purpose, however regular they are.
const SHORTEST_PACE_NS: u64 = 100_000;

const MIN_LAUNCH_GAPS: u64 = 100;

impl Device<'_> {
    /// The `host` time in gaps of one length, if that is nearly all: a program that keeps to a clock.
    fn pace(&self) -> Option<(u64, u64)> {
        let lengths: Vec<(u64, u64)> = self.totals.host_by_length().map(|time| (time.gap_ns, time.host_ns)).collect();
        let sum = |steps: &[(u64, u64)]| steps.iter().map(|&(_, ns)| ns).sum::<u64>();
        let peak = lengths.windows(3).max_by_key(|steps| sum(steps))?;
        let &(length, _) = peak.iter().max_by_key(|&&(_, ns)| ns)?;
        let repeats = sum(peak) / length.max(1) >= 5;
        (length >= SHORTEST_PACE_NS && repeats && share(sum(peak), sum(&lengths)) >= 0.8).then_some((length, sum(peak)))
    }

    fn host_ns_in_gaps(&self, lengths: std::ops::Range<u64>) -> u64 {
        self.totals
            .host_by_length()
            .map(|time| (time.gap_ns, time.host_ns))
            .filter(|(length, _)| lengths.contains(length))
            .map(|(_, ns)| ns)
            .total()
    }

    fn longest_gap(&self, wanted: impl Fn(&trace::Gap) -> bool) -> Option<Span> {
        self.totals.longest.iter().find(|gap| wanted(gap)).map(|gap| gap.span)
    }

    fn mean_work_ns(&self) -> u64 {
        let work = self.analysis.usual().work.iter().filter(|(key, _)| key.device == self.id);
        let (count, ns) =
            work.fold((0, 0), |sum, (_, it)| (sum.0 + it.durations.count(), sum.1 + it.durations.total_ns()));
        ns / count.max(1)
    }
}

pub fn cpu_bound(device: Device<'_>) -> Option<Finding> {
    let (idle, between_launches) = (&device.totals.idle, device.host_ns_in_gaps(0..PAUSE_NS));
    if device.share(between_launches) < 0.25 || device.totals.gap_count < MIN_LAUNCH_GAPS || device.pace().is_some() {
        return None;
    }
    let (host_ns, own_ns, launching) = (idle.causes[Cause::Host], idle.own_code_ns(), idle.in_calls(CallClass::LAUNCH));
    let range = idle.own_code().max_by_key(|&(range, ns)| (ns, range)).and_then(|(range, _)| range);
    let place = range.map_or(String::new(), |_| format!(", most{}", device.place(range)));
    let mut text = format!(
        "CPU-bound: GPU {} waits for the CPU {}. Of that, {} is the program's own code between launches{place}, and {} \
         is launch calls. The mean kernel runs {}.",
        device.id,
        device.share_text(host_ns),
        percent(share(own_ns, host_ns)),
        percent(share(launching, host_ns)),
        duration(device.mean_work_ns()),
    );
    if share(between_launches, host_ns) < 0.8 {
        text += &format!(" Without pauses and gaps after waits, it is {}.", percent(device.share(between_launches)));
    }
    let next_step = "Launch less often: capture the step in a CUDA graph, fuse kernels, or use larger batches.";
    Some(Finding::new("cpu_bound", device.share(between_launches), text, next_step))
}

pub fn synchronisation(device: Device<'_>) -> Option<Finding> {
    let mut waits = Tally::default();
    device.totals.after_waits().for_each(|(_, tally)| waits.merge(&tally));
    if !device.matters(waits.count, waits.total_ns, 0.1) || waits.count < 5 {
        return None;
    }
    let name = |name| describe::quoted(device.analysis.names.short(name));
    let describe = |(trace::WaitSite { wait, before }, tally): (trace::WaitSite, Tally)| {
        let before = before.map_or(String::new(), |before| format!(" after {}", name(before)));
        let text = format!("{}{}{before}{}", name(wait.call), device.place(wait.range), device.rate_text(tally.count));
        (std::cmp::Reverse(tally.total_ns), text)
    };
    let sites = device.totals.after_waits().filter(|(_, tally)| share(tally.total_ns, waits.total_ns) >= 0.01);
    let mut sites: Vec<_> = sites.map(describe).collect();
    sites.sort_unstable();
    let part = |(index, (ns, text)): (usize, (std::cmp::Reverse<u64>, String))| {
        let part = share(ns.0, waits.total_ns);
        (index == 0 || part >= 0.15).then(|| format!("{} follows {text}", percent(part)))
    };
    let sites: Vec<String> = sites.into_iter().enumerate().filter_map(part).take(2).collect();
    let mut text = format!(
        "Waiting on synchronisation: GPU {} runs dry {} and then idles {} on average, {}.",
        device.id,
        counted(waits.count, "time"),
        duration(waits.mean_ns()?),
        device.share_text(waits.total_ns),
    );
    if !sites.is_empty() {
        text += &format!(" Of that, {}.", sites.join(", and "));
    }
    let next_step = "Queue the next work before you wait, and read results back less often (.item(), .cpu()). \
                     A loop that waits for its next input needs no change.";
    Some(
        Finding::new("synchronisation", device.share(waits.total_ns), text, next_step)
            .at(device.longest_gap(|gap| gap.after_wait.is_some())),
    )
}

pub fn pauses(device: Device<'_>) -> Option<Finding> {
    let (length, ns) = match device.pace() {
        Some((length, ns)) => (format!("regular pauses of about {}", duration(length)), ns),
        None => (format!("pauses of over {}", duration(PAUSE_NS)), device.host_ns_in_gaps(PAUSE_NS..u64::MAX)),
    };
    if device.share(ns) < 0.25 {
        return None;
    }
    let text = format!(
        "The program gives GPU {} nothing to do {}, in {length}. Its launching thread is in: {}.",
        device.id,
        device.share_text(ns),
        describe::host_shares(&device.totals.idle, &device.analysis.names, 2),
    );
    let next_step =
        "If it keeps a pace on purpose, the GPU has room to spare. If not, prepare inputs on another thread.";
    let moment = device.longest_gap(|gap| gap.after_wait.is_none() && gap.causes.largest() == Cause::Host);
    Some(Finding::new("pauses", device.share(ns), text, next_step).at(moment))
}

pub fn short_kernels(device: Device<'_>) -> Option<Finding> {
    let (queued_ns, gaps) = (device.totals.idle.causes[Cause::Launch], device.totals.gap_count);
    // The driver takes a few µs between queued kernels. More has another cause.
    if device.share(queued_ns) < 0.25 || gaps < MIN_LAUNCH_GAPS || queued_ns / gaps > 20_000 {
        return None;
    }
    let text = format!(
        "Short kernels: GPU {} spends {} between kernels that were already queued, {} a gap. The mean kernel runs {}.",
        device.id,
        device.share_text(queued_ns),
        duration(queued_ns / gaps),
        duration(device.mean_work_ns()),
    );
    Some(Finding::new("short_kernels", device.share(queued_ns), text, "Fuse kernels, or give each more work."))
}

pub fn profiler(device: Device<'_>) -> Option<Finding> {
    let ns = device.totals.idle.causes[Cause::Profiler];
    let text = format!("The profiler itself kept GPU {} waiting {}.", device.id, device.share_text(ns));
    let finding = Finding::new("profiler", device.share(ns), text, "Record for longer, or without counters.");
    (finding.weight >= 0.1).then(|| finding.at(device.longest_gap(|gap| gap.causes[Cause::Profiler] > 0)))
}

/// Idle time without a cause must not pass for all being well.
pub fn unexplained(device: Device<'_>) -> Option<Finding> {
    let (ns, usual) = (device.totals.idle.causes[Cause::Unknown], device.analysis.usual());
    let (why, next_step) = match usual.has_launches {
        true => (describe::cause(Cause::Unknown), "Judge a part that is whole with --from and --to."),
        false => ("the trace has no launch calls", "Record with sampler, or with the CUDA calls traced too."),
    };
    let text = format!("What GPU {} does or waits for is unknown {}: {why}.", device.id, device.share_text(ns));
    (device.share(ns) >= 0.25).then(|| Finding::new("unexplained", 0.0, text, next_step))
}
