//! The finding `failure`: the program did not end well.

use super::evidence::Evidence;
use super::finding::Finding;
use crate::describe;

/// The kind of the finding.
pub const FAILURE: &str = "failure";

pub const CUDA_OUT_OF_MEMORY: i64 = 2;

/// CUDA's results for a fault in a kernel, which a later call reports.
const CUDA_KERNEL_FAULTS: std::ops::RangeInclusive<i64> = 700..=719;

const SIGINT: u8 = 2;
pub const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;

/// Reports a program that failed. Libraries try calls and handle their failure, so failing calls
/// alone are no finding.
pub fn failure(run: &Evidence) -> Option<Finding> {
    let exit = describe::failed_exit(run.facts)?;
    let failed_call = run.totals.first_failure.as_ref();

    let text = describe::failure(run.facts, run.totals, &run.names)?;
    let advice = match failed_call {
        Some(call) => advice_for_result(call.event.value),
        None => advice_for_signal(exit.signal),
    };
    let moment = failed_call
        .or(run.totals.last_kernel.as_ref())
        .map(|item| item.span());
    let stack = run.stack(failed_call.and_then(|call| call.stack()));
    let finding = Finding::new(FAILURE, f64::MAX, text, advice);
    Some(finding.at(moment).in_stack(stack))
}

/// Keeps a failure from advising otherwise than the finding of this kind, if that explains it.
pub fn leave_advice_to_cause(findings: &mut [Finding], kind: &str) {
    let is_cause = |finding: &&Finding| finding.kind == kind && finding.weight == f64::MAX;
    let Some(advice) = findings
        .iter()
        .find(is_cause)
        .map(|cause| cause.advice.clone())
    else {
        return;
    };
    for failure in findings.iter_mut().filter(|own| own.kind == FAILURE) {
        failure.advice.clone_from(&advice);
    }
}

fn advice_for_result(result: i64) -> &'static str {
    if result == CUDA_OUT_OF_MEMORY {
        "Use a smaller batch, or free GPU memory that other processes hold."
    } else if CUDA_KERNEL_FAULTS.contains(&result) {
        "The fault is in a kernel launched before that call. Run it under compute-sanitizer."
    } else {
        "Check that call's arguments, and the program's own error output."
    }
}

fn advice_for_signal(signal: u8) -> &'static str {
    match signal {
        SIGINT | SIGTERM => "If you did not stop it yourself, see what sent the signal.",
        SIGKILL => "If you did not kill it, look in dmesg for the out-of-memory killer.",
        _ => "See the program's own error output.",
    }
}
