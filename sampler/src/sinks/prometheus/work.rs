//! One piece of GPU work, with all that the metrics need to know of it.

use loops::{Act, Deed, StackId, UNKNOWN_THREAD};
use wire::measure::Span;
use wire::{Event, ProcessId};

use super::kernels::KernelFacts;
use super::launches::Launch;

/// A kernel, copy, memset or graph.
pub struct Work {
    pub event: Event,
    pub process: ProcessId,
    pub launch: Option<Launch>,
    pub facts: KernelFacts,
}

impl Work {
    pub fn span(&self) -> Span {
        Span::new(self.event.start, self.event.end)
    }

    /// Orders work by start. Of work that starts together, the first is the one that ends the gap.
    pub fn order(&self) -> impl Ord + use<> {
        let event = &self.event;
        (self.span(), self.process, event.lane, event.correlation)
    }

    pub fn act(&self) -> Act {
        let Work { event, launch, .. } = self;
        let deed = Deed::of_work(self.facts.name, event.kind, event.op, event.value);
        let launch_stack = launch.and_then(|launch| StackId::from_word(launch.stack.0));
        Act {
            time: launch.map_or(event.start, |launch| launch.span.start),
            work: self.span(),
            deed,
            thread: launch.map_or(UNKNOWN_THREAD, |launch| launch.thread),
            correlation: event.correlation,
            stack: StackId::from_word(event.stack.0).or(launch_stack),
            shape: if matches!(deed, Deed::Kernel(_)) {
                event.op
            } else {
                0
            },
        }
    }
}
