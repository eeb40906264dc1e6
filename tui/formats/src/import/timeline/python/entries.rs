//! Reads the entries of a stack from the names that PyTorch gives to functions.

use wire::stack::{Entry, EntryKind, shorten};

use super::packages::library_path;
use super::replay::Level;
use crate::Error;
use crate::import::timeline::TextStore;

/// The name of the operator around each step of a backward pass begins with this.
pub const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";

/// Whether a function with this name runs a backward pass.
pub fn is_backward_call(name: &[u8]) -> bool {
    name.starts_with(b"<built-in method run_backward ")
}

/// The entries of a stack, outermost first.
pub fn entries(levels: &[Level], texts: &mut TextStore) -> Result<Vec<Entry<String>>, Error> {
    let mut entries = Vec::with_capacity(levels.len());
    for (index, level) in levels.iter().enumerate() {
        let entry = match *level {
            Level::Function { label, .. } => {
                let call_site = match levels.get(index + 1) {
                    Some(&Level::Function {
                        call_site: Some(offset),
                        ..
                    }) => texts.read_name(offset)?,
                    _ => String::new(),
                };
                entry(&texts.read_name(label)?, &call_site)
            }
            Level::Omitted(count) => Entry {
                kind: EntryKind::OMITTED,
                line: count,
                ..Entry::default()
            },
        };
        entries.push(entry);
    }
    shorten(&mut entries);
    Ok(entries)
}

/// The entry of the function with this name. `call_site` is the `file:line` from which it has called
/// the next, or is empty.
fn entry(name: &str, call_site: &str) -> Entry<String> {
    let Some(named) = NamedFunction::parse(name) else {
        return entry_without_file(name);
    };
    let mut entry = Entry {
        kind: EntryKind::PYTHON,
        function: named.function.to_owned(),
        file: named.file.to_owned(),
        line: line_in(named.file, call_site).unwrap_or(0),
    };
    match library_path(named.file) {
        Some(path) => entry.file = path,
        // The line of entry at least leads the user to the function, and tells one `forward` from
        // the next.
        None if entry.line == 0 => {
            entry.function += " (entered here)";
            entry.line = named.entry_line;
        }
        None => {}
    }
    entry
}

/// The entry of a built-in function, an autograd node, or a call such as `nn.Module: Linear_0`.
fn entry_without_file(name: &str) -> Entry<String> {
    let node = name.strip_prefix(BACKWARD_NODE).map(String::from);
    let (kind, function) = match node.or_else(|| built_in_name(name)) {
        Some(function) => (EntryKind::NATIVE, function),
        None => (EntryKind::PYTHON, name.to_owned()),
    };
    Entry {
        kind,
        function,
        ..Entry::default()
    }
}

/// The line of a call site, if that is in `file`.
fn line_in(file: &str, call_site: &str) -> Option<u32> {
    let line = call_site.strip_prefix(file)?.strip_prefix(':')?;
    line.parse().ok()
}

/// The parts of a name such as `model.py(23): forward`.
struct NamedFunction<'a> {
    file: &'a str,
    /// The line at which the function stood when PyTorch met it: its `def` or first decorator, the
    /// `yield` that it resumed from, or wherever it was when the profiler started.
    entry_line: u32,
    function: &'a str,
}

impl<'a> NamedFunction<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (place, function) = name.rsplit_once("): ")?;
        let (file, line) = place.rsplit_once('(')?;
        Some(NamedFunction {
            file,
            // Python gives -1 for code without lines.
            entry_line: line.parse::<i64>().ok()?.try_into().unwrap_or(0),
            function,
        })
    }
}

/// Shortens `<built-in method item of Tensor object at 0x7f00>` to `Tensor.item`, and
/// `<built-in function sleep>` to `sleep`.
fn built_in_name(name: &str) -> Option<String> {
    let inside = name.strip_prefix("<built-in ")?.strip_suffix('>')?;
    if let Some(function) = inside.strip_prefix("function ") {
        return Some(function.to_owned());
    }
    let (method, object) = inside.strip_prefix("method ")?.split_once(" of ")?;
    let (class, _address) = object.split_once(" object")?;
    // The functions of `torch` and of pybind11's modules are methods of these.
    if class == "type" || class == "PyCapsule" || class.starts_with("pybind11_") {
        return Some(method.to_owned());
    }
    Some(format!("{class}.{method}"))
}
