//! Running counts of what was recorded and lost, and their wording in the sampler's messages.

use std::collections::BTreeSet;

use printable::counted;
use wire::codes::HoleCause;
use wire::kinds::OpField;
use wire::{Batch, Kind, ProcessId, Record};

/// The number of events of each kind, indexed by the kind's code.
#[derive(Clone)]
struct EventCounts([u64; 256]);

impl Default for EventCounts {
    fn default() -> Self {
        EventCounts([0; 256])
    }
}

/// What a recording holds so far, and what is known to be missing from it.
#[derive(Clone, Default)]
pub struct Tally {
    events: EventCounts,
    /// The number of processes that started CUDA.
    pub cuda_processes: u64,
    /// Whether a note has already told why kernels are missing.
    pub absence_is_explained: bool,
    /// Whether a warning has told of something that is missing, and that nobody could count.
    pub has_warned_of_gaps: bool,
    /// Whether processes of the command were still running at the end.
    pub has_left_processes: bool,
    /// The number of processes that could have had events which they never handed over.
    pub unflushed_processes: u64,
    /// The number of events that were lost before they reached the sampler.
    pub lost_events: u64,
    loss_causes: BTreeSet<HoleCause>,
}

impl Tally {
    pub(super) fn count_events(&mut self, batch: &Batch) {
        let is_from_probe = batch.process != ProcessId::NODE;
        for event in &batch.events {
            // The metric that a probe samples is not one of the sensors, which the messages count.
            if !(is_from_probe && event.kind.info().op == OpField::Metric) {
                self.events.0[usize::from(event.kind.code())] += 1;
            }
        }
    }

    pub(super) fn count_record(&mut self, record: &Record) {
        if let Record::Hole(hole) = record
            && (hole.events > 0 || hole.cause != HoleCause::NOT_RECORDED)
        {
            self.lost_events = self.lost_events.saturating_add(hole.events);
            self.loss_causes.insert(hole.cause);
        }
    }

    fn count(&self, kind: Kind) -> u64 {
        self.events.0[usize::from(kind.code())]
    }

    /// The number of events of every kind that is GPU work.
    pub fn gpu_events(&self) -> u64 {
        let kinds = (0..=u8::MAX).map(Kind::from_code);
        kinds
            .filter(|kind| kind.is_gpu_work())
            .map(|kind| self.count(kind))
            .sum()
    }

    /// The number of GPU events that are not kernels, copies or memsets.
    fn uncommon_gpu_events(&self) -> u64 {
        self.gpu_events()
            - self.count(Kind::Kernel)
            - self.count(Kind::Copy)
            - self.count(Kind::Memset)
    }

    /// Lists the main counts that are not zero, as in "45,725 kernels, 1 copy".
    pub fn describe_contents(&self) -> String {
        let mut parts = Vec::new();
        if self.gpu_events() == 0 {
            parts.push("no kernels".to_owned());
        }
        for (count, noun) in [
            (self.count(Kind::Kernel), "kernel"),
            (self.count(Kind::Graph), "graph run"),
            (self.count(Kind::Copy), "copy"),
            (self.count(Kind::Memset), "memset"),
            (
                self.uncommon_gpu_events() - self.count(Kind::Graph),
                "other GPU event",
            ),
            (self.count(Kind::Range), "range"),
            (self.count(Kind::Sample), "sensor sample"),
        ] {
            if count > 0 {
                parts.push(counted(count, noun));
            }
        }
        parts.join(", ")
    }

    /// Tells the GPU work in few words, for the status line.
    pub fn describe_work(&self) -> String {
        if self.gpu_events() == 0 {
            "no CUDA work yet".to_owned()
        } else if self.uncommon_gpu_events() > 0 {
            counted(self.gpu_events(), "GPU event")
        } else {
            let kernels = counted(self.count(Kind::Kernel), "kernel");
            format!("{kernels}, {}", counted(self.count(Kind::Copy), "copy"))
        }
    }

    /// Tells what is missing from a file. `dropped_by_sink` is the number of events that the file
    /// could not take, and `removal` tells of earlier files that have gone.
    pub fn describe_loss(&self, dropped_by_sink: u64, removal: Option<String>) -> String {
        let mut causes: Vec<&str> = self.loss_causes.iter().map(|cause| cause.name()).collect();
        if dropped_by_sink > 0 {
            causes.push("the disk was slow or full");
        }

        let mut parts = Vec::new();
        if !causes.is_empty() {
            let events = match self.lost_events.saturating_add(dropped_by_sink) {
                0 => "some events may be".to_owned(),
                events => counted(events, "event"),
            };
            parts.push(format!("{events} lost ({})", causes.join("; ")));
        }
        if self.unflushed_processes > 0 {
            let processes = counted(self.unflushed_processes, "process");
            parts.push(format!(
                "the last moments of {processes} are unknown (no normal exit)"
            ));
        }
        if self.has_warned_of_gaps {
            parts.push("some of it may be missing (see the warnings above)".to_owned());
        }
        if self.has_left_processes {
            parts.push("what the remaining processes do next is not in it".to_owned());
        }
        parts.extend(removal);

        if parts.is_empty() {
            "nothing lost".to_owned()
        } else {
            parts.join(", and ")
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::Event;

    use super::*;

    #[test]
    fn gpu_work_of_an_unknown_kind_is_counted_and_not_taken_for_another_kind() {
        let kinds = [
            Kind::Kernel,
            Kind::Graph,
            Kind::Unknown(11),
            Kind::Unknown(200),
            Kind::Sample,
        ];
        let events = kinds
            .map(|kind| Event {
                kind,
                ..Event::default()
            })
            .to_vec();
        let mut tally = Tally::default();
        tally.count_events(&Batch {
            events,
            ..Batch::new(ProcessId(1))
        });

        assert_eq!(tally.gpu_events(), 3);
        assert_eq!(
            tally.describe_contents(),
            "1 kernel, 1 graph run, 1 other GPU event"
        );
    }
}
