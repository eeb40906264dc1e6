//! Gives each distinct text one number, whatever ids the stream used for it.

mod definitions;
mod installed;
mod numbering;
mod own_code;
mod shapes;
mod short;
mod signature;
mod stacks;
mod table;
mod texts;

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use rustc_hash::{FxHashMap, FxHashSet};
use wire::codes::{CallClass, CallRole, Memory, Overhead, Route};
use wire::kinds::OpField;
use wire::memory::{Heap, Move};
use wire::record::Subject;
use wire::stack::HostActivity;
use wire::{DefinitionId, Event, Kind, Label};

pub(crate) use definitions::Definitions;
pub use installed::is_common_package;
use loops::MAX_VARIANTS;
pub(crate) use loops::without_numbers;
pub(crate) use numbering::Numbering;
pub(crate) use shapes::NO_SHAPE;
use stacks::Stacks;
pub use stacks::{Stack, StackEntry};
pub use table::Names;
use table::{Kernel, Kernels};
use texts::Texts;

use crate::ids::{NameId, StackId};

/// Past this many names, or this much text, new range and mark texts share one name.
const MAX_NAMES: usize = 1 << 18;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// The meanings of up to this many kinds and `op`s are remembered.
const MAX_MEANINGS: usize = 1 << 14;

/// What the `kind` and `op` of an event stand for.
#[derive(Clone, Copy)]
pub(crate) struct Meaning {
    pub name: NameId,
    /// For a kernel, the number of its shape. Otherwise the event's own `op`.
    pub op: u32,
    pub class: CallClass,
    /// Whether the event is a collective kernel, which spins while it waits for its peers.
    pub communicates: bool,
    /// Whether the event is a call that returns only once the GPU has done earlier work.
    pub waits: bool,
    /// Whether the event is a call that makes a stream wait for something outside the GPU.
    pub holds_stream: bool,
}

impl Meaning {
    pub fn plain(name: NameId, op: u32) -> Self {
        Meaning {
            name,
            op,
            class: CallClass::OTHER,
            communicates: false,
            waits: false,
            holds_stream: false,
        }
    }
}

/// The names of the events that have been unpacked, and the definitions that events can refer to.
#[derive(Default)]
pub(crate) struct Dictionary {
    pub definitions: Definitions,
    /// Ids that events used before they were defined.
    awaited: FxHashSet<DefinitionId>,
    texts: Texts,
    text_bytes: usize,
    /// Finds a name by its kind and text.
    index: HashTable<NameId>,
    hasher: RandomState,
    kernels: Vec<Kernel>,
    /// How many members each family has, other than itself.
    variants: FxHashMap<NameId, usize>,
    /// The families that have [`MAX_VARIANTS`].
    counted: Arc<FxHashSet<NameId>>,
    stacks: Stacks,
    /// The answers so far. Each block asks anew, and working one out takes hashing long texts.
    meanings: FxHashMap<(Kind, u32), Meaning>,
    stack_numbers: FxHashMap<DefinitionId, StackId>,
    table: Arc<Names>,
}

impl Dictionary {
    /// A dictionary without names, for a stream that has made these definitions.
    pub fn new(definitions: Definitions) -> Self {
        Dictionary {
            definitions,
            ..Self::default()
        }
    }

    /// Call it when an id has been defined. Returns whether events have already been read without
    /// it.
    pub fn stop_awaiting(&mut self, id: DefinitionId) -> bool {
        let was_awaited = self.awaited.remove(&id);
        if was_awaited {
            self.meanings.clear();
        }
        was_awaited
    }

    /// What an event stands for. `label` is the event's own, if its kind has one.
    pub fn meaning(&mut self, event: &Event, label: Option<&Label>) -> Meaning {
        let kind = event.kind;
        if let Some(label) = label {
            // A range has one name, whether it has ended or not.
            let named_kind = if kind == Kind::Mark {
                kind
            } else {
                Kind::Range
            };
            return Meaning::plain(self.label_name(named_kind, label), event.op);
        }

        if let Some(&known) = self.meanings.get(&(kind, event.op)) {
            return known;
        }
        if self.meanings.len() >= MAX_MEANINGS {
            self.meanings.clear();
        }
        let meaning = self.unlabelled_meaning(event);
        self.meanings.insert((kind, event.op), meaning);
        meaning
    }

    fn unlabelled_meaning(&mut self, event: &Event) -> Meaning {
        let kind = event.kind;
        let mut op = event.op;
        if kind.info().op == OpField::Shape {
            op = self.definitions.shape_number(event.definition());
        }
        let text = self.text_of(event, op);
        let mut meaning = Meaning::plain(self.intern(kind, &text, None), op);
        if kind == Kind::Call {
            meaning.class = CallClass::of(&text);
            let role = CallRole::of(&text);
            meaning.waits = matches!(role, Some(CallRole::Wait | CallRole::BlockingCopy));
            meaning.holds_stream = role == Some(CallRole::HoldStream);
        }
        meaning.communicates = kind == Kind::Kernel && wire::is_collective(&text);
        meaning
    }

    /// The name of an event without a label. For a kernel, `op` is the number of its shape.
    fn text_of(&mut self, event: &Event, op: u32) -> Arc<str> {
        let kind = event.kind;
        if let Kind::Unknown(_) = kind {
            return kind.name().into();
        }
        match kind.info().op {
            OpField::Shape => match self.definitions.shape(op) {
                Some(shape) => self.defined_name(shape.name, kind.name()),
                None => self.await_definition(event.definition(), kind.name()),
            },
            OpField::Name => self.defined_name(event.definition(), kind.name()),
            OpField::Code if kind == Kind::Copy => {
                let remark = if is_pageable_copy(kind, op) {
                    " (pageable)"
                } else {
                    ""
                };
                format!("copy {}{remark}", Route::from_op(op).direction.name()).into()
            }
            OpField::Code if kind == Kind::Migration => {
                let what = Move::from_op(op);
                let verb = if what.is_requested {
                    "prefetch"
                } else {
                    "migration"
                };
                format!("{verb} {}", what.direction.name()).into()
            }
            OpField::Code if matches!(kind, Kind::Allocation | Kind::Release) => {
                format!("{} ({})", kind.name(), Heap(op as u8).name()).into()
            }
            OpField::Code if kind == Kind::Overhead => Overhead(op).name().into(),
            OpField::Code if kind == Kind::HostSample => {
                HostActivity::from_op(op).state.name().into()
            }
            OpField::Code | OpField::Label | OpField::Metric | OpField::Counter => {
                kind.name().into()
            }
        }
    }

    /// The number of the stack with this id. There is none until the stack and all its names are
    /// defined.
    pub fn stack(&mut self, id: DefinitionId) -> Option<StackId> {
        if let Some(&known) = self.stack_numbers.get(&id) {
            return Some(known);
        }
        match self.definitions.whole_stack(id) {
            Ok(stack) => {
                let number = self.stacks.intern(stack, &self.definitions)?;
                self.stack_numbers.insert(id, number);
                Some(number)
            }
            Err(missing) => {
                self.awaited.insert(missing);
                None
            }
        }
    }

    /// Like [`stack`](Self::stack), and gives the stack itself.
    pub fn defined_stack(&mut self, id: DefinitionId) -> Option<Arc<Stack>> {
        let number = self.stack(id)?;
        Some(self.stacks.list.get(number).clone())
    }

    /// The name of the host samples with this stack: the function of its location, or else the file.
    pub fn sample_name(&mut self, stack: StackId) -> NameId {
        let location = self.stacks.list.get(stack).location().clone();
        let text = if location.function.is_empty() {
            location.file_name()
        } else {
            &location.function
        };
        self.intern(Kind::HostSample, text, None)
    }

    /// The name of what a link's totals count.
    pub fn subject(&mut self, Subject { kind, op }: Subject) -> NameId {
        if kind != Kind::Kernel {
            return self
                .meaning(
                    &Event {
                        kind,
                        op,
                        ..Event::default()
                    },
                    None,
                )
                .name;
        }
        let text = self.defined_name(DefinitionId(op), kind.name());
        self.intern(kind, &text, None)
    }

    fn defined_name(&mut self, id: DefinitionId, what: &str) -> Arc<str> {
        self.definitions
            .name(id)
            .cloned()
            .unwrap_or_else(|| self.await_definition(id, what))
    }

    fn await_definition(&mut self, id: DefinitionId, what: &str) -> Arc<str> {
        self.awaited.insert(id);
        format!("{what} #{id}").into()
    }

    fn label_name(&mut self, kind: Kind, label: &Label) -> NameId {
        let text = in_domain(&label.domain, &label.text);
        if let Some(known) = self.find(kind, &text) {
            return known;
        }
        let pattern = without_numbers(&label.text);
        let pattern = in_domain(&label.domain, &pattern);
        if self.texts.len() >= MAX_NAMES || self.text_bytes >= MAX_TEXT_BYTES {
            return self
                .find(kind, &pattern)
                .unwrap_or_else(|| self.intern(kind, "(too many names)", None));
        }
        let family = self.intern(kind, &pattern, None);
        if pattern == text || self.counted.contains(&family) {
            return family;
        }
        self.add_member(kind, &text, family)
    }

    /// Gives a new member of a family a name of its own.
    fn add_member(&mut self, kind: Kind, text: &str, family: NameId) -> NameId {
        let variants = self.variants.entry(family).or_default();
        *variants += 1;
        if *variants == MAX_VARIANTS {
            Arc::make_mut(&mut self.counted).insert(family);
        }
        self.intern(kind, text, Some(family))
    }

    fn find(&self, kind: Kind, text: &str) -> Option<NameId> {
        let hash = self.hasher.hash_one(text);
        self.index
            .find(hash, |&name| {
                self.texts.entry(name).kind == kind && self.texts.text(name) == text
            })
            .copied()
    }

    fn intern(&mut self, kind: Kind, text: &str, family: Option<NameId>) -> NameId {
        if let Some(known) = self.find(kind, text) {
            return known;
        }
        let name = self.texts.push(kind, text, family);
        self.index
            .insert_unique(self.hasher.hash_one(text), name, |&name| {
                self.hasher.hash_one(self.texts.text(name))
            });
        self.text_bytes += text.len();
        if kind == Kind::Kernel {
            self.kernels.push((name, Arc::default()));
        }
        name
    }

    /// Whether a name is that of a family with so many members that they are no longer told apart.
    pub fn is_counted(&self, name: NameId) -> bool {
        self.counted.contains(&name)
    }

    pub fn family(&self, name: NameId) -> NameId {
        self.texts.entry(name).family
    }

    /// The names as they are now.
    pub fn table(&mut self) -> Arc<Names> {
        if self.table.texts.len() != self.texts.len()
            || self.table.stacks.len() != self.stacks.list.len()
        {
            let mut kernels = self.table.kernels.clone();
            if kernels.all.len() != self.kernels.len() {
                kernels = Arc::new(Kernels {
                    all: self.kernels.clone(),
                    short: OnceLock::new(),
                });
            }
            self.table = Arc::new(Names {
                texts: self.texts.clone(),
                kernels,
                counted: self.counted.clone(),
                stacks: self.stacks.list.clone(),
            });
        }
        self.table.clone()
    }
}

/// The name of a range or mark with this domain and text.
fn in_domain<'a>(domain: &str, text: &'a str) -> Cow<'a, str> {
    if domain.is_empty() {
        text.into()
    } else {
        format!("{domain}: {text}").into()
    }
}

/// Whether work of this kind and `op` copies from or to pageable memory.
#[inline]
pub fn is_pageable_copy(kind: Kind, op: u32) -> bool {
    let route = Route::from_op(op);
    kind == Kind::Copy && [route.source, route.destination].contains(&Memory::PAGEABLE)
}
