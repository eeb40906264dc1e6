//! The findings about what the host does while the GPU waits for it.

use trace::Stack;

use super::trial::{MIN_GENERAL_GAIN, MIN_SINGLE_PAUSE_NS, Suspect, Trial, charge};
use crate::code::words;
use crate::findings::finding::Finding;
use crate::model::{Activity, HostCost, Mend, Place, Share};
use crate::text;
use crate::units::{duration, percent};

/// Functions of PyTorch's DataLoader that start and stop its workers.
const WORKER_LIFE_FUNCTIONS: [&str; 2] = ["_get_iterator", "_shutdown_workers"];

/// Makes the mend that takes out the `wanted` host time.
pub fn removing<'a>(wanted: impl Fn(&Share) -> bool + 'a) -> Box<Mend<'a>> {
    Box::new(move |part, replay| part.host.remove(replay, &wanted))
}

/// Tries the `wanted` host time, and has `describe` word the finding if it matters.
pub fn try_host_time<'a>(
    trial: Trial<'a>,
    wanted: impl Fn(&Share) -> bool + 'a,
    describe: impl FnOnce(&HostCost) -> Finding,
) -> Option<Suspect<'a>> {
    let cost = trial.model.host_cost(&wanted);
    let verdict = trial.by_gain_or_pauses(removing(wanted), &cost.pauses)?;
    // A thread that is blocked while the GPU works may be waiting for that work, which no mend takes
    // out. So the gain is held near the idle time, with room for what follows from each pause.
    let verdict = verdict.at_most(cost.idle_ns.saturating_add(cost.idle_ns / 2));
    Some(trial.convict(verdict, located(trial, &cost, describe(&cost))))
}

/// Gives a finding the longest pause of its cost, and the main line unless it has one.
pub fn located(trial: Trial<'_>, cost: &HostCost, finding: Finding) -> Finding {
    let stack = finding.stack.clone();
    let stack = stack.or_else(|| Some(cost.main_place(trial.names)?.stack));
    finding.in_stack(stack).at(cost.pauses.longest())
}

/// Says what a cost does, in words that follow its subject.
pub fn keeps_waiting(trial: Trial<'_>, cost: &HostCost) -> String {
    format!(
        "keeps GPU {} waiting {}: {}",
        trial.gpu.id,
        trial.gpu.share_text(cost.idle_ns),
        cost.pauses.describe("pause")
    )
}

/// Names the work that most of a cost comes right before, in a sentence that may be empty.
fn before_work(trial: Trial<'_>, cost: &HostCost) -> String {
    match cost.main_next_work() {
        Some((name, fraction)) if fraction >= 0.5 => {
            let name = trial.gpu.run.quoted(name);
            format!(" Of that, {} comes right before {name}.", percent(fraction))
        }
        _ => String::new(),
    }
}

/// Whether a stack has a function with one of `parts` in its name.
pub fn has_function(stack: &Stack, parts: &[&str]) -> bool {
    let mut entries = stack.entries().iter();
    entries.any(|entry| parts.iter().any(|part| entry.function.contains(part)))
}

/// The fraction of a cost that is under a function with one of `parts` in its name.
fn fraction_under(trial: Trial<'_>, cost: &HostCost, parts: &[&str]) -> f64 {
    cost.fraction(|share| {
        share
            .stack
            .is_some_and(|stack| has_function(trial.names.stack(stack), parts))
    })
}

/// Reports Python's garbage collector.
pub fn garbage_collection(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::CollectingGarbage;
    try_host_time(trial, wanted, |cost| {
        let text = format!("Garbage collection {}.", keeps_waiting(trial, cost));
        let advice = "Call gc.freeze() after start-up, so that Python skips the objects which \
                      stay, or collect less often.";
        charge("garbage_collection", text, advice)
    })
}

/// Reports a data loader that does not keep up.
pub fn data_loading(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let in_workers = |share: &Share| share.activity == Activity::InWorkers;
    let wanted = move |share: &Share| in_workers(share) || share.activity == Activity::LoadingData;
    try_host_time(trial, wanted, |cost| {
        let mut text = format!("Loading data {}.", keeps_waiting(trial, cost));
        let mut stack = None;
        let advice;
        if fraction_under(trial, cost, &WORKER_LIFE_FUNCTIONS) - cost.fraction(in_workers) >= 0.5 {
            text += " Most of that goes to starting and stopping the loader's workers.";
            advice = "Keep the workers from one epoch to the next (persistent_workers=True).";
        } else if cost.fraction(in_workers) >= 0.25
            && let Some(place) = cost.places(trial.names, in_workers).main(trial.names)
        {
            text += &format!(
                " The program waits for its worker processes, which spend {} of their time at \
                 this line.",
                percent(place.fraction)
            );
            stack = Some(place.stack);
            advice = "Make this line cheaper, do its work ahead of time or on the GPU, or add \
                      workers (num_workers).";
        } else {
            advice = "Make the loading cheaper, or give it to more worker processes \
                      (num_workers), which load the next batch while the GPU works.";
        }
        charge("data_loading", text, advice).in_stack(stack)
    })
}

/// Reports a thread that keeps Python's lock from the one that launches.
pub fn gil(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::WaitingForGil;
    try_host_time(trial, wanted, |cost| {
        let text = format!(
            "Another Python thread {}. Python runs one thread at a time, and that one holds its \
             lock (the GIL) while the thread that feeds the GPU needs it.",
            keeps_waiting(trial, cost)
        );
        let advice = "Move that thread's work to another process (multiprocessing), or give it \
                      less to do.";
        charge("gil", text, advice)
    })
}

/// Reports kernels that are compiled or loaded while the program runs.
pub fn compilation(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::Compiling;
    try_host_time(trial, wanted, |cost| {
        let text = format!(
            "Compiling and loading kernels {}.{}",
            keeps_waiting(trial, cost),
            before_work(trial, cost),
        );
        let is_torch = cost.fraction(|share| {
            let entries = share.stack.map(|stack| trial.names.stack(stack).entries());
            let mut entries = entries.into_iter().flatten();
            entries.any(|entry| entry.file.contains("torch/_dynamo/"))
        });
        let is_of_cudnn = |(name, _)| trial.names.raw(name).contains("cudnn");
        let advice = if is_torch >= 0.25 {
            "torch.compile compiles again for each new shape or constant. Pad the inputs to one \
             shape, or pass dynamic=True. TORCH_LOGS=recompiles says what changed."
        } else if cost.main_next_work().is_some_and(is_of_cudnn) {
            "cuDNN prepares a kernel anew for each shape of its inputs. Pad them to a few fixed \
             shapes. For attention, torch.backends.cuda.enable_cudnn_sdp(False) avoids it."
        } else {
            "Compile each kernel once, before the loop. Keep the shapes of inputs fixed, and pass \
             values that change as arguments."
        };
        charge("compilation", text, advice)
    })
}

/// Reports long stretches of host code that are of no known kind.
pub fn pauses<'a>(trial: Trial<'a>, earlier: &[Suspect<'a>]) -> Option<Suspect<'a>> {
    let wanted = |share: &Share| share.activity == Activity::HostCode;
    let cost = trial.model.host_cost(wanted);
    let long_ns = cost
        .pauses
        .ns_from(MIN_SINGLE_PAUSE_NS.max(trial.step_ns()));
    let verdict = if long_ns > 0 {
        trial.by_delay(removing(wanted), long_ns)?
    } else {
        trial.by_gain(removing(wanted), MIN_GENERAL_GAIN, earlier)?
    };

    let mut text = format!("Host code {}.", keeps_waiting(trial, &cost));
    text += &before_work(trial, &cost);
    let advice = match cost.main_place(trial.names) {
        Some(place) if cost.has_own_stacks() => {
            text += &describe_line(&cost, &place);
            "Make this code faster, or run it ahead of time or in another process, so that the \
             GPU has work meanwhile."
        }
        Some(_) => {
            text += " That code has no stack, so this line is only the next CUDA call after it.";
            "Find the slow code before this call. Make it faster, or run it on another thread, so \
             that the GPU has work meanwhile."
        }
        None => {
            text += &trial.main_range_text();
            "Record with stacks to see which code that is. If the program keeps a pace on \
             purpose, the GPU has room to spare."
        }
    };
    let finding = located(trial, &cost, charge("pauses", text, advice));
    Some(trial.convict(verdict, finding))
}

/// Says how much of some host code is at its main line, and which function runs there.
fn describe_line(cost: &HostCost, place: &Place) -> String {
    let time = duration((cost.idle_ns as f64 * place.fraction) as u64);
    let mut called = place.stack.entries()[place.stack.location_index() + 1..].iter();
    match called.rfind(|entry| !entry.function.is_empty()) {
        Some(innermost) => {
            let inside = text::squeeze(&words::entry(innermost), 80);
            format!(" This line takes {time} of it, most at {inside}.")
        }
        None => format!(" This line takes {time} of it."),
    }
}
