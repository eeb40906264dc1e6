//! The finding `out_of_memory`, for a program that the kernel killed for lack of RAM.

use trace::{Span, Window};
use wire::codes::HoleCause;
use wire::metrics::Role;

use super::refusal::largest_holders;
use super::{OUT_OF_MEMORY, advice_on_growth};
use crate::findings::evidence::Evidence;
use crate::findings::failure::SIGKILL;
use crate::findings::finding::Finding;
use crate::memory::{Statement, gauges};
use crate::{describe, units};

/// A large process takes this long to die, and the kernel's count is read once a second.
const NEAR_NS: u64 = 15_000_000_000;

/// The share of RAM in use at which a SIGKILL is put down to it, where the kernel keeps no count.
const NEARLY_FULL: f64 = 0.95;

/// An end of the program that a kill may explain.
struct Death {
    time_ns: u64,
    /// Whether it ended as a killed process does. Otherwise one of its children may have.
    is_abrupt: bool,
}

pub fn ram_kill(run: &Evidence, growth: Option<&Finding>) -> Option<Finding> {
    let death = death(run).filter(|death| death.time_ns <= run.totals.span.end)?;
    let around = Span::new(death.time_ns, death.time_ns).widen(NEAR_NS);
    let is_counted = !gauges::readings(run.view, Role::RamKills, None, around).is_empty();
    // The last reading may have come after the kill.
    let before = Span::new(death.time_ns.saturating_sub(NEAR_NS / 3), death.time_ns);
    let used = gauges::readings(run.view, Role::RamUsed, None, before);
    let used_bytes = used.iter().map(|reading| reading.bytes).max();
    let all_bytes = gauges::capacity_bytes(run.view, None, death.time_ns);
    let ram = used_bytes.zip(all_bytes);

    let time = units::time_to(death.time_ns, 1_000_000);
    let is_nearly_full = ram.is_some_and(|(used, all)| units::share(used, all) >= NEARLY_FULL);
    let was_killed = run.facts.exit.is_some_and(|exit| exit.signal == SIGKILL);
    let mut text = if is_counted && death.is_abrupt {
        format!("Out of RAM: the kernel killed the program at {time}.")
    } else if is_counted {
        format!("Out of RAM: the kernel killed a process just before the program failed at {time}.")
    } else if was_killed && is_nearly_full {
        format!("Probably out of RAM: the program was killed at {time}, with RAM nearly full.")
    } else {
        return None;
    };
    if let Some((used, all)) = ram {
        text += &format!(
            " Up to {} of {} were in use",
            units::bytes(used),
            units::bytes(all)
        );
        text += if is_nearly_full {
            "."
        } else {
            ", so the limit may be a container's."
        };
    }

    let window = Window {
        from: None,
        to: Some(death.time_ns),
    };
    let statements = Statement::all(run.view, window, 0);
    let in_ram = statements
        .iter()
        .find(|own| gauges::is_integrated(run.facts, own.key.device));
    if let Some(statement) = in_ram {
        let in_use = units::bytes(statement.now.bytes_in_use());
        text += &format!(
            " The GPU's allocations took {in_use} of it{}.",
            largest_holders(statement)
        );
    }
    let advice = match growth.filter(|_| in_ram.is_some() || statements.is_empty()) {
        Some(growth) => advice_on_growth(growth),
        None => {
            "Use less RAM, as with fewer loader workers or a smaller batch, or raise the limit. \
                 dmesg names the process."
                .into()
        }
    };
    let moment = Span::new(death.time_ns, death.time_ns);
    Some(Finding::new(OUT_OF_MEMORY, f64::MAX, text, &advice).at(Some(moment)))
}

fn death(run: &Evidence) -> Option<Death> {
    if let Some(exit) = describe::failed_exit(run.facts) {
        return Some(Death {
            time_ns: exit.time_ns,
            // A shell reports its child's signal in this way.
            is_abrupt: exit.signal == SIGKILL || exit.status == 128 + SIGKILL,
        });
    }
    // A process that was not the command leaves only the hole for its last records.
    run.facts.metric(Role::RamKills, None)?;
    let holes = run.view.holes().into_iter();
    let mut tails = holes.filter(|hole| hole.cause == HoleCause::TAIL);
    let tail = tails.rfind(|hole| run.facts.closed || hole.end_ns < run.view.span().end)?;
    Some(Death {
        time_ns: tail.end_ns,
        is_abrupt: true,
    })
}
