//! Decides which kernels may be measured at all.

use regex_lite::Regex;
use wire::counters::SkipReason;

/// The user's pattern for the names of kernels, if there is one.
#[derive(Default)]
pub struct Selection(Option<Regex>);

impl Selection {
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.is_empty() {
            return Ok(Selection(None));
        }
        let regex = Regex::new(pattern).map_err(|error| format!("--counter-kernels: {error}"))?;
        Ok(Selection(Some(regex)))
    }

    /// Why the kernel of this mangled name is never measured, if so.
    pub fn exclusion(&self, name: &str) -> Option<SkipReason> {
        // A collective waits for its peers on other GPUs, and would wait for ever for one that is
        // held up behind it.
        if wire::is_collective(name) {
            Some(SkipReason::COLLECTIVE)
        } else if self.matches(name) {
            None
        } else {
            Some(SkipReason::NOT_SELECTED)
        }
    }

    fn matches(&self, name: &str) -> bool {
        let Some(regex) = &self.0 else { return true };
        regex.is_match(name) || demangle(name).is_some_and(|demangled| regex.is_match(&demangled))
    }
}

fn demangle(name: &str) -> Option<String> {
    cpp_demangle::Symbol::new(name).ok()?.demangle().ok()
}
