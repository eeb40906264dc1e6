//! Builds the workspace's binaries and libraries, which cargo does not do for another package's
//! tests.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the tests lie inside the workspace")
}

/// The freshly built executable or shared library with this file name, such as `sampler` or
/// `libcupti.so`.
pub fn artifact(file_name: &str) -> PathBuf {
    static BUILT: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(build);
    BUILT
        .get(file_name)
        .unwrap_or_else(|| panic!("the workspace builds no {file_name}"))
        .clone()
}

/// Builds the `sampler` that benchmarks measure.
pub fn release_sampler() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(root())
        .args(["build", "--release", "-p", "gptui-sampler"]);
    assert!(
        cargo.status().expect("cargo runs").success(),
        "the sampler did not build"
    );
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    root().join(target).join("release/sampler")
}

/// Builds the workspace, and returns each file that this gives by its name.
fn build() -> HashMap<String, PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root()).args([
        "build",
        "--workspace",
        "--message-format=json-render-diagnostics",
    ]);
    // Some build scripts watch these, and would rerun because the test that calls us inherited
    // them.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.contains("MANIFEST") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("cargo runs");
    assert!(
        output.status.success(),
        "cargo build failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut built = HashMap::new();
    for message in serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .flatten()
    {
        for file in message["filenames"].as_array().into_iter().flatten() {
            let path = PathBuf::from(file.as_str().expect("a path"));
            built.insert(
                path.file_name()
                    .expect("a file")
                    .to_string_lossy()
                    .into_owned(),
                path,
            );
        }
    }
    built
}
