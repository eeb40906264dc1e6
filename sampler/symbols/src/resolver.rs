//! Names the addresses in one process's objects.

use std::fmt;
use std::path::Path;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use wire::limits::clip_to;
use wire::stack::{Entry, EntryKind};

use crate::debug_info::{self, DebugInfo, Function, Reservation};
use crate::demangle::{is_mangled, short_name};
use crate::elf::Elf;
use crate::{Open, debug_file, symbol_table};

const MAX_PATH_BYTES: usize = 1024;

/// For how many objects debug information is kept.
const MAX_KEPT: usize = 64;

/// How the file names of the languages' own libraries begin. Their lines are not looked up, even
/// where a system has them: they take memory, and their paths would pass for the user's code.
const RUNTIMES: [&str; 12] = [
    "ld-2.",
    "ld-linux",
    "libc-2.",
    "libc.so",
    "libgcc_s",
    "libgomp",
    "libm.so",
    "libpthread",
    "libpython",
    "librt.so",
    "libstdc++",
    "python3",
];

/// A program or library, as the process has loaded it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub path: String,
    /// In hexadecimal. It is empty if the object has none.
    pub build_id: String,
}

impl Object {
    fn is_runtime(&self) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        RUNTIMES.iter().any(|start| name.starts_with(start))
    }
}

/// Why an object's entries tell less than its file could.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    OtherBuild,
    TooMuchDebugInfo,
}

impl fmt::Display for Problem {
    /// Writes the end of a sentence that begins with the object's path.
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Problem::OtherBuild => text.write_str(
                "has been replaced since it was loaded, so its functions have no names in stacks",
            ),
            Problem::TooMuchDebugInfo => write!(
                text,
                "has no lines in stacks, since the sampler reads at most {} MiB of debug information",
                debug_info::MAX_BYTES >> 20
            ),
        }
    }
}

/// What has been found for some addresses of one object.
#[derive(Debug)]
pub struct Resolution {
    /// For each address, the function that it lies in, and then those that are inlined there. A
    /// function that is not known has an empty name.
    pub entries: Vec<Vec<Entry<String>>>,
    pub problem: Option<Problem>,
}

struct Kept {
    object: Object,
    /// It is `None` if the object's debug information makes no sense.
    debug_info: Option<DebugInfo>,
}

/// Keeps the debug information that it has read, and nothing of symbol tables.
pub struct Resolver {
    reads_lines: bool,
    kept: Vec<Kept>,
}

impl Resolver {
    /// Unless it `reads_lines`, it uses only symbol tables.
    pub fn new(reads_lines: bool) -> Self {
        Resolver {
            reads_lines,
            kept: Vec::new(),
        }
    }

    /// Names addresses, which must be sorted. It takes about as long for many as for one.
    pub fn resolve(&mut self, open: Open<'_>, object: &Object, addresses: &[u32]) -> Resolution {
        let path = Path::new(&object.path);
        let mut problem = None;
        let mut file = open(path).and_then(Elf::parse);
        if file
            .take_if(|file| file.build_id() != object.build_id)
            .is_some()
        {
            problem = Some(Problem::OtherBuild);
        }
        let split_file = (file.as_ref())
            .filter(|file| !DebugInfo::is_in(file))
            .and_then(|file| debug_file::find(open, path, file));
        let files = || file.iter().chain(&split_file);

        let mut symbols = [SHT_SYMTAB, SHT_DYNSYM]
            .into_iter()
            .find_map(|kind| files().find_map(|file| symbol_table::look_up(file, kind, addresses)))
            .unwrap_or_default();
        symbols.resize(addresses.len(), None);

        if self.reads_lines
            && !object.is_runtime()
            && let Some(file) = files().find(|file| DebugInfo::is_in(file))
        {
            problem = self.keep_debug_info(object, file).err();
        }
        let kept = self.kept.iter().find(|kept| kept.object == *object);
        let debug_info = kept.and_then(|kept| kept.debug_info.as_ref());

        let entries = addresses
            .iter()
            .zip(symbols)
            .map(|(&address, symbol)| match address {
                // The probe gives this for an address that does not fit an entry.
                0 => entries_of(object, None, Vec::new()),
                _ => {
                    let functions = debug_info.and_then(|info| info.functions_at(address));
                    entries_of(object, symbol, functions.unwrap_or_default())
                }
            });
        Resolution {
            entries: entries.collect(),
            problem,
        }
    }

    /// Frees the debug information. It is read again when it is needed.
    pub fn forget(&mut self) {
        self.kept.clear();
    }

    fn keep_debug_info(&mut self, object: &Object, file: &Elf) -> Result<(), Problem> {
        if self.kept.iter().any(|kept| kept.object == *object) {
            return Ok(());
        }
        if self.kept.len() >= MAX_KEPT {
            self.kept.remove(0);
        }
        let reservation = Reservation::for_file(file).ok_or(Problem::TooMuchDebugInfo)?;
        self.kept.push(Kept {
            object: object.clone(),
            debug_info: DebugInfo::load(file, reservation),
        });
        Ok(())
    }
}

fn entries_of(
    object: &Object,
    symbol: Option<String>,
    mut functions: Vec<Function>,
) -> Vec<Entry<String>> {
    if functions.is_empty() {
        functions.push(Function::default());
    }
    // DWARF's name is not shared by functions that the linker has merged. But for a function that is
    // private to its file, it may lack the namespaces.
    let name = &mut functions[0].name;
    if symbol.is_some() && !name.as_deref().is_some_and(is_mangled) {
        *name = symbol;
    }

    let entries = functions.iter().map(|function| {
        let place = function.place.as_ref();
        let file = place.map_or(&object.path, |place| &place.file);
        Entry {
            kind: EntryKind::NATIVE,
            function: function.name.as_deref().map(short_name).unwrap_or_default(),
            file: clip_to(file, MAX_PATH_BYTES).to_owned(),
            line: place.map_or(0, |place| place.line),
        }
    });
    entries.collect()
}
