//! The findings about why a GPU waits.

use std::ops::Range;

use trace::{Cause, Gap, HostTime, Span, Tally, Total, WaitSite};
use wire::codes::CallClass;

use super::evidence::{Evidence, GpuEvidence};
use super::finding::Finding;
use crate::describe;
use crate::units::{counted, duration, percent, share};

/// A longer gap is a pause in the program, and a shorter one is the cost of getting to the next
/// launch.
const PAUSE_NS: u64 = 1_000_000;

/// Shorter gaps cannot be on purpose, however regular they are.
const MIN_PACED_GAP_NS: u64 = 100_000;

/// Fewer gaps say nothing about the cost of launching.
const MIN_LAUNCH_GAPS: u64 = 100;

/// The driver takes a few µs between queued kernels. A longer mean gap has another cause.
const MAX_QUEUED_GAP_NS: u64 = 20_000;

/// Reports a GPU that waits in many short gaps for its next launch.
pub fn cpu_bound(gpu: GpuEvidence) -> Option<Finding> {
    let short_gaps_ns = host_ns_in_gaps(gpu, 0..PAUSE_NS);
    let short_gaps_share = gpu.share(short_gaps_ns);
    if short_gaps_share < 0.25
        || gpu.totals.gap_count < MIN_LAUNCH_GAPS
        || regular_pauses(gpu).is_some()
    {
        return None;
    }

    let idle = &gpu.totals.idle;
    let host_ns = gpu.idle_ns(Cause::Host);
    let place = match idle.own_code().max_by_key(|&(range, ns)| (ns, range)) {
        Some((range @ Some(_), _)) => format!(", most{}", gpu.place(range)),
        _ => String::new(),
    };
    let mut text = format!(
        "CPU-bound: GPU {} waits for the CPU {}. Of that, {} is the program's own code between \
         launches{place}, and {} is launch calls. The mean kernel runs {}.",
        gpu.id,
        gpu.share_text(host_ns),
        percent(share(idle.own_code_ns(), host_ns)),
        percent(share(idle.in_calls(CallClass::LAUNCH), host_ns)),
        duration(mean_work_ns(gpu)),
    );
    if share(short_gaps_ns, host_ns) < 0.8 {
        text += &format!(
            " Without pauses and gaps after waits, it is {}.",
            percent(short_gaps_share)
        );
    }
    let advice =
        "Launch less often: capture the step in a CUDA graph, fuse kernels, or use larger batches.";
    Some(Finding::new("cpu_bound", short_gaps_share, text, advice))
}

/// Reports a GPU that runs dry because the host waited for it before queueing more.
pub fn synchronisation(gpu: GpuEvidence) -> Option<Finding> {
    let mut gaps = Tally::default();
    for (_, tally) in gpu.totals.after_waits() {
        gaps.merge(&tally);
    }
    if gaps.count < 5 || !gpu.matters(gaps.count, gaps.total_ns, 0.1) {
        return None;
    }

    let mut text = format!(
        "Waiting on synchronisation: GPU {} runs dry {} and then idles {} on average, {}.",
        gpu.id,
        counted(gaps.count, "time"),
        duration(gaps.mean_ns()?),
        gpu.share_text(gaps.total_ns),
    );
    let main_waits = describe_main_waits(gpu, gaps.total_ns);
    if !main_waits.is_empty() {
        text += &format!(" Of that, {}.", main_waits.join(", and "));
    }
    let advice = "Queue the next work before you wait, and read results back less often \
                  (.item(), .cpu()). A loop that waits for its next input needs no change.";
    let moment = longest_gap(gpu, |gap| gap.after_wait.is_some());
    Some(Finding::new("synchronisation", gpu.share(gaps.total_ns), text, advice).at(moment))
}

/// A place where the host waits for the GPU, in words.
struct DescribedWait {
    text: String,
    /// The idle time that follows the waits there.
    idle_ns: u64,
}

/// Names the wait that most of `all_idle_ns` follow, and a second one if that has a fair share too.
fn describe_main_waits(gpu: GpuEvidence, all_idle_ns: u64) -> Vec<String> {
    let mut waits = Vec::new();
    for (WaitSite { wait, before }, tally) in gpu.totals.after_waits() {
        if share(tally.total_ns, all_idle_ns) >= 0.01 {
            let call = gpu.run.quoted(wait.call);
            let work = before.map_or(String::new(), |before| {
                format!(" after {}", gpu.run.quoted(before))
            });
            let text = format!(
                "{call}{}{work}{}",
                gpu.place(wait.range),
                gpu.rate_text(tally.count)
            );
            waits.push(DescribedWait {
                text,
                idle_ns: tally.total_ns,
            });
        }
    }
    waits.sort_unstable_by(|a, b| b.idle_ns.cmp(&a.idle_ns).then_with(|| a.text.cmp(&b.text)));

    let mut phrases = Vec::new();
    for wait in waits.iter().take(2) {
        let idle_share = share(wait.idle_ns, all_idle_ns);
        if phrases.is_empty() || idle_share >= 0.15 {
            phrases.push(format!("{} follows {}", percent(idle_share), wait.text));
        }
    }
    phrases
}

/// Reports long or regular gaps in which the program launches nothing.
pub fn pauses(gpu: GpuEvidence) -> Option<Finding> {
    let regular = regular_pauses(gpu);
    let ns = match regular {
        Some(pauses) => pauses.host_ns,
        None => host_ns_in_gaps(gpu, PAUSE_NS..u64::MAX),
    };
    if gpu.share(ns) < 0.25 {
        return None;
    }

    let pauses = match regular {
        Some(pauses) => format!("regular pauses of about {}", duration(pauses.gap_ns)),
        None => format!("pauses of over {}", duration(PAUSE_NS)),
    };
    let text = format!(
        "The program gives GPU {} nothing to do {}, in {pauses}. Its launching thread is in: {}.",
        gpu.id,
        gpu.share_text(ns),
        describe::host_shares(&gpu.totals.idle, &gpu.run.names, 2),
    );
    let advice = "If it keeps a pace on purpose, the GPU has room to spare. \
                  If not, prepare inputs on another thread.";
    let moment = longest_gap(gpu, |gap| {
        gap.after_wait.is_none() && gap.causes.largest() == Cause::Host
    });
    Some(Finding::new("pauses", gpu.share(ns), text, advice).at(moment))
}

/// Reports kernels so short that the driver's time between them matters.
pub fn short_kernels(gpu: GpuEvidence) -> Option<Finding> {
    let queued_ns = gpu.idle_ns(Cause::Launch);
    let gap_count = gpu.totals.gap_count;
    if gpu.share(queued_ns) < 0.25
        || gap_count < MIN_LAUNCH_GAPS
        || queued_ns / gap_count > MAX_QUEUED_GAP_NS
    {
        return None;
    }

    let text = format!(
        "Short kernels: GPU {} spends {} between kernels that were already queued, {} a gap. \
         The mean kernel runs {}.",
        gpu.id,
        gpu.share_text(queued_ns),
        duration(queued_ns / gap_count),
        duration(mean_work_ns(gpu)),
    );
    let advice = "Fuse kernels, or give each more work.";
    Some(Finding::new(
        "short_kernels",
        gpu.share(queued_ns),
        text,
        advice,
    ))
}

/// Reports idle time that the recording itself caused.
pub fn profiler(gpu: GpuEvidence) -> Option<Finding> {
    let ns = gpu.idle_ns(Cause::Profiler);
    if gpu.share(ns) < 0.1 {
        return None;
    }

    let text = format!(
        "The profiler itself kept GPU {} waiting {}.",
        gpu.id,
        gpu.share_text(ns)
    );
    let advice = "Record for longer, or without counters.";
    let moment = longest_gap(gpu, |gap| gap.causes[Cause::Profiler] > 0);
    Some(Finding::new("profiler", gpu.share(ns), text, advice).at(moment))
}

/// Reports much idle time without a known cause, which must not pass for all being well.
pub fn unexplained(gpu: GpuEvidence) -> Option<Finding> {
    let ns = gpu.idle_ns(Cause::Unknown);
    // The edges of turns have no cause only because the recording pauses there.
    if gpu.share(ns.saturating_sub(gpu.totals.turn_edges_ns)) < 0.25 {
        return None;
    }

    let why;
    let advice;
    if gpu.run.usual().has_launches {
        why = describe::cause(Cause::Unknown);
        advice = "Judge a part that is whole with --from and --to.";
    } else {
        why = "the trace has no launch calls";
        advice = "Record with sampler, or with the CUDA calls traced too.";
    }
    let text = format!(
        "What GPU {} does or waits for is unknown {}: {why}.",
        gpu.id,
        gpu.share_text(ns)
    );
    Some(Finding::new("unexplained", 0.0, text, advice))
}

/// Reports that a link left calls out. No GPU is judged then, which must not pass for all being
/// well.
pub fn reduced(run: &Evidence) -> Option<Finding> {
    if !run.usual().lacks_calls {
        return None;
    }

    let text = "The link had no room for every event, so why the GPU waits is not judged here.";
    let advice = "Open the file that the sampler wrote beside the link, which has everything.";
    Some(Finding::new("reduced", 0.0, text.into(), advice))
}

/// Finds the gaps of about one length, if they hold nearly all the time in which the GPU waits for
/// the host. A program that keeps to a clock has them.
fn regular_pauses(gpu: GpuEvidence) -> Option<HostTime> {
    let by_length: Vec<HostTime> = gpu.totals.host_by_length().collect();
    let peak = by_length
        .windows(3)
        .max_by_key(|lengths| sum_host_ns(lengths))?;
    let gap_ns = peak.iter().max_by_key(|length| length.host_ns)?.gap_ns;
    let host_ns = sum_host_ns(peak);

    let is_regular = gap_ns >= MIN_PACED_GAP_NS
        && host_ns / gap_ns >= 5
        && share(host_ns, sum_host_ns(&by_length)) >= 0.8;
    if is_regular {
        Some(HostTime { gap_ns, host_ns })
    } else {
        None
    }
}

fn sum_host_ns(lengths: &[HostTime]) -> u64 {
    lengths.iter().map(|length| length.host_ns).total()
}

/// Adds up the time in which the GPU waits for the host, in gaps of these lengths.
fn host_ns_in_gaps(gpu: GpuEvidence, gap_ns: Range<u64>) -> u64 {
    let lengths = gpu
        .totals
        .host_by_length()
        .filter(|length| gap_ns.contains(&length.gap_ns));
    lengths.map(|length| length.host_ns).total()
}

fn longest_gap(gpu: GpuEvidence, is_wanted: impl Fn(&Gap) -> bool) -> Option<Span> {
    gpu.totals
        .longest
        .iter()
        .find(|gap| is_wanted(gap))
        .map(|gap| gap.span)
}

fn mean_work_ns(gpu: GpuEvidence) -> u64 {
    let mut all = Tally::default();
    for (_, work) in gpu
        .run
        .usual()
        .work
        .iter()
        .filter(|(key, _)| key.device == gpu.id)
    {
        all.merge(&work.durations.tally());
    }
    all.total_ns / all.count.max(1)
}
