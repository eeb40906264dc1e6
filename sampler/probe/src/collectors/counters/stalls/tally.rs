//! Adds up the samples of one recording, by kernel and by instruction.

use std::ffi::CString;
use std::sync::Arc;

use cupti::counters::PcSamples;
use rustc_hash::FxHashMap;
use wire::counters::name_hash;
use wire::stalls::{StallReason, Stalls};

use super::modules::Module;
use super::record::RecordBuilder;

/// Samples of further functions are left out.
const MAX_FUNCTIONS: usize = 4096;

/// Samples at further instructions count only for their kernel.
const MAX_POSITIONS: usize = 1 << 18;

/// An instruction of a function, and why warps were found at it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    pub offset: u64,
    pub reason: StallReason,
}

/// The samples of a function in one module. Several modules can have a kernel of one name.
pub struct SampledFunction {
    pub name: CString,
    checksum: u64,
    /// The module, if it was kept.
    pub module: Option<Arc<Module>>,
    pub reasons: FxHashMap<StallReason, u64>,
    /// These are counted only if there is a module.
    pub positions: FxHashMap<Position, u64>,
}

#[derive(Default)]
struct SampledKernel {
    /// Positions among the tally's functions.
    functions: Vec<usize>,
    has_news: bool,
}

/// A function's position in the tally, with the hash of its kernel's name.
#[derive(Clone, Copy)]
struct Found {
    function: usize,
    kernel: u64,
}

#[derive(Default)]
pub struct Tally {
    functions: Vec<SampledFunction>,
    kernels: FxHashMap<u64, SampledKernel>,
    /// Where the last samples went. Those of one function mostly follow each other.
    last: Option<Found>,
    position_count: usize,
}

impl Tally {
    /// Counts samples. `find_module` is asked once for each function.
    pub fn add(
        &mut self,
        samples: &PcSamples<'_>,
        find_module: &dyn Fn(u64) -> Option<Arc<Module>>,
    ) {
        let last = self
            .last
            .filter(|last| self.functions[last.function].has(samples));
        self.last = last.or_else(|| self.find_or_add(samples, find_module));
        let Some(found) = self.last else {
            return;
        };
        self.kernels.entry(found.kernel).or_default().has_news = true;

        let function = &mut self.functions[found.function];
        let count = u64::from(samples.count);
        *function.reasons.entry(samples.reason).or_default() += count;
        let position = Position {
            offset: samples.offset,
            reason: samples.reason,
        };
        if let Some(known) = function.positions.get_mut(&position) {
            *known += count;
        } else if function.module.is_some() && self.position_count < MAX_POSITIONS {
            function.positions.insert(position, count);
            self.position_count += 1;
        }
    }

    fn find_or_add(
        &mut self,
        samples: &PcSamples<'_>,
        find_module: &dyn Fn(u64) -> Option<Arc<Module>>,
    ) -> Option<Found> {
        let kernel = name_hash(kernel_name(&samples.function.to_string_lossy()));
        let known = self.kernels.get(&kernel).and_then(|known| {
            let mut functions = known.functions.iter().copied();
            functions.find(|&function| self.functions[function].has(samples))
        });
        let function = known.unwrap_or(self.functions.len());
        if function == MAX_FUNCTIONS {
            return None;
        }
        if known.is_none() {
            self.kernels
                .entry(kernel)
                .or_default()
                .functions
                .push(function);
            self.functions.push(SampledFunction {
                name: samples.function.to_owned(),
                checksum: samples.module,
                module: find_module(samples.module),
                reasons: FxHashMap::default(),
                positions: FxHashMap::default(),
            });
        }
        Some(Found { function, kernel })
    }

    /// Gives `send` the record of each kernel with new samples. One that it cannot send is offered
    /// again the next time.
    pub fn report(&mut self, mut send: impl FnMut(&Stalls<&str>) -> bool) {
        for (&hash, kernel) in self
            .kernels
            .iter_mut()
            .filter(|(_, kernel)| kernel.has_news)
        {
            let mut builder = RecordBuilder::default();
            for &function in &kernel.functions {
                builder.add(&self.functions[function]);
            }
            kernel.has_news = !send(&builder.finish(hash));
        }
    }
}

impl SampledFunction {
    fn has(&self, samples: &PcSamples<'_>) -> bool {
        self.checksum == samples.module && *self.name == *samples.function
    }
}

/// A function that is not inlined is compiled into each kernel that calls it, as `$kernel$function`.
fn kernel_name(function: &str) -> &str {
    let nested = function
        .strip_prefix('$')
        .and_then(|rest| rest.split_once('$'));
    nested.map_or(function, |(kernel, _)| kernel)
}
