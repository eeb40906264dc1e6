//! Gives names and lines to the addresses in a process's stacks.
//!
//! A helper reads the files, and nothing here waits for it unless it is told to. Its answers are
//! remembered, since most addresses are in many stacks.

pub mod helper;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wire::stack::{Entry, EntryKind};

use self::helper::{Answer, NamingHelper, Request};
use crate::system::file_view::FileView;

/// How much memory the answers may take before they are forgotten. Until there is a moment for
/// that, they may take twice as much.
const MAX_BYTES: usize = 4 << 20;

/// The most addresses and objects that the helper is asked about at once. With the limit for an
/// object's path and build id, the requests always fit its socket.
const MAX_ASKED_ADDRESSES: usize = 2048;
const MAX_ASKED_OBJECTS: usize = 24;
const MAX_OBJECT_BYTES: usize = 2048;

const MAX_NOTES: usize = 16;

const LINES_FAILED: &str = "reading its debug information failed, so further native entries of \
    its stacks have no lines";
const NAMES_FAILED: &str = "reading its programs and libraries failed, so further native entries \
    of its stacks have no names";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Address {
    path: Arc<str>,
    build_id: Arc<str>,
    offset: u32,
}

/// What an address stands for. It is `None` until the helper has answered.
type Naming = Option<Box<[Entry<Arc<str>>]>>;

/// How much is still tried. Each failure of the helper leads one step down.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    Lines,
    Names,
    Nothing,
}

pub struct Namer {
    view: FileView,
    /// It is started for the first address.
    helper: Option<NamingHelper>,
    effort: Effort,
    known: HashMap<Address, Naming>,
    texts: HashSet<Arc<str>>,
    /// About how much memory those two take.
    bytes: usize,
    /// The addresses that the helper has yet to be asked about.
    wanted: Vec<Address>,
    /// Those that it has been asked about, in the order of its answers.
    asked: VecDeque<Address>,
    /// Since when some address has been without its answer.
    busy_since: Option<Instant>,
    notes: Vec<String>,
}

impl Namer {
    pub fn new(view: FileView) -> Self {
        Namer {
            view,
            helper: None,
            effort: Effort::Lines,
            known: HashMap::new(),
            texts: HashSet::new(),
            bytes: 0,
            wanted: Vec::new(),
            asked: VecDeque::new(),
            busy_since: None,
            notes: Vec::new(),
        }
    }

    /// Has an entry's address named, and says whether [`expand`](Self::expand) already gives all
    /// that will be known about it.
    pub fn want(&mut self, entry: &Entry<&str>) -> bool {
        if !self.can_name(entry) {
            return true;
        }
        if let Some(naming) = self.naming_of(entry) {
            return naming.is_some();
        }
        if self.bytes < 2 * MAX_BYTES {
            let address = Address {
                path: self.share(entry.file),
                build_id: self.share(entry.function),
                offset: entry.line,
            };
            self.bytes += 2 * size_of::<(Address, Naming)>();
            self.known.insert(address.clone(), None);
            self.wanted.push(address);
            self.busy_since.get_or_insert_with(Instant::now);
        }
        false
    }

    fn can_name(&self, entry: &Entry<&str>) -> bool {
        // Under a root that may not be the process's, only a build id proves a file to be its own.
        entry.kind == EntryKind::ADDRESS
            && self.effort != Effort::Nothing
            && entry.file.starts_with('/')
            && entry.file.len() + entry.function.len() <= MAX_OBJECT_BYTES
            && (self.view.is_root_known() || !entry.function.is_empty())
    }

    fn naming_of(&self, entry: &Entry<&str>) -> Option<&Naming> {
        self.known.get(&Address {
            path: self.texts.get(entry.file)?.clone(),
            build_id: self.texts.get(entry.function)?.clone(),
            offset: entry.line,
        })
    }

    /// Appends what an entry stands for in a trace, and says whether that is final. An address that
    /// has no name is left with its object's path.
    pub fn expand<'a>(&'a self, entry: Entry<&'a str>, stack: &mut Vec<Entry<&'a str>>) -> bool {
        if entry.kind != EntryKind::ADDRESS {
            stack.push(entry);
            return true;
        }
        if let Some(Some(entries)) = self.naming_of(&entry) {
            stack.extend(entries.iter().map(|named| named.map(|text| &**text)));
            return true;
        }
        stack.push(Entry {
            kind: EntryKind::NATIVE,
            file: entry.file,
            ..Entry::default()
        });
        !self.can_name(&entry)
    }

    /// For how long the helper has had work without a break, if it has any.
    pub fn busy_for(&self) -> Option<Duration> {
        self.busy_since.map(|since| since.elapsed())
    }

    /// Takes the helper's answers and gives it more to do, without waiting.
    pub fn exchange(&mut self) {
        while self.busy_since.is_some() && self.try_exchange().is_err() {
            self.lower_effort();
        }
        if self.asked.is_empty() {
            self.busy_since = None;
        }
    }

    /// Waits until all that is wanted has been named, or the time is up.
    pub fn finish_within(&mut self, timeout: Duration) {
        let began = Instant::now();
        self.exchange();
        while self.busy_since.is_some()
            && let Some(helper) = &self.helper
            && let Some(rest) = timeout.checked_sub(began.elapsed())
        {
            helper.wait_for_answer(rest);
            self.exchange();
        }
    }

    /// Forgets the answers if they take too much memory, and says whether it did.
    pub fn make_room(&mut self) -> bool {
        let must_forget = self.bytes > MAX_BYTES && self.busy_since.is_none();
        if must_forget {
            self.known = HashMap::new();
            self.texts = HashSet::new();
            self.bytes = 0;
        }
        must_forget
    }

    /// What the user should know about missing names and lines.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    fn try_exchange(&mut self) -> io::Result<()> {
        while !self.asked.is_empty()
            && let Some(helper) = &mut self.helper
            && let Some(answers) = helper.receive()?
        {
            for answer in answers {
                self.take_answer(answer)?;
            }
        }
        if self.asked.is_empty() && !self.wanted.is_empty() {
            self.ask()?;
        }
        Ok(())
    }

    fn ask(&mut self) -> io::Result<()> {
        let helper = match self.helper.take() {
            Some(helper) => helper,
            None => NamingHelper::start(&self.view, self.effort == Effort::Lines)?,
        };
        let count = self.wanted.len().min(MAX_ASKED_ADDRESSES);
        let oldest = &mut self.wanted[..count];
        oldest.sort_unstable();
        let objects = oldest.chunk_by(|a, b| a.path == b.path && a.build_id == b.build_id);
        let mut sent = 0;
        for addresses in objects.take(MAX_ASKED_OBJECTS) {
            helper.send(&Request::Name {
                path: addresses[0].path.to_string(),
                build_id: addresses[0].build_id.to_string(),
                addresses: addresses.iter().map(|address| address.offset).collect(),
            })?;
            sent += addresses.len();
        }
        self.asked.extend(self.wanted.drain(..sent));
        self.helper = Some(helper);
        Ok(())
    }

    fn take_answer(&mut self, answer: Answer) -> io::Result<()> {
        match answer {
            Answer::Note(text) if self.notes.len() < MAX_NOTES => self.notes.push(text),
            Answer::Note(_) => {}
            Answer::Entries(entries) => {
                let address = self.asked.pop_front().ok_or(io::ErrorKind::InvalidData)?;
                if self.bytes >= 2 * MAX_BYTES {
                    self.known.remove(&address);
                    return Ok(());
                }
                let entries = entries.iter().map(|entry| Entry {
                    kind: EntryKind::NATIVE,
                    ..entry.map(|text| self.share(wire::limits::clip(text)))
                });
                let entries: Box<[_]> = entries.collect();
                self.bytes += size_of_val(&*entries);
                self.known.insert(address, Some(entries));
            }
        }
        Ok(())
    }

    fn lower_effort(&mut self) {
        self.helper = None;
        self.wanted.extend(self.asked.drain(..));
        if self.effort == Effort::Lines {
            self.effort = Effort::Names;
            self.notes.push(LINES_FAILED.to_owned());
        } else {
            self.effort = Effort::Nothing;
            self.wanted.clear();
            self.notes.retain(|note| note != LINES_FAILED);
            self.notes.push(NAMES_FAILED.to_owned());
        }
    }

    fn share(&mut self, text: &str) -> Arc<str> {
        if let Some(shared) = self.texts.get(text) {
            return shared.clone();
        }
        let shared = Arc::<str>::from(text);
        self.bytes += text.len() + 4 * size_of_val(&shared);
        self.texts.insert(shared.clone());
        shared
    }
}
