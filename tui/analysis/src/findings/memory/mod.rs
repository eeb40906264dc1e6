//! The findings about GPU memory.

mod growth;
mod page_faults;
mod ram_kill;
mod refusal;

pub use page_faults::page_faults;

use super::evidence::Evidence;
use super::finding::Finding;

/// The kind of the finding that memory ran out.
pub const OUT_OF_MEMORY: &str = "out_of_memory";

/// Reports that memory ran out, and that it grows. The advice on the first depends on the second.
pub fn find(run: &Evidence) -> Vec<Finding> {
    let growth = growth::memory_growth(run);
    let shortage =
        ram_kill::ram_kill(run, growth.as_ref()).or_else(|| refusal::refusal(run, growth.as_ref()));
    shortage.into_iter().chain(growth).collect()
}

/// Advises to mend the growth that has filled the memory.
fn advice_on_growth(growth: &Finding) -> String {
    let place = match &growth.stack {
        Some(stack) => format!(" at {}", crate::code::words::entry(stack.location())),
        None => String::new(),
    };
    format!("Mend the growth of memory{place}. A smaller batch would only put this off.")
}
