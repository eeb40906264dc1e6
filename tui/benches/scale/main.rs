//! The real viewer on a pty, on long traces: `cargo bench -p gptui --bench scale [-- CASE...]`. A
//! case is `MILLIONSxSTREAMS` for what [`size`] measures, with `-bare` for a trace without ranges or
//! `-stacks` for one with stacks, `shapes` or `names` for what [`variety`] does, `ranks` for
//! [`ranks`], `reopening` for [`reopening`], or `parquet` for [`data_set`]. `GPTUI_BENCH_PROGRAM`
//! names another `gptui` to measure, such as an earlier build.

mod data_set;
mod opening;
mod ranks;
mod reopening;
mod size;
mod stacks;
mod traces;
mod variety;

use std::io::Result;
use std::path::Path;

fn main() -> Result<()> {
    let chosen = std::env::var_os("GPTUI_BENCH_PROGRAM");
    let gptui = chosen
        .as_ref()
        .map_or(Path::new(env!("CARGO_BIN_EXE_gptui")), Path::new);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_named = |case: &str| arguments.iter().any(|argument| argument == case);
    if is_named(reopening::ARGUMENT) {
        assert!(reopening::run(gptui)?, "a figure is over its target");
        return Ok(());
    }
    if is_named(data_set::ARGUMENT) {
        assert!(data_set::run(gptui)?, "a rate is under its target");
        return Ok(());
    }
    let mut sizes: Vec<size::Case> = arguments
        .iter()
        .filter_map(|argument| size::Case::parse(argument))
        .collect();
    let mut varieties = variety::CASES.to_vec();
    varieties.retain(|case| is_named(case.argument()));
    let mut has_ranks = is_named(ranks::ARGUMENT);
    if sizes.is_empty() && varieties.is_empty() && !has_ranks {
        has_ranks = true;
        sizes = size::CASES.to_vec();
        varieties = variety::CASES.to_vec();
    }

    for case in sizes {
        case.run(gptui)?;
    }
    let mut is_within_targets = true;
    for case in varieties {
        is_within_targets &= case.run(gptui)?;
    }
    if has_ranks {
        is_within_targets &= ranks::run(gptui)?;
    }
    assert!(is_within_targets, "a figure is over its target");
    Ok(())
}
