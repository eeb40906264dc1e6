//! Turns symbols into the short names by which programmers know their functions.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};
use wire::limits::clip_to;

/// A longer name loses its template arguments.
const LONG_NAME_BYTES: usize = 100;

const MAX_NAME_BYTES: usize = 512;

/// Substitutions can make a demangled name exponentially long.
const MAX_DEMANGLED_BYTES: usize = 256 << 10;

/// The length of the end of a name in Rust's older mangling: `17h`, a hash of 16 digits, and `E`.
const RUST_HASH_BYTES: usize = 20;

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// The function's name with its namespaces, and without parameters and return type.
pub fn short_name(symbol: &str) -> String {
    // What follows is a version, or tells the compiler's copies of one function apart.
    let plain = symbol
        .split(['@', '.'])
        .next()
        .filter(|plain| !plain.is_empty());
    let plain = plain.unwrap_or(symbol);
    let mut name = rust_name(symbol)
        .or_else(|| cpp_name(plain))
        .unwrap_or_else(|| plain.to_owned());
    if name.len() > LONG_NAME_BYTES {
        name = without_arguments(&name);
    }
    clip_to(&name, MAX_NAME_BYTES).to_owned()
}

fn rust_name(symbol: &str) -> Option<String> {
    // Rust's older names are valid C++ names too, and the other way round.
    let hash = symbol
        .rfind("17h")
        .and_then(|start| symbol.get(start..start + RUST_HASH_BYTES));
    if !symbol.starts_with("_R") && !hash.is_some_and(|hash| hash.ends_with('E')) {
        return None;
    }
    let mut text = BoundedText::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(text.0)
}

fn cpp_name(symbol: &str) -> Option<String> {
    // A function of C that is named `f` would pass for the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let mut text = BoundedText::default();
    Symbol::new(symbol)
        .ok()?
        .structured_demangle(&mut text, &options)
        .ok()?;
    let name = without_parameters(&text.0);

    // The demangler leaves these of a method's qualifiers, and of the type that a template returns.
    let name = name.strip_suffix(" const").unwrap_or(&name);
    let plain = name.trim_end_matches([' ', '&', '*']);
    let is_template = plain.ends_with('>') && !plain.ends_with("operator->");
    Some(if is_template { plain } else { name }.to_owned())
}

/// Leaves out the parameters in a lambda's name, and those of the functions around it.
fn without_parameters(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0;
    for letter in name.chars() {
        let follows_name =
            short.ends_with(|last: char| last.is_alphanumeric() || "_>".contains(last));
        let follows_function =
            short.ends_with("operator()") || (follows_name && !short.ends_with("operator"));
        match letter {
            '(' if depth > 0 || follows_function => depth += 1,
            ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    short
}

/// Replaces each list of template arguments with `<...>`.
fn without_arguments(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0;
    for (index, letter) in name.char_indices() {
        let before = &name[..index];
        let is_operator = ["operator", "operator<", "operator>", "operator<=", "-"]
            .iter()
            .any(|start| before.ends_with(start));
        // In Rust, `<Type as Trait>` begins a path, and is no list of arguments.
        let follows_name = before.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        match letter {
            '<' if !is_operator && depth > 0 => depth += 1,
            '<' if !is_operator && follows_name => {
                depth = 1;
                short.push_str("<...>");
            }
            '>' if !is_operator && depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    if depth == 0 { short } else { name.to_owned() }
}

/// A string to which writing fails once it is longer than [`MAX_DEMANGLED_BYTES`].
#[derive(Default)]
struct BoundedText(String);

impl Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_namespaces_and_lose_the_rest() {
        for (symbol, name) in [
            (
                "_ZN5torch8autograd9generated12MulBackward05applyEOSt6vectorIN2at6TensorESaIS5_EE",
                "torch::autograd::generated::MulBackward0::apply",
            ),
            ("_ZN6camera4grabEi.isra.0.cold", "camera::grab"),
            (
                "_ZZN1a4stepEiENKUlfE_clEf",
                "a::step::{lambda#1}::operator()",
            ),
            ("_ZN12_GLOBAL__N_14stepEv", "(anonymous namespace)::step"),
            ("_Z5twiceIiET_S0_", "twice<int>"),
            ("_ZN4main4step17h0123456789abcdefE", "main::step"),
            ("_ZN4main4step17h0123456789abcdefE.llvm.123", "main::step"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("work.part.0", "work"),
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(short_name(symbol), name);
        }
    }

    #[test]
    fn only_lists_of_arguments_are_left_out() {
        for (name, short) in [
            ("a::b<c<d>, e>::f<g>", "a::b<...>::f<...>"),
            ("a<&b::operator>>, c>::operator<<", "a<...>::operator<<"),
            ("<a::B<fn() -> c> as d::E>::f", "<a::B<...> as d::E>::f"),
            ("a<(1)<(2)>::b", "a<(1)<(2)>::b"),
        ] {
            assert_eq!(without_arguments(name), short);
        }
    }
}
