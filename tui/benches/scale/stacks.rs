//! Gives a made-up run stacks and samples like those of a PyTorch program.
//!
//! In recordings of a language model and of a training loop, calls have 100 to 200 distinct stacks of
//! about 30 entries, and the launching thread is in another place at nearly every sample.

use std::collections::HashMap;

use wire::record::{Name, Stack};
use wire::stack::{Entry, EntryKind, HostActivity, ThreadState};
use wire::{DefinitionId, Encoder, Event, Kind};

use crate::traces::{FLUSH_NS, Random};

const DEPTH: u32 = 30;

/// The outermost entries are the user's own code, and the others an installed package's.
const OWN_DEPTH: u32 = 6;

/// The time between two samples of a thread.
const SAMPLE_NS: u64 = 10_000_000;

/// A place in the program, told by what is called there and by the latest kernels.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Place {
    call: u32,
    own_kernel: Option<u32>,
    earlier_kernel: Option<u32>,
}

pub struct Stacks {
    next_id: u32,
    names: HashMap<String, DefinitionId>,
    by_place: HashMap<Place, DefinitionId>,
    all: Vec<DefinitionId>,
    random: Random,
}

impl Stacks {
    /// The definitions get ids from `first_id` on.
    pub fn new(first_id: u32) -> Self {
        Stacks {
            next_id: first_id,
            names: HashMap::new(),
            by_place: HashMap::new(),
            all: Vec::new(),
            random: Random(2),
        }
    }

    /// Gives each call of a step its stack. New definitions go to `encoder`.
    pub fn give_to_calls(&mut self, step: &mut [Event], encoder: &mut Encoder) {
        let kernels = step.iter().filter(|event| event.kind == Kind::Kernel);
        let kernels: HashMap<u32, u32> = kernels.map(|own| (own.correlation, own.op)).collect();
        let mut place = Place::default();
        for call in step.iter_mut().filter(|event| event.kind == Kind::Call) {
            place = Place {
                call: call.op,
                own_kernel: kernels.get(&call.correlation).copied(),
                earlier_kernel: place.own_kernel.or(place.earlier_kernel),
            };
            let known = self.by_place.get(&place).copied();
            call.stack = known.unwrap_or_else(|| self.define_stack(encoder));
            self.by_place.insert(place, call.stack);
        }
    }

    /// Adds each thread's samples of the flush period that ends at `now` to `events`, which are in
    /// order of end and stay so.
    pub fn add_samples(&mut self, events: &mut Vec<Event>, threads: u32, now: u64) {
        let activity = HostActivity {
            state: ThreadState::RUNNING,
            holds_gil: true,
            ..HostActivity::default()
        };
        for start in (now - FLUSH_NS..now).step_by(SAMPLE_NS as usize) {
            for lane in 0..threads {
                events.push(Event {
                    kind: Kind::HostSample,
                    start,
                    end: start + SAMPLE_NS,
                    lane,
                    op: activity.to_op(),
                    value: 1,
                    stack: self.all[self.random.below(self.all.len() as u64) as usize],
                    ..Event::default()
                });
            }
        }
        events.sort_by_key(|event| event.end);
    }

    /// Defines a stack whose innermost line of the user's own code no other has.
    fn define_stack(&mut self, encoder: &mut Encoder) -> DefinitionId {
        let own_line = self.all.len() as u32 + 1;
        let mut entries = Vec::new();
        for depth in 0..DEPTH {
            let file = if depth < OWN_DEPTH {
                "/srv/model.py"
            } else {
                "/usr/lib/python3/site-packages/torch/nn/module.py"
            };
            entries.push(Entry {
                kind: EntryKind::PYTHON,
                function: self.name(&format!("forward_{depth}"), encoder),
                file: self.name(file, encoder),
                line: if depth + 1 == OWN_DEPTH { own_line } else { 1 },
            });
        }
        let id = self.new_id();
        let entries = entries.into_iter().collect();
        encoder.push_record(&Stack { id, entries }.into());
        self.all.push(id);
        id
    }

    fn name(&mut self, text: &str, encoder: &mut Encoder) -> DefinitionId {
        if let Some(&known) = self.names.get(text) {
            return known;
        }
        let id = self.new_id();
        let text = text.to_owned();
        self.names.insert(text.clone(), id);
        encoder.push_record(&Name { id, text }.into());
        id
    }

    fn new_id(&mut self) -> DefinitionId {
        self.next_id += 1;
        DefinitionId(self.next_id - 1)
    }
}
