//! The readers of ELF files: cubins, symbols and debug information, unwinding tables, and the
//! exports of a loaded library.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use inject::elf::Object as LoadedObject;
use inject::maps::Mapping;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustix::fs::{MemfdFlags, memfd_create};
use wire::stalls::{Operation, StallReason};

use crate::borrowed::cubin::{self, Cubin};
use crate::borrowed::rule;

const CUBINS: [&[u8]; 2] = [
    include_bytes!("../../stand-ins/cupti/cubins/sm_75.cubin"),
    include_bytes!("../../stand-ins/cupti/cubins/sm_90.cubin"),
];

const LIBRARIES: [&[u8]; 3] = [
    include_bytes!("../data/dwarf5.so"),
    include_bytes!("../data/compressed.so"),
    include_bytes!("../data/stripped.so"),
];

/// The build id of each of the [`LIBRARIES`].
const BUILD_ID: &str = "0123456789abcdef";

/// A library is read as if it were loaded here, where its tables can point before its start.
const LOAD_ADDRESS: usize = 1 << 20;

/// How many functions of a file are looked at, and how many addresses of each.
const MAX_FUNCTIONS: usize = 4;
const MAX_ADDRESSES: usize = 24;

const INSTRUCTION_BYTES: u64 = 16;

/// How much each reader made of a file.
struct Findings {
    cubin_lines: usize,
    named_lines: usize,
    unwinding_rules: usize,
    has_export: bool,
}

/// Gives the input to each reader.
pub fn check(image: &[u8]) {
    read(image);
}

/// The files that the readers accept. It panics if one gets nothing from them, since the fuzzers
/// would then never pass its first check.
pub fn seeds() -> Vec<Vec<u8>> {
    assert!(CUBINS.iter().all(|cubin| read(cubin).cubin_lines > 0));
    for library in &LIBRARIES[..2] {
        let findings = read(library);
        assert!(findings.named_lines > 0 && findings.has_export);
        assert!(findings.unwinding_rules > 0 || !cfg!(target_arch = "x86_64"));
    }
    let files = CUBINS.iter().chain(&LIBRARIES);
    files.map(|file| file.to_vec()).collect()
}

fn read(image: &[u8]) -> Findings {
    let elf = ElfFile64::<LittleEndian>::parse(image).ok();
    let symbols = elf.iter().flat_map(|elf| elf.symbols());
    let functions = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text);

    let mut names = Vec::new();
    let mut addresses = vec![1, u32::MAX];
    for function in functions.take(MAX_FUNCTIONS) {
        names.extend(function.name());
        let start = function.address() as u32;
        let offsets = (0..function.size()).step_by(7).take(MAX_ADDRESSES);
        addresses.extend(offsets.map(|offset| start.wrapping_add(offset as u32)));
    }
    addresses.sort_unstable();

    let unwinding_index = elf
        .as_ref()
        .and_then(|elf| elf.section_by_name(".eh_frame_hdr"))
        .map_or(0, |section| section.address() as u32);
    let file = file_with(image);
    Findings {
        cubin_lines: read_cubin(image, &names),
        named_lines: name_addresses(&file, &addresses),
        unwinding_rules: find_rules(image, unwinding_index, &addresses),
        has_export: find_export(file, image.len()),
    }
}

fn file_with(contents: &[u8]) -> File {
    let mut file = File::from(memfd_create("object", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(contents).unwrap();
    file
}

/// Asks all that the probe asks about sampled instructions, and counts the lines.
fn read_cubin(image: &[u8], names: &[&str]) -> usize {
    cubin::has_lines(image);
    let cubin = Cubin::read(image);
    let mut line_count = 0;
    for code in names.iter().filter_map(|name| cubin.function(name)) {
        code.has_lines();
        code.widest(Operation::GLOBAL_LOAD);
        let offsets = (0..).step_by(INSTRUCTION_BYTES as usize);
        for offset in offsets.take(MAX_ADDRESSES).chain([u64::MAX]) {
            // This would not end if a line could be inlined into itself.
            line_count += std::iter::successors(code.line(offset), |line| line.caller()).count();
            for reason in [StallReason::LONG_SCOREBOARD, StallReason::BARRIER] {
                if let Some(awaited) = code.awaited(offset, reason) {
                    code.operation(awaited);
                }
            }
        }
    }
    line_count
}

/// Names the addresses, and counts the entries that have a line. Each path leads to the same file,
/// so that links to debug files are followed too.
fn name_addresses(file: &File, addresses: &[u32]) -> usize {
    let open = |_: &Path| file.try_clone().ok();
    let object = symbols::Object {
        path: "/sample.so".to_owned(),
        build_id: BUILD_ID.to_owned(),
    };
    let resolution = symbols::Resolver::new(true).resolve(&open, &object, addresses);
    assert_eq!(resolution.entries.len(), addresses.len());
    assert!(resolution.entries.iter().all(|list| !list.is_empty()));

    let entries = resolution.entries.iter().flatten();
    entries.filter(|entry| entry.line != 0).count()
}

/// Counts the addresses from which a stack could be unwound.
fn find_rules(image: &[u8], unwinding_index: u32, addresses: &[u32]) -> usize {
    let mut copy = |address: usize, buffer: &mut [u8]| {
        let rest = image.get(address.checked_sub(LOAD_ADDRESS)?..)?;
        buffer.copy_from_slice(rest.get(..buffer.len())?);
        Some(())
    };
    let loaded = |address: u32| LOAD_ADDRESS + address as usize;
    let rules = addresses
        .iter()
        .filter_map(|&address| rule::find(loaded(unwinding_index), loaded(address), &mut copy));
    rules.count()
}

/// Looks for a function as `sampler --pid` does, with the file as the process's memory.
fn find_export(file: File, length: usize) -> bool {
    let line = format!("0-{length:x} r-xp 00000000 08:01 2 /sample.so");
    let mappings = [Mapping::parse(&line).unwrap()];
    let memory = file.into();
    let object = LoadedObject::read(&memory, &mappings[0], &mappings);
    object.is_some_and(|object| object.function(&memory, "exported").is_some())
}
