//! The stacks that events have used, with their texts.

use std::collections::HashMap;
use std::sync::Arc;

use wire::DefinitionId;
use wire::stack::{Entry, EntryKind};

use super::definitions::{Definitions, StackDefinition};
use super::short::Parsed;
use super::{installed, own_code};
use crate::ids::{LocationId, MAX_STACK_ID, StackId};

const PAGE_STACKS: usize = 256;

/// Parts of the names of functions that sleep until a set time, as a loop does to keep its pace.
const PACING_FUNCTIONS: [&str; 3] = ["sleep_until", "Rate::sleep", "Rate.sleep"];

/// Parts of the names of functions that wait for what another thread makes, as queues and futures
/// do. A mutex is none of them: the line that takes it is the one to change.
const HANDOVER_FUNCTIONS: [&str; 11] = [
    "Condition.wait",
    "Thread.join",
    "pthread_cond_wait",
    "pthread_cond_timedwait",
    "pthread_cond_clockwait",
    "condition_variable::wait",
    "thread::join",
    "__future_base",
    "Condvar::wait",
    "Receiver<T>::recv",
    "JoinHandle<T>::join",
];

/// One entry of a [`Stack`]. Its texts are not made safe to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackEntry {
    pub kind: EntryKind,
    /// The source file, or the program or library of native code without a line. It may be empty.
    pub file: Arc<str>,
    /// The line, or 0 if it is not known. Of an [`EntryKind::OMITTED`], it is how many entries have
    /// been left out.
    pub line: u32,
    /// The function, demangled. It may be empty.
    pub function: Arc<str>,
    /// Whether this is the user's own code: it has a line, and is not of the standard library, an
    /// installed library, a system's or compiler's header, or generated.
    pub is_own: bool,
}

impl StackEntry {
    /// The last part of the file's path.
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    fn is_code(&self) -> bool {
        !matches!(self.kind, EntryKind::OMITTED | EntryKind::RANGE)
    }
}

/// A stack of the traced program.
#[derive(Debug)]
pub struct Stack {
    /// There is at least one.
    entries: Box<[Arc<StackEntry>]>,
    location_index: usize,
    location_id: LocationId,
    traits: Traits,
}

/// What the functions in a stack say about a thread that is blocked in it.
#[derive(Clone, Copy, Debug, Default)]
struct Traits {
    keeps_pace: bool,
    awaits_handover: bool,
    awaits_backward_work: bool,
    does_backward_work: bool,
    fetches_data: bool,
}

impl Traits {
    fn of(function: &str) -> Self {
        Traits {
            keeps_pace: PACING_FUNCTIONS.iter().any(|part| function.contains(part)),
            awaits_handover: HANDOVER_FUNCTIONS
                .iter()
                .any(|part| function.contains(part)),
            awaits_backward_work: function.contains("autograd::ReadyQueue::pop"),
            does_backward_work: function.contains("autograd::Engine::evaluate_function"),
            fetches_data: function == "fetch" || function.ends_with("DatasetFetcher.fetch"),
        }
    }

    fn add(&mut self, other: Traits) {
        self.keeps_pace |= other.keeps_pace;
        self.awaits_handover |= other.awaits_handover;
        self.awaits_backward_work |= other.awaits_backward_work;
        self.does_backward_work |= other.does_backward_work;
        self.fetches_data |= other.fetches_data;
    }
}

impl StackEntry {
    /// A line of the code that runs on the GPU.
    pub fn in_kernel(file: Arc<str>, line: u32, function: Arc<str>) -> Self {
        StackEntry {
            kind: EntryKind::NATIVE,
            is_own: line != 0 && own_code::is_own_file(EntryKind::NATIVE, &file),
            file,
            line,
            function,
        }
    }
}

impl Stack {
    /// A line of a kernel under the calls that it was inlined at, if any. No event has such a
    /// stack, so all of them share one [`LocationId`].
    pub fn in_kernel(callers: Option<&Stack>, entry: StackEntry) -> Self {
        let mut entries = callers.map_or(Vec::new(), |callers| callers.entries.to_vec());
        entries.push(Arc::new(entry));
        let own = entries.iter().rposition(|entry| entry.is_own);
        Stack {
            location_index: own.unwrap_or(entries.len() - 1),
            entries: entries.into(),
            location_id: LocationId(u32::MAX),
            traits: Traits::default(),
        }
    }

    /// The entries, outermost first. There is at least one. Stacks share their equal entries.
    pub fn entries(&self) -> &[Arc<StackEntry>] {
        &self.entries
    }

    /// The innermost entry of the user's own code, or else the innermost.
    pub fn location(&self) -> &Arc<StackEntry> {
        &self.entries[self.location_index]
    }

    /// The position of [`location`](Self::location) among the entries.
    pub fn location_index(&self) -> usize {
        self.location_index
    }

    /// The number by which stacks with the same location are grouped.
    pub fn location_id(&self) -> LocationId {
        self.location_id
    }

    /// Whether the stack is in a function that sleeps until a set time, such as `sleep_until`.
    pub fn keeps_pace(&self) -> bool {
        self.traits.keeps_pace
    }

    /// Whether the stack is in a function that waits for what another thread makes.
    pub(crate) fn awaits_handover(&self) -> bool {
        self.traits.awaits_handover
    }

    /// Whether the stack is in the function in which PyTorch's autograd engine waits for work.
    pub(crate) fn awaits_backward_work(&self) -> bool {
        self.traits.awaits_backward_work
    }

    /// Whether the stack is in the function in which a DataLoader's worker makes a batch.
    pub(crate) fn fetches_data(&self) -> bool {
        self.traits.fetches_data
    }

    /// Whether the stack is in a node of PyTorch's autograd engine.
    pub(crate) fn does_backward_work(&self) -> bool {
        self.traits.does_backward_work
    }
}

/// A list of stacks that only grows. Only its last page is ever copied.
#[derive(Clone, Default)]
pub(super) struct StackList {
    pages: Vec<Arc<Vec<Arc<Stack>>>>,
    len: usize,
}

impl StackList {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, id: StackId) -> &Arc<Stack> {
        &self.pages[id.index() / PAGE_STACKS][id.index() % PAGE_STACKS]
    }

    /// Adds a stack, unless the numbers have run out.
    fn push(&mut self, stack: Stack) -> Option<StackId> {
        if self.len >= MAX_STACK_ID as usize {
            return None;
        }
        if self.len.is_multiple_of(PAGE_STACKS) {
            self.pages.push(Arc::default());
        }
        Arc::make_mut(&mut self.pages[self.len / PAGE_STACKS]).push(Arc::new(stack));
        self.len += 1;
        StackId::from_word(self.len as u32)
    }
}

/// A text that names a function or a file, with what follows from it. A text can be long and in
/// many entries, so it is looked through once.
#[derive(Clone, Default)]
struct Text {
    raw: Arc<str>,
    demangled: Arc<str>,
    traits: Traits,
    is_own_python_file: bool,
    is_own_native_file: bool,
    is_launch_stub: bool,
}

impl Text {
    fn new(raw: Arc<str>) -> Self {
        let is_mangled = raw.starts_with("_Z") || raw.starts_with("_R");
        let demangled = if is_mangled {
            Parsed::new(&raw).full.into()
        } else {
            raw.clone()
        };
        Text {
            traits: Traits::of(&demangled),
            is_own_python_file: own_code::is_own_file(EntryKind::PYTHON, &raw),
            is_own_native_file: own_code::is_own_file(EntryKind::NATIVE, &raw),
            is_launch_stub: own_code::is_launch_stub(&raw),
            demangled,
            raw,
        }
    }
}

/// What makes an entry distinct.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EntryKey {
    entry: Entry<DefinitionId>,
    is_own: bool,
}

/// An entry that stacks share, with the number that it has as their location.
struct SharedEntry {
    entry: Arc<StackEntry>,
    id: LocationId,
}

/// Numbers the distinct stacks that events use.
#[derive(Default)]
pub(super) struct Stacks {
    pub list: StackList,
    numbers: HashMap<StackDefinition, StackId>,
    entries: HashMap<EntryKey, SharedEntry>,
    texts: HashMap<DefinitionId, Text>,
}

impl Stacks {
    /// The number of a stack. Its names must be defined, and given by their first ids. A stack
    /// without entries has no number.
    pub fn intern(&mut self, stack: StackDefinition, names: &Definitions) -> Option<StackId> {
        if let Some(&known) = self.numbers.get(&stack) {
            return Some(known);
        }
        let resolved = self.resolve(&stack, names)?;
        let id = self.list.push(resolved)?;
        self.numbers.insert(stack, id);
        Some(id)
    }

    /// The stacks as they were given to [`intern`](Self::intern), in order of their numbers.
    pub fn definitions(&self) -> Vec<&StackDefinition> {
        let mut stacks: Vec<_> = self.numbers.keys().collect();
        stacks.sort_by_cached_key(|&stack| self.numbers[stack]);
        stacks
    }

    fn resolve(&mut self, stack: &[Entry<DefinitionId>], names: &Definitions) -> Option<Stack> {
        let mut resolved = Vec::with_capacity(stack.len());
        let mut traits = Traits::default();
        for (index, entry) in stack.iter().enumerate() {
            let function = self.text(entry.function, names);
            let file = self.text(entry.file, names);
            let callee_file = stack.get(index + 1).and_then(|next| names.name(next.file));
            let calls_stub = callee_file.is_some_and(|file| own_code::is_nvcc_stub(file));
            let is_own = match entry.kind {
                EntryKind::PYTHON => file.is_own_python_file,
                EntryKind::NATIVE => {
                    let is_generated = function.is_launch_stub || calls_stub;
                    file.is_own_native_file && entry.line != 0 && !is_generated
                }
                _ => false,
            };
            traits.add(function.traits);
            resolved.push(StackEntry {
                kind: entry.kind,
                file: file.raw,
                line: entry.line,
                function: if entry.kind == EntryKind::NATIVE {
                    function.demangled
                } else {
                    function.raw
                },
                is_own,
            });
        }
        installed::mark_own_entries(&mut resolved);

        let mut entries = Vec::with_capacity(stack.len());
        let mut ids = Vec::with_capacity(stack.len());
        for (&entry, resolved) in stack.iter().zip(resolved) {
            let shared = self.share(entry, resolved);
            entries.push(shared.entry.clone());
            ids.push(shared.id);
        }

        let location_index = entries
            .iter()
            .rposition(|entry| entry.is_own)
            .or_else(|| entries.iter().rposition(|entry| entry.is_code()))
            .or(entries.len().checked_sub(1))?;
        Some(Stack {
            entries: entries.into(),
            location_index,
            location_id: ids[location_index],
            traits,
        })
    }

    fn share(&mut self, entry: Entry<DefinitionId>, resolved: StackEntry) -> &SharedEntry {
        let is_own = resolved.is_own;
        let key = EntryKey { entry, is_own };
        if !self.entries.contains_key(&key) {
            // A line that is the user's in only some stacks is still one location.
            let twin = self.entries.get(&EntryKey {
                entry,
                is_own: !is_own,
            });
            let id = twin.map_or(LocationId(self.entries.len() as u32), |twin| twin.id);
            let entry = Arc::new(resolved);
            self.entries.insert(key, SharedEntry { entry, id });
        }
        &self.entries[&key]
    }

    fn text(&mut self, id: DefinitionId, names: &Definitions) -> Text {
        let text = self.texts.entry(id).or_insert_with(|| {
            let raw = names.name(id).filter(|_| id != DefinitionId::NONE);
            Text::new(raw.cloned().unwrap_or_default())
        });
        text.clone()
    }
}
