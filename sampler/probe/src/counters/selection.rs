//! Which kernels may be measured at all.

use regex_lite::Regex;
use wire::counters::SkipReason;

/// These wait for their peers on other GPUs, and would wait for ever for one that is held up behind them.
const COLLECTIVES: [&str; 5] = ["nccl", "nvshmem", "cross_device_reduce", "allreduce", "all_reduce"];

#[derive(Default)]
pub struct Selection(Option<Regex>);

impl Selection {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let regex = (!pattern.is_empty()).then(|| Regex::new(pattern)).transpose();
        regex.map(Selection).map_err(|error| format!("--counter-kernels: {error}"))
    }

    /// Why the kernel of this mangled name is never measured, if so.
    pub fn objection(&self, name: &str) -> Option<SkipReason> {
        let demangled = || cpp_demangle::Symbol::new(name).ok()?.demangle().ok();
        let matches = |regex: &Regex| regex.is_match(name) || demangled().is_some_and(|name| regex.is_match(&name));
        let lower = name.to_ascii_lowercase();
        if COLLECTIVES.iter().any(|word| lower.contains(word)) {
            Some(SkipReason::COLLECTIVE)
        } else {
            self.0.as_ref().is_some_and(|regex| !matches(regex)).then_some(SkipReason::NOT_SELECTED)
        }
    }
}
