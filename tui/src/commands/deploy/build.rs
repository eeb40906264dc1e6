//! Finds the build of the sampler that suits a node.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// A kind of processor that the sampler runs on.
struct Architecture {
    /// What `uname -m` says.
    name: &'static str,
    /// The machine number in an ELF header.
    elf_machine: u16,
}

const ARCHITECTURES: [Architecture; 2] = [
    Architecture {
        name: "aarch64",
        elf_machine: 183,
    },
    Architecture {
        name: "x86_64",
        elf_machine: 62,
    },
];

/// A sampler's executable on this machine.
pub struct Build {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

/// Reads the sampler for a `host` whose `uname -s -m` is `system`: the `given` one, or else the
/// newest that suits it.
pub fn for_system(system: &str, given: Option<&Path>, host: &str) -> Result<Build> {
    let machine = system.strip_prefix("Linux ");
    let Some(architecture) = ARCHITECTURES
        .iter()
        .find(|known| Some(known.name) == machine)
    else {
        bail!("{host} runs {system}, and the sampler needs Linux on aarch64 or x86_64");
    };

    let name = architecture.name;
    let remedy = format!("`scripts/deploy {host}` in gptui's sources builds and deploys one");
    let path = match given {
        Some(path) => path.to_owned(),
        None => newest_build(architecture).with_context(|| {
            format!("found no sampler for {name}. Name one with --sampler; {remedy}")
        })?,
    };

    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        is_built_for(&path, architecture),
        "{} is no Linux program for {name}; {remedy}",
        path.display()
    );
    Ok(Build { path, bytes })
}

fn newest_build(architecture: &Architecture) -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let paths = usual_paths(program.parent()?, architecture.name);
    let suitable = paths
        .into_iter()
        .filter(|path| is_built_for(path, architecture));
    suitable.max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok())
}

/// Lists where a sampler may be, given this program's folder: where a package puts it, beside this
/// program as after `cargo install`, and in cargo's and cross's build folders.
fn usual_paths(own_folder: &Path, architecture: &str) -> Vec<PathBuf> {
    let mut paths = vec![
        own_folder.join(format!("../lib/gptui/sampler-{architecture}")),
        own_folder.join(format!("sampler-{architecture}")),
        own_folder.join("sampler"),
    ];
    if let Some(target_folder) = own_folder.parent() {
        let built = format!("{architecture}-unknown-linux-gnu/release/sampler");
        paths.push(target_folder.join(&built));
        paths.push(target_folder.join("cross").join(&built));
    }
    paths
}

fn is_built_for(path: &Path, architecture: &Architecture) -> bool {
    let mut header = [0; 20];
    let has_header = File::open(path)
        .and_then(|mut file| file.read_exact(&mut header))
        .is_ok();
    has_header
        && header.starts_with(b"\x7fELF")
        && header[18..] == architecture.elf_machine.to_le_bytes()
}
