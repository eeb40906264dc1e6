//! Reads the entries of a stack from the names that PyTorch gives to functions.

use wire::stack::{Entry, EntryKind, shorten};

use super::packages::with_library_folder;
use super::replay::Level;
use crate::Error;
use crate::import::timeline::TextStore;

/// The name of the operator around each step of a backward pass begins with this.
pub const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";

/// The file of the functions that have none.
const BUILT_IN: &str = "<built-in>";

/// `nn.Module: Linear_0` stands for a function of this file, which calls the module's `forward`.
const MODULE_FILE: &str = "torch/nn/modules/module.py";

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
    if name.starts_with("nn.Module: ") {
        let line = line_in(MODULE_FILE, call_site).unwrap_or(0);
        return python_entry(MODULE_FILE, line, name.to_owned());
    }
    let Some(named) = NamedFunction::parse(name) else {
        let function = match name.strip_prefix(BACKWARD_NODE) {
            Some(node) => node.to_owned(),
            None => built_in_name(name).unwrap_or_else(|| name.to_owned()),
        };
        return Entry {
            kind: EntryKind::NATIVE,
            function,
            file: BUILT_IN.into(),
            line: 0,
        };
    };
    match line_in(named.file, call_site) {
        Some(line) => python_entry(named.file, line, named.function.to_owned()),
        None => {
            let function = format!("{} (entered here)", named.function);
            python_entry(named.file, named.entry_line, function)
        }
    }
}

fn python_entry(file: &str, line: u32, function: String) -> Entry<String> {
    Entry {
        kind: EntryKind::PYTHON,
        function,
        file: with_library_folder(file),
        line,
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
