//! What each of our parsers promises about any input, and the good input that fuzzers start from.
//!
//! Two fuzzers use these targets. `cargo test --workspace --test fuzz` tries fixed mutations of
//! the seeds, and every past find. The package in `fuzz/` lets libFuzzer search with coverage
//! feedback. `docs/testing.md` says how to run both, and what to do with a find.

mod borrowed;
pub mod frames;
pub mod imports;
pub mod index;
mod object_files;
mod probe;
mod quantities;
mod reports;
mod snippets;
mod stacks;
pub mod stream;

use std::fs;
use std::path::Path;

/// One parser to fuzz.
pub struct Target {
    /// The name of the target's file in `fuzz/targets`.
    pub name: &'static str,
    /// Parses the input, and panics if the parser breaks a promise.
    pub check: fn(&[u8]),
    /// Makes inputs that the parser accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Whether the fixed mutations treat the input as text, and not as varints.
    pub is_text: bool,
}

/// Raw bytes, as they come from a file or a line. Most changes are caught by a checksum.
pub const STREAM: Target = Target {
    name: "stream",
    check: stream::check,
    seeds: stream::seeds,
    is_text: false,
};

/// The bodies of records, behind a valid checksum.
pub const RECORDS: Target = Target {
    name: "records",
    check: stream::check_record,
    seeds: stream::record_seeds,
    is_text: false,
};

/// The bodies of blocks, behind a valid checksum and mostly without compression.
pub const BLOCKS: Target = Target {
    name: "blocks",
    check: stream::check_block,
    seeds: stream::block_seeds,
    is_text: false,
};

/// Whole recordings behind valid checksums, which are indexed, drawn, analysed and exported.
pub const INDEX: Target = Target {
    name: "index",
    check: index::check_unsealed,
    seeds: index::seeds,
    is_text: false,
};

/// The messages between a probe and a sampler, and the journal in a probe's spool.
pub const PROBE_MESSAGES: Target = Target {
    name: "probe_messages",
    check: probe::check,
    seeds: probe::seeds,
    is_text: false,
};

/// Chrome's trace format, as each framework writes it, and trtexec's times.
pub const CHROME_JSON: Target = Target {
    name: "chrome_json",
    check: imports::check,
    seeds: imports::chrome_seeds,
    is_text: true,
};

/// Logs of tegrastats, with each form of time before their lines.
pub const TEGRASTATS: Target = Target {
    name: "tegrastats",
    check: imports::check,
    seeds: imports::tegrastats_seeds,
    is_text: true,
};

/// The CSV of nvidia-smi, with and without its header.
pub const NVIDIA_SMI: Target = Target {
    name: "nvidia_smi",
    check: imports::check,
    seeds: imports::nvidia_smi_seeds,
    is_text: true,
};

/// Times, sizes, rates and addresses, as people type them.
pub const QUANTITIES: Target = Target {
    name: "quantities",
    check: quantities::check,
    seeds: quantities::seeds,
    is_text: true,
};

/// The ELF files of a traced program: its cubins, and its libraries on disk and in memory.
pub const OBJECT_FILES: Target = Target {
    name: "object_files",
    check: object_files::check,
    seeds: object_files::seeds,
    is_text: false,
};

/// Short inputs of small parsers, of which the first byte chooses one.
pub const SNIPPETS: Target = Target {
    name: "snippets",
    check: snippets::check,
    seeds: snippets::seeds,
    is_text: false,
};

/// Every target. Each also needs a file in `fuzz/targets`, and an entry in `fuzz/Cargo.toml`.
pub const TARGETS: [Target; 11] = [
    STREAM,
    RECORDS,
    BLOCKS,
    INDEX,
    PROBE_MESSAGES,
    CHROME_JSON,
    TEGRASTATS,
    NVIDIA_SMI,
    QUANTITIES,
    OBJECT_FILES,
    SNIPPETS,
];

impl Target {
    /// Puts the seeds into the folder from which `cargo fuzz` starts this target.
    pub fn write_seeds(&self) {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("fuzz/corpus")
            .join(self.name);
        fs::create_dir_all(&corpus).unwrap();
        for (number, seed) in (self.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}
