//! Shortens kernel names, keeping what tells them apart.
//!
//! PyTorch's `vectorized_elementwise_kernel<8, CUDAFunctor_add<c10::Half>, ...>(int, ...)` loses
//! its namespaces and becomes `vectorized_elementwise_kernel<CUDAFunctor_add>`. It keeps `Half`
//! only if there is also such a kernel for `float`.

use std::cmp::Reverse;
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

/// The names of types that are long enough to be taken for what a kernel does.
const LONG_TYPE_NAMES: [&str; 2] = ["unsigned", "BFloat16"];

/// A template argument needs this many bytes to say what a kernel does.
const MIN_PURPOSE_BYTES: usize = 7;

/// Parts of the names of wrappers, which are kernels that only run what their template arguments
/// name.
const WRAPPER_PARTS: [&str; 3] = ["elementwise", "reduce_kernel", "multi_tensor_apply"];

/// The starts of the names of more wrappers, if little follows them.
const WRAPPER_PREFIXES: [&str; 4] = ["Kernel", "kernel", "device_kernel", "for_each"];

/// The most that may follow one of [`WRAPPER_PREFIXES`] in the name of a wrapper.
const MAX_WRAPPER_SUFFIX_BYTES: usize = 7;

/// How many of a name's words are compared with those of other names.
const MAX_COMPARED_WORDS: usize = 256;

/// The length of the end of a name in Rust's older mangling: `17h`, a hash of 16 digits, and `E`.
const RUST_HASH_BYTES: usize = 20;

/// The longest demangled name. Substitutions can make one exponentially long.
const MAX_DEMANGLED_BYTES: usize = 4 * wire::limits::TEXT_BYTES;

/// A kernel's name, taken apart.
pub(super) struct Parsed {
    /// The whole name, demangled.
    pub full: String,
    /// The function, without namespaces and arguments.
    base: String,
    /// The words of its template arguments, then its namespaces and the words of its parameters.
    words: Vec<String>,
    /// For a wrapper, the position of the word that says what it does.
    purpose: Option<usize>,
}

impl Parsed {
    /// Takes a name apart, mangled or not. One that is no function's is its own base.
    pub fn new(raw: &str) -> Self {
        let full = demangle(raw).unwrap_or_else(|| raw.to_owned());
        let plain = full
            .replace("(anonymous namespace)::", "")
            .replace("<unnamed>::", "");
        let plain = with_plain_return_type(plain);
        let (head, rest) = plain.split_at(plain.find(['<', '(']).unwrap_or(plain.len()));
        let is_function = full != raw || looks_like_function(head, rest);

        let qualified_name = head.rsplit(' ').next().unwrap_or(head);
        let mut namespaces: Vec<&str> = qualified_name.split("::").collect();
        let base = namespaces.pop().unwrap_or_default();
        if !is_function || base.is_empty() {
            return Parsed {
                base: full.clone(),
                full,
                words: Vec::new(),
                purpose: None,
            };
        }

        let (arguments, parameters) = rest.split_at(template_length(rest));
        let mut words = words_of(arguments);
        let purpose = if is_wrapper(base) {
            words.iter().position(|word| tells_purpose(word))
        } else {
            None
        };
        words.extend(namespaces.into_iter().map(str::to_owned));
        words.extend(words_of(parameters));
        Parsed {
            base: base.to_owned(),
            full,
            words,
            purpose,
        }
    }

    /// The base, followed by the words at these positions. The purpose comes first.
    fn name_with(&self, mut positions: Vec<usize>) -> String {
        positions.sort_by_key(|&position| (Some(position) != self.purpose, position));
        positions.dedup();
        let words: Vec<&str> = positions
            .iter()
            .filter_map(|&position| self.words.get(position))
            .map(String::as_str)
            .collect();
        if words.is_empty() {
            self.base.clone()
        } else {
            format!("{}<{}>", self.base, words.join(", "))
        }
    }
}

/// Replaces a return type that is itself a template or an expression, such as
/// `std::enable_if<(N > 0), void>::type`, with the `void` that it stands for.
fn with_plain_return_type(name: String) -> String {
    let mut nesting = Nesting::default();
    let mut has_brackets = false;
    let mut type_end = None;
    for (position, byte) in name.bytes().enumerate() {
        if nesting.is_outside() {
            let is_expression = name.as_bytes()[..position]
                .trim_ascii()
                .ends_with(b"decltype");
            match byte {
                b'(' if !is_expression => break,
                b' ' if has_brackets => type_end = Some(position),
                b'<' | b'(' => has_brackets = true,
                _ => {}
            }
        }
        nesting.add(byte);
    }
    // Only a template's name has a return type.
    match type_end.map(|end| &name[end..]) {
        Some(rest) if rest.contains('<') && rest.ends_with(')') => format!("void{rest}"),
        _ => name,
    }
}

/// How deep a place in a name lies in brackets. Within parentheses, `<` and `>` may be operators.
#[derive(Default)]
struct Nesting {
    angles: i32,
    parentheses: i32,
}

impl Nesting {
    fn add(&mut self, byte: u8) {
        match byte {
            b'(' => self.parentheses += 1,
            b')' => self.parentheses -= 1,
            b'<' if self.parentheses == 0 => self.angles += 1,
            b'>' if self.parentheses == 0 => self.angles -= 1,
            _ => {}
        }
    }

    fn is_outside(&self) -> bool {
        self.angles == 0 && self.parentheses == 0
    }
}

/// Whether a name that was not mangled is a function's. `rest` begins at its first `<` or `(`.
fn looks_like_function(head: &str, rest: &str) -> bool {
    // Only a template's name begins with its return type.
    let is_template = head.starts_with("void ");
    let is_identifier = head
        .chars()
        .all(|letter| letter.is_alphanumeric() || letter == '_');
    let has_parameters = rest.starts_with('(') && rest.ends_with(')');
    let is_in_namespace = head.contains("::") && !head.contains(' ');
    is_template || (is_identifier && has_parameters) || is_in_namespace
}

fn is_wrapper(base: &str) -> bool {
    let has_part = WRAPPER_PARTS.iter().any(|part| base.contains(part));
    let mut suffixes = WRAPPER_PREFIXES
        .iter()
        .filter_map(|prefix| base.strip_prefix(prefix));
    has_part || suffixes.any(|suffix| suffix.len() <= MAX_WRAPPER_SUFFIX_BYTES)
}

/// Whether a wrapper's template argument may say what it does.
fn tells_purpose(word: &str) -> bool {
    word.len() >= MIN_PURPOSE_BYTES && !LONG_TYPE_NAMES.contains(&word) && !PLUMBING.contains(&word)
}

/// Demangles a name of C++ or Rust, or gives `None` for any other.
fn demangle(raw: &str) -> Option<String> {
    // Rust's older names are valid C++ names too, so they are looked for first.
    if raw.starts_with("_R") || ends_in_rust_hash(raw) {
        let name = rustc_demangle::try_demangle(raw).ok()?;
        return Some(format!("{name:#}"));
    }
    if !raw.starts_with("_Z") {
        return None;
    }
    let symbol = cpp_demangle::Symbol::new(raw.as_bytes()).ok()?;
    let mut text = BoundedText(String::new());
    symbol
        .structured_demangle(&mut text, &Default::default())
        .ok()?;
    Some(text.0)
}

fn ends_in_rust_hash(raw: &str) -> bool {
    raw.len() > RUST_HASH_BYTES
        && raw.ends_with('E')
        && raw.as_bytes()[raw.len() - RUST_HASH_BYTES..].starts_with(b"17h")
}

/// A string to which writing fails once it is longer than [`MAX_DEMANGLED_BYTES`].
struct BoundedText(String);

impl std::fmt::Write for BoundedText {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_BYTES {
            Err(std::fmt::Error)
        } else {
            Ok(())
        }
    }
}

/// The length of the `<...>` that `text` starts with, or 0.
fn template_length(text: &str) -> usize {
    if !text.starts_with('<') {
        return 0;
    }
    let mut nesting = Nesting::default();
    for (position, byte) in text.bytes().enumerate() {
        nesting.add(byte);
        if nesting.is_outside() {
            return position + 1;
        }
    }
    text.len()
}

/// The numbers and identifiers in `text`, without namespaces and casts.
fn words_of(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut after_parenthesis = false;
    for piece in text.split_inclusive(ends_word) {
        let word = piece
            .trim_end_matches(ends_word)
            .rsplit("::")
            .next()
            .unwrap_or("");
        // In `(int)8`, the word before the number is a cast.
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

fn ends_word(letter: char) -> bool {
    !letter.is_alphanumeric() && !"_:-#".contains(letter)
}

/// Gives each kernel a short name that no other of them has.
pub(super) fn distinguish(kernels: &[&Parsed]) -> Vec<String> {
    let mut unique_names = UniqueNames::default();
    let mut names = Vec::with_capacity(kernels.len());
    for (kernel, positions) in kernels.iter().zip(choose_words(kernels)) {
        names.push(unique_names.claim(kernel.name_with(positions)));
    }
    names
}

/// Kernels, by their indices, whose short names are the same so far.
type Group = Vec<usize>;

/// For each kernel, the positions of the words that its short name needs.
///
/// Kernels with the same base and purpose form a group. Each group is split by one more word, until
/// no word tells its members apart.
fn choose_words(kernels: &[&Parsed]) -> Vec<Vec<usize>> {
    let mut chosen = Vec::with_capacity(kernels.len());
    let mut alike: BTreeMap<_, Group> = BTreeMap::new();
    for (index, kernel) in kernels.iter().enumerate() {
        chosen.push(Vec::from_iter(kernel.purpose));
        let purpose = kernel.purpose.map(|position| &kernel.words[position]);
        alike
            .entry((&kernel.base, purpose))
            .or_default()
            .push(index);
    }

    let mut groups: Vec<Group> = alike.into_values().collect();
    while let Some(group) = groups.pop() {
        let Some(position) = best_position(kernels, &group) else {
            continue;
        };
        let parts = split_by_word(kernels, &group, position);
        if parts.len() > 1 {
            for index in group {
                chosen[index].push(position);
            }
            groups.extend(parts.into_values());
        }
    }
    chosen
}

/// The position of the word that splits the group into most parts. Of equal ones it takes a type
/// rather than a number, and then the first.
fn best_position(kernels: &[&Parsed], group: &[usize]) -> Option<usize> {
    if group.len() <= 1 {
        return None;
    }
    let word_count = group
        .iter()
        .map(|&index| kernels[index].words.len())
        .max()?;
    (0..word_count.min(MAX_COMPARED_WORDS)).max_by_key(|&position| {
        let parts = split_by_word(kernels, group, position);
        let are_types = parts
            .keys()
            .flatten()
            .all(|word| word.starts_with(char::is_alphabetic));
        (parts.len(), are_types, Reverse(position))
    })
}

/// The members of a group by their word at `position`. Those with too few words are under `None`.
fn split_by_word<'a>(
    kernels: &[&'a Parsed],
    group: &[usize],
    position: usize,
) -> BTreeMap<Option<&'a String>, Group> {
    let mut parts: BTreeMap<_, Group> = BTreeMap::new();
    for &index in group {
        parts
            .entry(kernels[index].words.get(position))
            .or_default()
            .push(index);
    }
    parts
}

/// Numbers the names that no word tells apart: `f`, `f (2)` and so on.
#[derive(Default)]
struct UniqueNames {
    taken: HashSet<String>,
    /// The last number that each name got, so that many clashes do not take quadratic time.
    last_numbers: HashMap<String, u64>,
}

impl UniqueNames {
    /// Takes `name`, with the first number that makes it new.
    fn claim(&mut self, name: String) -> String {
        let number = self.last_numbers.entry(name.clone()).or_default();
        loop {
            *number += 1;
            let numbered = if *number == 1 {
                name.clone()
            } else {
                format!("{name} ({number})")
            };
            if self.taken.insert(numbered.clone()) {
                return numbered;
            }
        }
    }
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
        let both = short(&[
            "_Z8read_mibILi16EEvPK6float4Pf",
            "_Z8read_mibILi128EEvPK6float4Pf",
        ]);
        assert_eq!(both, ["read_mib<16>", "read_mib<128>"]);
        assert_eq!(
            short(&["_ZN1a3runEv", "_ZN1b3runEv", "_Z3addPf", "_Z3addPi"]),
            ["run<a>", "run<b>", "add<float>", "add<int>"]
        );
    }

    #[test]
    fn a_return_type_is_not_the_name() {
        let names = short(&[
            "std::enable_if<(((8)>(0)))&&lib::Has<float>::value, void>::type \
                lib::normalise<float, 8>(float*, int)",
            "decltype (check<float>()) scale<float>(float*)",
            "_Z4fillIfENSt9enable_ifIXgtstT_Li2EEvE4typeEPS1_",
            "void blur<Box<3, 3> >(float*)",
        ]);
        assert_eq!(names, ["normalise", "scale", "fill", "blur"]);
    }

    #[test]
    fn any_number_of_clashes_is_numbered() {
        let raw: Vec<String> = (0..50_000)
            .map(|number| format!("void t{number} f()"))
            .collect();
        assert_eq!(
            short(&raw.iter().map(String::as_str).collect::<Vec<_>>())[49_999],
            "f (50000)"
        );
    }

    #[test]
    fn a_wrapper_says_what_it_runs() {
        let add = "void at::native::vectorized_elementwise_kernel<8, \
            at::native::CUDAFunctor_add<c10::Half> >(int)";
        assert_eq!(
            short(&[add]),
            ["vectorized_elementwise_kernel<CUDAFunctor_add>"]
        );
    }

    #[test]
    fn nsights_anonymous_namespace_is_no_template() {
        assert_eq!(
            short(&["void at::<unnamed>::max_pool<float>(T1 *)"]),
            ["max_pool"]
        );
    }

    #[test]
    fn a_demangled_name_is_shortened_like_a_mangled_one() {
        assert_eq!(
            short(&["add(float *)", "add(int *)", "reset()"]),
            short(&["_Z3addPf", "_Z3addPi", "_Z5resetv"])
        );
    }

    #[test]
    fn other_names_stay_as_they_are() {
        let names = [
            "triton_poi_fused_add_0",
            "my kernel (fast)",
            "_Zbroken",
            "",
            "<",
        ];
        assert_eq!(short(&names), names);
        assert_eq!(short(&["_ZN4demo5saxpy17h0123456789abcdefE"]), ["saxpy"]);
        assert_eq!(short(&["_Z1fv", "f"]), ["f", "f (2)"]);
    }
}
