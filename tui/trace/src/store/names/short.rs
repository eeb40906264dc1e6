//! Shortens kernel names, keeping what tells them apart.
//!
//! `void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::Half>, ...>(int, ...)` becomes
//! `vectorized_elementwise_kernel<CUDAFunctor_add>`, and gains `Half` only if there is also one for `float`.

use std::collections::{BTreeMap, HashMap, HashSet};

/// Template arguments that say nothing about what a kernel does.
const PLUMBING: [&str; 16] = [
    "array",
    "Array",
    "const",
    "lambda",
    "operator",
    "TensorIteratorBase",
    "TensorIterator",
    "gpu_kernel_impl",
    "gpu_kernel_impl_nocast",
    "func_wrapper_t",
    "ReduceOp",
    "AUnaryFunctor",
    "BUnaryFunctor",
    "BinaryFunctor",
    "TensorListMetadata",
    "OpaqueType",
];

/// Kernels that only run what their template arguments name.
const WRAPPERS: [&str; 7] =
    ["elementwise", "reduce_kernel", "multi_tensor_apply", "Kernel", "kernel", "device_kernel", "for_each"];

pub(super) struct Parsed {
    pub full: String,
    /// The function, without namespaces and arguments.
    base: String,
    /// The words of its template arguments, then its namespaces and the words of its parameters.
    words: Vec<String>,
    /// For a wrapper, the word that says what it does.
    purpose: Option<usize>,
}

impl Parsed {
    pub fn new(raw: &str) -> Self {
        let full = demangle(raw).unwrap_or_else(|| raw.to_owned());
        let plain = full.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
        let (head, rest) = plain.split_at(plain.find(['<', '(']).unwrap_or(plain.len()));
        // Only a template's name begins with its return type.
        let is_identifier = head.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let has_parameters = rest.starts_with('(') && rest.ends_with(')');
        let is_bare_function = (is_identifier && has_parameters) || (head.contains("::") && !head.contains(' '));
        let is_function = full != raw || head.starts_with("void ") || is_bare_function;
        let mut path: Vec<&str> = head.rsplit(' ').next().unwrap_or(head).split("::").collect();
        let Some(base) = path.pop().filter(|base| is_function && !base.is_empty()) else {
            return Parsed { base: full.clone(), full, words: Vec::new(), purpose: None };
        };
        let (arguments, parameters) = rest.split_at(template_length(rest));
        let mut words = words_of(arguments);
        let wraps = WRAPPERS.iter().enumerate().any(|(index, wrapper)| match index {
            0..3 => base.contains(wrapper),
            _ => base.starts_with(wrapper) && base.len() <= wrapper.len() + 7,
        });
        let telling = |word: &String| {
            word.len() > 6 && !["unsigned", "BFloat16"].contains(&word.as_str()) && !PLUMBING.contains(&word.as_str())
        };
        let purpose = words.iter().position(telling).filter(|_| wraps);
        words.extend(path.into_iter().map(str::to_owned).chain(words_of(parameters)));
        Parsed { base: base.to_owned(), full, words, purpose }
    }
}

fn demangle(raw: &str) -> Option<String> {
    // Rust's older names are valid C++ names too, and end in a hash.
    let has_hash = raw.len() > 20 && raw.ends_with('E') && raw.as_bytes()[raw.len() - 20..].starts_with(b"17h");
    if raw.starts_with("_R") || has_hash {
        return rustc_demangle::try_demangle(raw).ok().map(|name| format!("{name:#}"));
    }
    let symbol = cpp_demangle::Symbol::new(raw.starts_with("_Z").then_some(raw)?.as_bytes()).ok()?;
    // Substitutions can make the result exponentially long.
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &Default::default()).ok()?;
    Some(text.0)
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 4 * wire::limits::TEXT_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// The length of the `<...>` that `text` starts with, or 0.
fn template_length(text: &str) -> usize {
    let mut depth = 0;
    let closes = |byte: u8| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>');
        depth <= 0
    };
    if text.starts_with('<') { text.bytes().position(closes).map_or(text.len(), |at| at + 1) } else { 0 }
}

/// The numbers and identifiers in `text`, without namespaces and casts.
fn words_of(text: &str) -> Vec<String> {
    let is_part = |letter: char| letter.is_alphanumeric() || "_:-#".contains(letter);
    let mut words: Vec<String> = Vec::new();
    let mut after_parenthesis = false;
    for piece in text.split_inclusive(|letter| !is_part(letter)) {
        let word = piece.trim_end_matches(|letter| !is_part(letter)).rsplit("::").next().unwrap_or("");
        if after_parenthesis && word.starts_with(|letter: char| letter.is_ascii_digit()) {
            words.pop();
        }
        if !word.is_empty() {
            words.push(word.trim_start_matches("__").to_owned());
        }
        after_parenthesis = piece.ends_with(')');
    }
    words
}

/// A different short name for each.
pub(super) fn distinguish(kernels: &[&Parsed]) -> Vec<String> {
    let mut chosen: Vec<Vec<usize>> = kernels.iter().map(|kernel| kernel.purpose.into_iter().collect()).collect();
    let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, kernel) in kernels.iter().enumerate() {
        alike.entry((&kernel.base, kernel.purpose.map(|word| &kernel.words[word]))).or_default().push(index);
    }
    let mut groups: Vec<Vec<usize>> = alike.into_values().collect();
    while let Some(group) = groups.pop() {
        let parts = |position: usize| {
            let mut parts: BTreeMap<_, Vec<usize>> = BTreeMap::new();
            group.iter().for_each(|&index| parts.entry(kernels[index].words.get(position)).or_default().push(index));
            parts
        };
        // The word that splits the group most, and of those a type rather than a number.
        let merit = |position: &usize| {
            let parts = parts(*position);
            let named = parts.keys().flatten().all(|word| word.starts_with(char::is_alphabetic));
            (parts.len(), named, std::cmp::Reverse(*position))
        };
        let longest = group.iter().map(|&index| kernels[index].words.len()).max().filter(|_| group.len() > 1);
        let Some(position) = (0..longest.unwrap_or(0).min(256)).max_by_key(merit) else { continue };
        let parts = parts(position);
        if parts.len() > 1 {
            group.iter().for_each(|&index| chosen[index].push(position));
            groups.extend(parts.into_values());
        }
    }

    let (mut taken, mut last_numbers) = (HashSet::new(), HashMap::<String, u64>::new());
    let name = |(kernel, mut positions): (&&Parsed, Vec<usize>)| {
        positions.sort_by_key(|&position| (Some(position) != kernel.purpose, position));
        positions.dedup();
        let words: Vec<&str> = positions.iter().filter_map(|&at| kernel.words.get(at)).map(String::as_str).collect();
        let name =
            if words.is_empty() { kernel.base.clone() } else { format!("{}<{}>", kernel.base, words.join(", ")) };
        let number = last_numbers.entry(name.clone()).or_default();
        loop {
            *number += 1;
            let numbered = if *number == 1 { name.clone() } else { format!("{name} ({number})") };
            if taken.insert(numbered.clone()) {
                return numbered;
            }
        }
    };
    kernels.iter().zip(chosen).map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short(raw: &[&str]) -> Vec<String> {
        let parsed: Vec<_> = raw.iter().map(|raw| Parsed::new(raw)).collect();
        distinguish(&parsed.iter().collect::<Vec<_>>())
    }

    #[test]
    fn only_what_differs_is_kept() {
        assert_eq!(short(&["_Z8read_mibILi16EEvPK6float4Pf"]), ["read_mib"]);
        let both = short(&["_Z8read_mibILi16EEvPK6float4Pf", "_Z8read_mibILi128EEvPK6float4Pf"]);
        assert_eq!(both, ["read_mib<16>", "read_mib<128>"]);
        assert_eq!(
            short(&["_ZN1a3runEv", "_ZN1b3runEv", "_Z3addPf", "_Z3addPi"]),
            ["run<a>", "run<b>", "add<float>", "add<int>"]
        );
    }

    #[test]
    fn any_number_of_clashes_is_numbered() {
        let raw: Vec<String> = (0..50_000).map(|number| format!("void t{number} f()")).collect();
        assert_eq!(short(&raw.iter().map(String::as_str).collect::<Vec<_>>())[49_999], "f (50000)");
    }

    #[test]
    fn a_wrapper_says_what_it_runs() {
        let add = "void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::Half> >(int)";
        assert_eq!(short(&[add]), ["vectorized_elementwise_kernel<CUDAFunctor_add>"]);
    }

    #[test]
    fn nsights_anonymous_namespace_is_no_template() {
        assert_eq!(short(&["void at::<unnamed>::max_pool<float>(T1 *)"]), ["max_pool"]);
    }

    #[test]
    fn a_demangled_name_is_shortened_like_a_mangled_one() {
        assert_eq!(short(&["add(float *)", "add(int *)", "reset()"]), short(&["_Z3addPf", "_Z3addPi", "_Z5resetv"]));
    }

    #[test]
    fn other_names_stay_as_they_are() {
        let names = ["triton_poi_fused_add_0", "my kernel (fast)", "_Zbroken", "", "<"];
        assert_eq!(short(&names), names);
        assert_eq!(short(&["_ZN4demo5saxpy17h0123456789abcdefE"]), ["saxpy"]);
        assert_eq!(short(&["_Z1fv", "f"]), ["f", "f (2)"]);
    }
}
