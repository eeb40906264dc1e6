//! Builds the probe for the same target and compresses it for the compiler to embed.
//!
//! Cargo cannot yet depend on another package's shared library, hence the nested build.
//! Packagers can name a library that they built themselves in `GPTUI_PROBE_LIBRARY`.

use std::env;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;

/// All that the probe is built from: the packages of this workspace that
/// `cargo tree --package gptui-probe` lists, and the workspace's own settings.
const PROBE_INPUTS: &[&str] = &[
    "probe",
    "cupti",
    "local",
    "native",
    "python",
    "../wire/src",
    "../wire/Cargo.toml",
    "../Cargo.toml",
    "../Cargo.lock",
];

fn main() {
    println!("cargo::rerun-if-env-changed=GPTUI_PROBE_LIBRARY");
    let library = env::var_os("GPTUI_PROBE_LIBRARY").map_or_else(build_probe, PathBuf::from);
    let bytes =
        std::fs::read(&library).unwrap_or_else(|error| panic!("{}: {error}", library.display()));
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);

    // A debug build's probe is large, and its size does not matter.
    let level = if variable("PROFILE") == "release" {
        19
    } else {
        1
    };
    let packed = zstd::bulk::compress(&bytes, level).expect("the probe is compressed");
    let packed_path = PathBuf::from(variable("OUT_DIR")).join("probe.zst");
    std::fs::write(&packed_path, packed).expect("the compressed probe is written");

    println!("cargo::rustc-env=PACKED_PROBE={}", packed_path.display());
    println!("cargo::rustc-env=PROBE_BYTES={}", bytes.len());
    println!("cargo::rustc-env=PROBE_HASH={:016x}", hasher.finish());
}

fn build_probe() -> PathBuf {
    for input in PROBE_INPUTS {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = variable("TARGET");
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_release = variable("PROFILE") == "release";
    let profile = if is_release { "probe" } else { "dev" };
    let profile_folder = if is_release { "probe" } else { "debug" };

    // The probe gets its own target folder, since the outer cargo holds the lock on the usual one.
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--locked",
            "--package",
            "gptui-probe",
            "--profile",
            profile,
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&out)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stdout(std::io::stderr())
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the probe did not build");
    out.join(target)
        .join(profile_folder)
        .join("libgptui_probe.so")
}

fn variable(name: &str) -> String {
    env::var(name).expect("cargo sets it for build scripts")
}
