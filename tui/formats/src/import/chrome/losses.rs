//! What damage has cost a JSON trace, and the time in which that probably lay.

use wire::ProcessId;
use wire::codes::{HoleCause, Level};

use super::ranks::Owners;
use crate::import::timeline::{SourceSpan, Timeline};

/// More spans than this are joined to the last.
const MAX_SPANS: usize = 4096;

/// The stretches of the file that could not be read.
struct Damage {
    stretches: u64,
    first_byte: u64,
}

/// The time between the GPU events that stand on either side of a loss in the file.
struct LostSpan {
    span: SourceSpan,
    events: u64,
    /// The process of the last call before the second of those events.
    caller: Option<ProcessId>,
}

#[derive(Default)]
pub struct Losses {
    damage: Option<Damage>,
    last_work_start: Option<i64>,
    lost_since_last_work: u64,
    spans: Vec<LostSpan>,
}

impl Losses {
    /// Counts a stretch of the list that could not be read, and begins at this byte.
    pub fn add_damage(&mut self, byte: u64) {
        let damage = self.damage.get_or_insert(Damage {
            stretches: 0,
            first_byte: byte,
        });
        damage.stretches += 1;
        self.lost_since_last_work += 1;
    }

    pub fn add_untimed_work(&mut self) {
        self.lost_since_last_work += 1;
    }

    pub fn has_damage(&self) -> bool {
        self.damage.is_some()
    }

    /// The start of the GPU event that stands last in the file so far, or `i64::MIN`.
    pub fn last_work_start(&self) -> i64 {
        self.last_work_start.unwrap_or(i64::MIN)
    }

    /// Takes the start of the next GPU event, which ends any loss before it.
    pub fn add_work(&mut self, start: i64, caller: Option<ProcessId>) {
        let span = SourceSpan::between(self.last_work_start(), start);
        let events = std::mem::take(&mut self.lost_since_last_work);
        self.last_work_start = Some(start);
        if events == 0 {
            return;
        }
        if let Some(last) = self.spans.get_mut(MAX_SPANS - 1) {
            last.span = last.span.join(span);
            last.events += events;
            last.caller = None;
        } else {
            self.spans.push(LostSpan {
                span,
                events,
                caller,
            });
        }
    }

    /// Adds the warning, and a hole to each process whose work may have been lost.
    pub fn report(&self, owners: &Owners, timeline: &mut Timeline) {
        for lost in &self.spans {
            let only_process = lost.caller.filter(|_| owners.is_concatenated);
            // The events are counted once, however many processes may have lost them.
            let mut events = lost.events;
            for &process in &owners.processes {
                if only_process.is_none_or(|only| only == process) {
                    timeline.add_hole(process, lost.span, HoleCause::DAMAGE, events);
                    events = 0;
                }
            }
        }
        if let Some(Damage {
            stretches,
            first_byte,
        }) = self.damage
        {
            let text = format!(
                "Stretches of damaged JSON that were skipped: {stretches}, \
                 the first at byte {first_byte}."
            );
            timeline.note(Level::WARNING, text);
        }
    }
}
