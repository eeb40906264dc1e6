//! Gives each distinct text one number, whatever ids the stream used for it.

mod counters;
mod short;
mod signature;

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault};
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use wire::codes::{CallClass, CallRole, Memory, Overhead, Route};
use wire::record::{Shape, Subject};
use wire::{Event, Kind, Label, Record};

pub(crate) use counters::without_counters;

/// Texts that differ only in numbers keep names of their own up to this many. More, and the number is a counter.
const VARIANTS: u32 = 128;

/// Past this many names, or this much text, new range and mark texts share one name.
const LABEL_NAMES: (usize, usize) = (1 << 18, 64 << 20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(pub(crate) u32);

/// What the `kind` and `op` of an event stand for.
#[derive(Clone, Copy)]
pub(crate) struct Meaning {
    pub name: NameId,
    pub class: CallClass,
    /// A collective kernel, which spins while it waits for its peers.
    pub communicates: bool,
    /// A copying call that is not `Async`.
    pub blocks: bool,
    pub holds_stream: bool,
}

struct Text {
    kind: Kind,
    raw: Arc<str>,
    /// The name with its numbers left out, or itself.
    family: NameId,
    /// Of the family's text, so that a name has the same colour in every trace.
    hash: u64,
    parsed: OnceLock<short::Parsed>,
}

impl Text {
    fn parsed(&self) -> &short::Parsed {
        self.parsed.get_or_init(|| short::Parsed::new(&self.raw))
    }
}

#[derive(Default)]
pub(crate) struct Dictionary {
    defined_names: FxHashMap<u32, Arc<str>>,
    shapes: FxHashMap<u32, Shape>,
    /// Ids that events used before they were defined.
    awaited: FxHashSet<u32>,
    texts: Vec<Arc<Text>>,
    text_bytes: usize,
    ids: HashMap<Kind, HashMap<Arc<str>, NameId>>,
    variants: FxHashMap<NameId, u32>,
    table: Arc<Names>,
}

impl Dictionary {
    /// Takes a name or shape. True if events have already been read without it.
    pub fn define(&mut self, record: Record) -> bool {
        let id = match record {
            Record::Name(name) => {
                self.defined_names.entry(name.id).or_insert_with(|| name.text.into());
                name.id
            }
            Record::Shape(shape) => self.shapes.entry(shape.id).or_insert(shape).id,
            _ => return false,
        };
        self.awaited.remove(&id)
    }

    pub fn shape(&self, id: u32) -> Option<Shape> {
        self.shapes.get(&id).copied()
    }

    pub fn meaning(&mut self, event: &Event, label: Option<&Label>) -> Meaning {
        let (kind, op) = (event.kind, event.op);
        let text: Arc<str> = match kind {
            Kind::KERNEL => match self.shape(op) {
                Some(shape) => self.defined_name(shape.name, "kernel"),
                None => self.await_definition(op, "kernel"),
            },
            Kind::CALL => self.defined_name(op, "call"),
            Kind::COPY => {
                let remark = if is_pageable_copy(kind, op) { " (pageable)" } else { "" };
                format!("copy {}{remark}", Route::from_op(op).direction.name()).into()
            }
            Kind::OVERHEAD => Overhead(op).name().into(),
            _ => kind.name().into(),
        };
        let name = match label {
            Some(label) => self.label_name(if kind == Kind::MARK { kind } else { Kind::RANGE }, label),
            None => self.intern(kind, &text, None),
        };
        let class = if kind == Kind::CALL { CallClass::of(&text) } else { CallClass::OTHER };
        let blocks = class == CallClass::COPY && !text.contains("Async");
        let holds_stream = kind == Kind::CALL && CallRole::of(&text) == Some(CallRole::HoldStream);
        Meaning { name, class, blocks, holds_stream, communicates: kind == Kind::KERNEL && is_collective(&text) }
    }

    /// The name of what a link's totals count.
    pub fn subject(&mut self, Subject { kind, op }: Subject) -> NameId {
        if kind != Kind::KERNEL {
            return self.meaning(&Event { kind, op, ..Event::default() }, None).name;
        }
        let text = self.defined_name(op, "kernel");
        self.intern(kind, &text, None)
    }

    fn defined_name(&mut self, id: u32, what: &str) -> Arc<str> {
        self.defined_names.get(&id).cloned().unwrap_or_else(|| self.await_definition(id, what))
    }

    fn await_definition(&mut self, id: u32, what: &str) -> Arc<str> {
        self.awaited.insert(id);
        format!("{what} #{id}").into()
    }

    fn label_name(&mut self, kind: Kind, label: &Label) -> NameId {
        let in_domain = |text: &str| match label.domain.as_str() {
            "" => text.to_owned(),
            domain => format!("{domain}: {text}"),
        };
        let (text, pattern) = (in_domain(&label.text), in_domain(&without_counters(&label.text)));
        if let Some(known) = self.find(kind, &text) {
            return known;
        }
        if self.texts.len() >= LABEL_NAMES.0 || self.text_bytes >= LABEL_NAMES.1 {
            return self.find(kind, &pattern).unwrap_or_else(|| self.intern(kind, "(too many names)", None));
        }
        let family = self.intern(kind, &pattern, None);
        let variants = self.variants.entry(family).or_default();
        if pattern == text || *variants == VARIANTS {
            return family;
        }
        *variants += 1;
        self.intern(kind, &text, Some(family))
    }

    fn find(&self, kind: Kind, text: &str) -> Option<NameId> {
        self.ids.get(&kind)?.get(text).copied()
    }

    fn intern(&mut self, kind: Kind, text: &str, family: Option<NameId>) -> NameId {
        self.find(kind, text).unwrap_or_else(|| {
            let (id, raw) = (NameId(self.texts.len() as u32), Arc::<str>::from(text));
            let hashed = family.map_or(text, |family| &self.texts[family.0 as usize].raw);
            let hash = BuildHasherDefault::<FxHasher>::default().hash_one(hashed);
            self.ids.entry(kind).or_default().insert(raw.clone(), id);
            self.text_bytes += text.len();
            self.texts.push(Arc::new(Text { kind, raw, family: family.unwrap_or(id), hash, parsed: OnceLock::new() }));
            id
        })
    }

    pub fn family(&self, name: NameId) -> NameId {
        self.texts[name.0 as usize].family
    }

    pub fn table(&mut self) -> Arc<Names> {
        if self.table.texts.len() != self.texts.len() {
            let counted = self.variants.iter().filter(|&(_, &variants)| variants == VARIANTS).map(|(&id, _)| id);
            self.table =
                Arc::new(Names { texts: self.texts.clone(), counted: counted.collect(), short: OnceLock::new() });
        }
        self.table.clone()
    }
}

/// Whether work of this kind and `op` copies from or to pageable memory.
#[inline]
pub fn is_pageable_copy(kind: Kind, op: u32) -> bool {
    let route = Route::from_op(op);
    kind == Kind::COPY && [route.source, route.destination].contains(&Memory::PAGEABLE)
}

/// Whether a kernel of this name is one of NCCL's.
pub fn is_collective(name: &str) -> bool {
    ["ncclKernel", "ncclDevKernel", "ncclSymDevKernel", "ncclSymkDevKernel"].iter().any(|mark| name.contains(mark))
}

/// The names read so far. Take it after the answer whose names it should know. The texts are not made safe to print.
#[derive(Default)]
pub struct Names {
    texts: Vec<Arc<Text>>,
    counted: FxHashSet<NameId>,
    short: OnceLock<FxHashMap<NameId, String>>,
}

impl Names {
    pub fn ids(&self) -> impl Iterator<Item = NameId> + use<> {
        (0..self.texts.len() as u32).map(NameId)
    }

    fn text(&self, name: NameId) -> &Text {
        &self.texts[name.0 as usize]
    }

    /// As it was recorded.
    pub fn raw(&self, name: NameId) -> &str {
        &self.text(name).raw
    }

    /// Demangled, whole.
    pub fn full(&self, name: NameId) -> &str {
        let text = self.text(name);
        if text.kind == Kind::KERNEL { &text.parsed().full } else { &text.raw }
    }

    /// A kernel's name and template arguments, the same whichever tool demangled it. Overloads share it.
    pub fn signature(&self, name: NameId) -> String {
        signature::of(self.full(name))
    }

    /// Demangled and shortened. No two kernels of a trace have the same.
    pub fn short(&self, name: NameId) -> &str {
        if self.text(name).kind != Kind::KERNEL {
            return self.raw(name);
        }
        &self.short.get_or_init(|| {
            let mut kernels: Vec<NameId> = self.ids().filter(|&id| self.text(id).kind == Kind::KERNEL).collect();
            kernels.sort_by_key(|&id| self.raw(id));
            let parsed: Vec<_> = kernels.iter().map(|&id| self.text(id).parsed()).collect();
            kernels.into_iter().zip(short::distinguish(&parsed)).collect()
        })[&name]
    }

    /// The name with `#` for its numbers, shared by `Frame=17` and `Frame=18`.
    pub fn family(&self, name: NameId) -> NameId {
        self.text(name).family
    }

    /// Whether a family has so many members that not all have names of their own.
    pub fn is_counted(&self, family: NameId) -> bool {
        self.counted.contains(&family)
    }

    /// A number that depends on the family's text alone.
    pub fn hash(&self, name: NameId) -> u64 {
        self.text(name).hash
    }
}
