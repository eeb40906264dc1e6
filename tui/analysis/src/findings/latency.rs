//! The findings about what comes late: a step after its deadline, and a slow request.

use std::collections::BTreeMap;

use trace::{NameId, Span, Total, Totals};

use super::evidence::Evidence;
use super::finding::{Finding, look_at};
use crate::describe;
use crate::steps::excess::{self, Baseline};
use crate::steps::{Deadline, Request};
use crate::units::{self, counted, duration};

/// A request is slow if a token takes this many times as long as in the median request.
const SLOW_FACTOR: f64 = 1.5;

/// It also loses this much in all, since a few of a scheduler's ticks explain less.
const MIN_LOSS_NS: u64 = 10_000_000;

/// Missing a deadline is what a real-time loop fails by, even if it costs the run no time.
const DEADLINE_WEIGHT: f64 = 1.5;

/// Reports steps that end after their deadline.
pub fn missed_deadline(run: &Evidence) -> Option<Finding> {
    let deadline = missed(run)?;
    let worst = deadline
        .late
        .iter()
        .max_by_key(|step| step.span.duration())?;
    let which = if deadline.is_implied {
        format!(
            "Steps begin every {}, and {} of {} are not done when the next is due",
            duration(deadline.ns),
            units::count(deadline.late_count),
            units::count(deadline.latencies.count()),
        )
    } else {
        format!(
            "{} of {} miss the deadline of {}",
            units::count(deadline.late_count),
            counted(deadline.latencies.count(), "step"),
            duration(deadline.ns),
        )
    };
    let reason = worst.reason.as_ref();
    if deadline.is_implied && reason.is_some_and(|reason| reason.is_profilers) {
        return None;
    }
    let text = format!(
        "{which}. The worst, at {}, ends after {} against a median of {}{}.",
        units::time(worst.span.start),
        duration(worst.span.duration()),
        duration(deadline.latencies.median()?),
        reason.map_or(String::new(), |reason| format!(", because {}", reason.text)),
    );
    let advice = if deadline.late_count * 2 > deadline.latencies.count() {
        "Most steps are late, so shorten the step itself. `gptui lines` says where its time goes."
            .to_owned()
    } else {
        format!(
            "Take what only the late steps do or wait for out of the step, or spread it over \
                several. {}",
            look_at(worst.span)
        )
    };

    let gain = run.gain(deadline.lost_ns);
    let gain = gain.filter(|gain| deadline.is_implied && gain.share >= 0.02);
    let finding = Finding::new("missed_deadline", DEADLINE_WEIGHT, text, &advice);
    let stack = reason.and_then(|reason| reason.stack.clone());
    Some(finding.at(Some(worst.span)).in_stack(stack).gaining(gain))
}

/// The deadline, if it is missed. Any machine has a hiccup now and then, so one step that is a
/// little late does not count against a deadline that nobody has asked for.
fn missed<'a>(run: &Evidence<'a>) -> Option<&'a Deadline> {
    let deadline = run.latencies.deadline.as_ref()?;
    let is_hiccup = deadline.is_implied
        && deadline.late_count == 1
        && deadline.late[0].span.duration() < deadline.ns.saturating_mul(2);
    (deadline.late_count > 0 && !is_hiccup).then_some(deadline)
}

/// Whether one of this file's findings tells of the step at `time`.
pub(super) fn tells_of(run: &Evidence, time: u64) -> bool {
    let is_late = missed(run).is_some_and(|deadline| {
        let reach = |span: Span| span.widen(deadline.ns);
        deadline
            .late
            .iter()
            .any(|late| reach(late.span).contains(time))
    });
    let slow = SlowRequests::find(run).map_or(Vec::new(), |slow| slow.all);
    is_late || slow.iter().any(|request| request.span.contains(time))
}

/// The few requests whose tokens take far longer than those of the others.
struct SlowRequests {
    all: Vec<Request>,
    /// The request with the median time for a token.
    usual: Request,
    /// How many requests were compared.
    count: u64,
}

impl SlowRequests {
    fn find(run: &Evidence) -> Option<SlowRequests> {
        let steady_start = run.steps?.steady.start;
        let holes = run.view.unknown();
        let mut requests = run.latencies.requests.as_ref()?.all.clone();
        requests.retain(|request| {
            let decoding = request.decoding();
            request.tokens > 1 && decoding.start >= steady_start && !decoding.meets(&holes)
        });
        requests.sort_by_key(Request::token_ns);
        let count = requests.len();
        let usual = *requests.get(count.checked_sub(1)? / 2)?;

        let limit_ns = (usual.token_ns()? as f64 * SLOW_FACTOR) as u64;
        requests.retain(|request| {
            request.token_ns() > Some(limit_ns) && loss_ns(request, &usual) >= MIN_LOSS_NS
        });
        // Many slow requests are a second kind of request.
        (!requests.is_empty() && requests.len() * 3 <= count).then_some(SlowRequests {
            all: requests,
            usual,
            count: count as u64,
        })
    }
}

/// How much longer a request decodes than it would at the speed of a `usual` one.
fn loss_ns(request: &Request, usual: &Request) -> u64 {
    let usual_ns = usual
        .token_ns()
        .unwrap_or(0)
        .saturating_mul(request.tokens - 1);
    request.decoding().duration().saturating_sub(usual_ns)
}

/// Reports the few requests whose tokens come much more slowly than those of the others.
pub fn slow_request(run: &Evidence) -> Option<Finding> {
    let SlowRequests { all, usual, count } = SlowRequests::find(run)?;
    let worst = all.iter().max_by_key(|request| loss_ns(request, &usual))?;
    let totals = run.view.totals(worst.span.into());
    let usual_totals = run.view.totals(usual.span.into());
    let baseline = Baseline::Like {
        usual: &usual_totals,
        factor: worst.tokens as f64 / usual.tokens as f64,
    };

    let mut text = format!(
        "Slow requests: {} of {}. The worst, at {}, takes {} a token against a median of {}",
        units::count(all.len() as u64),
        units::count(count),
        units::time(worst.span.start),
        duration(worst.token_ns()?),
        duration(usual.token_ns()?),
    );
    let mut stack = None;
    if let Some(extra) = extra_launches(&totals, baseline) {
        text += &format!(
            ". It launches {} {} times, and a usual request {}",
            describe::quoted(run.view.names().short(extra.name)),
            units::count(extra.count),
            units::count(extra.usual_count),
        );
        stack = run.stack(excess::launching_stack(&totals, extra.name));
    } else if let Some(reason) = excess::explain(run.view, &totals, baseline) {
        text += &format!(", because {}", reason.text);
        stack = reason.stack;
    }
    text.push('.');

    let advice = format!(
        "Find what this request asks for that the others do not. {}",
        look_at(worst.span)
    );
    let lost_ns = all.iter().map(|request| loss_ns(request, &usual)).total();
    let weight = units::share(lost_ns, run.usual_ns()).min(1.0);
    let finding = Finding::new("slow_request", weight, text, &advice);
    let gain = run.gain(lost_ns);
    Some(finding.at(Some(worst.span)).in_stack(stack).gaining(gain))
}

/// Work that one request launches far more often than a usual one does.
struct ExtraLaunches {
    name: NameId,
    count: u64,
    usual_count: u64,
}

/// The work that adds most launches, if they are a quarter of all.
fn extra_launches(slow: &Totals, baseline: Baseline<'_>) -> Option<ExtraLaunches> {
    let counts = |totals: &Totals| -> BTreeMap<NameId, u64> {
        let by_name = totals.work_by(|key| Some(key.name)).into_iter();
        by_name
            .map(|(name, work)| (name, work.durations.count()))
            .collect()
    };
    let own = counts(slow);
    let usual = counts(baseline.totals());
    let excess = |extra: &ExtraLaunches| baseline.excess(extra.count, extra.usual_count);
    let all = own.iter().map(|(&name, &count)| ExtraLaunches {
        name,
        count,
        usual_count: usual.get(&name).copied().unwrap_or(0),
    });
    let most = all.max_by_key(excess)?;
    (excess(&most) >= own.values().copied().total() / 4).then_some(most)
}
