//! Finds out which machine this is.

use std::ffi::CStr;
use std::path::Path;

use crate::boards::{self, Chip};
use crate::reading::leading_integer;
use crate::sources::power_mode;
use crate::sys_path::SysPath;

/// The description of a machine.
#[derive(Clone, Debug)]
pub struct Node {
    pub host: String,
    /// The board's name, which is empty if the firmware gives none.
    pub board: String,
    /// The distribution, Jetson release and power mode, kernel and architecture.
    pub system: String,
    /// The chip, if the machine is a Jetson.
    pub chip: Option<&'static Chip>,
    /// JetPack's major version, if the release is a known one.
    pub jetpack: Option<u32>,
}

/// A release of Jetson Linux (L4T).
struct JetsonRelease {
    major: u32,
    revision: String,
}

/// Describes the machine under `sysroot`. It reads a few small files, and nothing that can hang.
pub fn identify(sysroot: &Path) -> Node {
    identify_under(&SysPath::root(sysroot, None))
}

pub(crate) fn identify_under(root: &SysPath) -> Node {
    let compatible = device_tree_text(root, "compatible").unwrap_or_default();
    let chip = crate::chip::find(root, &compatible);
    let release = jetson_release(root);
    let jetpack = release
        .as_ref()
        .and_then(|release| boards::jetpack(release.major));

    Node {
        host: kernel_text(root, "hostname", rustix::system::uname().nodename()),
        board: board_name(root, chip, &compatible),
        system: system_description(root, release, jetpack),
        chip,
        jetpack,
    }
}

fn device_tree_text(root: &SysPath, file: &str) -> Option<String> {
    let folders = ["sys/firmware/devicetree/base", "proc/device-tree"];
    folders
        .iter()
        .find_map(|folder| root.join(folder).join(file).text())
}

/// The text of a file in `proc/sys/kernel`, or else what the running kernel says.
fn kernel_text(root: &SysPath, file: &str, from_uname: &CStr) -> String {
    let text = root.join("proc/sys/kernel").join(file).text();
    text.unwrap_or_else(|| from_uname.to_string_lossy().into_owned())
}

fn board_name(root: &SysPath, chip: Option<&Chip>, compatible: &str) -> String {
    let model = device_tree_text(root, "model");
    let Some(chip) = chip else {
        return model
            .or_else(|| root.join("sys/class/dmi/id/product_name").text())
            .unwrap_or_default();
    };

    let module = boards::module(compatible);
    let Some(model) = model else {
        return module.unwrap_or(chip.name).to_owned();
    };
    match module {
        Some(module) if !model.contains("Jetson") => format!("{model} ({module})"),
        _ => model,
    }
}

fn system_description(
    root: &SysPath,
    release: Option<JetsonRelease>,
    jetpack: Option<u32>,
) -> String {
    let mut parts = Vec::new();
    if let Some(distribution) = distribution_name(root) {
        parts.push(distribution);
    }
    if let Some(jetpack) = jetpack {
        parts.push(format!("JetPack {jetpack}"));
    }
    if let Some(release) = release {
        parts.push(format!("L4T {}.{}", release.major, release.revision));
    }
    if let Some(mode) = power_mode::current(root) {
        parts.push(format!("power mode {mode}"));
    }

    let uname = rustix::system::uname();
    let kernel = kernel_text(root, "osrelease", uname.release());
    parts.push(format!(
        "Linux {kernel} {}",
        uname.machine().to_string_lossy()
    ));
    parts.join(", ")
}

/// Reads the release from a first line such as `# R35 (release), REVISION: 3.1, GCID: ...`.
fn jetson_release(root: &SysPath) -> Option<JetsonRelease> {
    let text = root.join("etc/nv_tegra_release").text()?;
    let line = text.lines().next()?;
    let major = leading_integer(line.strip_prefix("# R")?).ok()?;
    let (_, rest) = line.split_once("REVISION:")?;
    let revision = rest.split(',').next()?;
    Some(JetsonRelease {
        major: major.try_into().ok()?,
        revision: revision.trim().to_owned(),
    })
}

fn distribution_name(root: &SysPath) -> Option<String> {
    let text = root.join("etc/os-release").text()?;
    let name = text
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim_matches('"').to_owned())
}
