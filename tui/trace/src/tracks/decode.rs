//! What all tracks share while they decode one block.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wire::block::Summary;
use wire::{Batch, DefinitionId, Event, Kind, Label, ProcessId, ThreadId};

use crate::ids::{NameId, StackId};
use crate::item::{Item, LaunchCall};
use crate::store::names::{Dictionary, Meaning};

const RECENT_SLOTS: usize = 256;

/// The block that is being decoded, and the means to resolve its names.
pub(crate) struct DecodeContext<'a> {
    pub process: ProcessId,
    pub summary: &'a Summary,
    /// Whether another profiler recorded the trace.
    pub is_import: bool,
    /// The length of the text of all of the block's labels.
    pub label_bytes: usize,
    pub recent_calls: RecentCalls,
    labels: Vec<Arc<Label>>,
    /// The shape numbers of the kernels with overrides that are still to come.
    overridden_shapes: std::vec::IntoIter<u32>,
    names: &'a Mutex<Dictionary>,
    meanings: FxHashMap<u64, Meaning>,
    /// The families of this block whose members are no longer told apart, by their patterns. Each event
    /// may have a text of its own, and these spare them the dictionary and its lock.
    counted_families: FxHashMap<String, CountedFamily>,
    /// The buffer for a label's pattern.
    pattern: String,
    /// A direct-mapped cache that spares nearly all events the look-up in `meanings`.
    recent_meanings: [Option<CachedMeaning>; RECENT_SLOTS],
    stacks: FxHashMap<DefinitionId, Option<StackId>>,
    /// The same as `recent_meanings`, for `stacks`.
    recent_stacks: [CachedStack; RECENT_SLOTS],
    sample_names: FxHashMap<StackId, NameId>,
}

/// The default is true: the id of no stack has no number.
#[derive(Clone, Copy, Default)]
struct CachedStack {
    id: DefinitionId,
    stack: Option<StackId>,
}

#[derive(Clone, Copy)]
struct CachedMeaning {
    key: u64,
    meaning: Meaning,
}

struct CountedFamily {
    name: NameId,
    /// The kind and the label of one member.
    kind: Kind,
    label: Arc<Label>,
}

/// The calls just before the current event. A block has each launch call right before its work, so
/// most work finds its call here.
#[derive(Default)]
pub(crate) struct RecentCalls {
    /// The last call, unless its correlation id is 0.
    pub last: Option<RecentCall>,
    /// The thread of the last call, if that call made a stream wait.
    pub last_holder: Option<ThreadId>,
    /// The same for the call before the last.
    pub earlier_holder: Option<ThreadId>,
}

/// A call that may have launched work.
#[derive(Clone, Copy)]
pub(crate) struct RecentCall {
    pub correlation: u32,
    pub call: LaunchCall,
}

impl<'a> DecodeContext<'a> {
    /// Takes the labels out of `batch`.
    pub fn new(
        batch: &mut Batch,
        summary: &'a Summary,
        names: &'a Mutex<Dictionary>,
        is_import: bool,
    ) -> Self {
        DecodeContext {
            process: batch.process,
            summary,
            is_import,
            label_bytes: label_bytes(&batch.labels),
            recent_calls: RecentCalls::default(),
            labels: batch.labels.drain(..).map(Arc::new).collect(),
            overridden_shapes: overridden_shapes(batch, names).into_iter(),
            names,
            meanings: FxHashMap::default(),
            counted_families: FxHashMap::default(),
            pattern: String::new(),
            recent_meanings: [None; RECENT_SLOTS],
            stacks: FxHashMap::default(),
            recent_stacks: [CachedStack::default(); RECENT_SLOTS],
            sample_names: FxHashMap::default(),
        }
    }

    /// What an event's `kind` and `op` stand for.
    #[inline]
    pub fn meaning(&mut self, event: &Event) -> Meaning {
        let key = u64::from(event.op) | u64::from(event.kind.code()) << 32;
        match &self.recent_meanings[event.op as usize % RECENT_SLOTS] {
            Some(cached) if cached.key == key => cached.meaning,
            _ => self.look_up(key, event),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, key: u64, event: &Event) -> Meaning {
        let meaning = match self.meanings.get(&key) {
            Some(&meaning) => meaning,
            None => match self.counted_family(event) {
                Some(name) => Meaning::plain(name, event.op),
                None => self.ask_dictionary(key, event),
            },
        };
        self.recent_meanings[event.op as usize % RECENT_SLOTS] =
            Some(CachedMeaning { key, meaning });
        meaning
    }

    /// The family of an event's label, if that is one of the `counted_families`.
    fn counted_family(&mut self, event: &Event) -> Option<NameId> {
        let label = label_of(&self.labels, event).filter(|_| !self.counted_families.is_empty())?;
        self.pattern.clear();
        loops::append_without_numbers(&label.text, &mut self.pattern);
        let family = self.counted_families.get(&self.pattern)?;
        (family.kind == event.kind && family.label.domain == label.domain).then_some(family.name)
    }

    fn ask_dictionary(&mut self, key: u64, event: &Event) -> Meaning {
        let label = label_of(&self.labels, event);
        let mut names = self.names.lock();
        let meaning = names.meaning(event, label.map(Arc::as_ref));
        if let Some(label) = label
            && names.is_counted(meaning.name)
        {
            let family = CountedFamily {
                name: meaning.name,
                kind: event.kind,
                label: label.clone(),
            };
            let pattern = loops::without_numbers(&label.text);
            self.counted_families.insert(pattern, family);
        }
        self.meanings.insert(key, meaning);
        meaning
    }

    /// The event's own stack, if it has one that is defined.
    #[inline]
    pub fn stack(&mut self, event: &Event) -> Option<StackId> {
        if event.stack == DefinitionId::NONE {
            return None;
        }
        let cached = self.recent_stacks[event.stack.0 as usize % RECENT_SLOTS];
        if cached.id == event.stack {
            return cached.stack;
        }
        self.look_up_stack(event.stack)
    }

    #[inline(never)]
    fn look_up_stack(&mut self, id: DefinitionId) -> Option<StackId> {
        let known = self.stacks.entry(id);
        let stack = *known.or_insert_with(|| self.names.lock().stack(id));
        self.recent_stacks[id.0 as usize % RECENT_SLOTS] = CachedStack { id, stack };
        stack
    }

    /// The name of a host sample with this stack.
    pub fn sample_name(&mut self, event: &Event, stack: Option<StackId>) -> NameId {
        let Some(stack) = stack else {
            return self.meaning(event).name;
        };
        *self
            .sample_names
            .entry(stack)
            .or_insert_with(|| self.names.lock().sample_name(stack))
    }

    /// An event with its name, its label and its stack.
    #[inline]
    pub fn item(&mut self, event: &Event) -> Item {
        let name = self.meaning(event).name;
        let stack = DefinitionId(StackId::to_word(self.stack(event)));
        Item {
            process: self.process,
            event: Event { stack, ..*event },
            name,
            label: label_of(&self.labels, event).cloned(),
        }
    }

    /// The shape number of the next kernel that has overrides.
    #[inline]
    pub fn next_overridden_shape(&mut self) -> Option<u32> {
        self.overridden_shapes.next()
    }

    /// The names of the events so far, in no order.
    pub fn names(&self) -> Vec<NameId> {
        let names = self.meanings.values().map(|meaning| meaning.name);
        names.chain(self.sample_names.values().copied()).collect()
    }
}

#[inline]
fn label_of<'a>(labels: &'a [Arc<Label>], event: &Event) -> Option<&'a Arc<Label>> {
    labels
        .get(event.op as usize)
        .filter(|_| event.kind.is_labelled())
}

/// The number of the shape of each kernel that has overrides, in the order of the batch.
fn overridden_shapes(batch: &Batch, names: &Mutex<Dictionary>) -> Vec<u32> {
    let mut numbers = Vec::new();
    if !batch.overrides.is_empty() {
        let definitions = &mut names.lock().definitions;
        for event in &batch.events {
            if let Some(overrides) = batch.overrides_of(event) {
                numbers.push(definitions.overridden_shape_number(event.definition(), overrides));
            }
        }
    }
    numbers
}

/// The length of the text of `labels`.
pub(crate) fn label_bytes(labels: &[Label]) -> usize {
    labels
        .iter()
        .map(|label| label.domain.len() + label.text.len())
        .sum()
}
