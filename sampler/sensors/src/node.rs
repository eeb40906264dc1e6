//! Which machine this is.

use std::path::Path;

use crate::boards::{Chip, JETPACKS, MODULES};
use crate::sysroot::{Sysroot, leading_integer};

#[derive(Clone, Debug)]
pub struct Node {
    pub host: String,
    /// Empty if the firmware does not say.
    pub board: String,
    /// Distribution, Jetson release and power mode, kernel and architecture.
    pub system: String,
    /// Set on a Jetson.
    pub chip: Option<&'static Chip>,
    /// JetPack's major version, if the release is a known one.
    pub jetpack: Option<u32>,
}

/// Reads a few small files, and nothing that can hang.
pub fn identify(sysroot: &Path) -> Node {
    identify_under(&Sysroot::new(sysroot))
}

pub(crate) fn identify_under(root: &Sysroot) -> Node {
    let tree = |file| {
        let folders = ["sys/firmware/devicetree/base", "proc/device-tree"];
        folders.iter().find_map(|folder| root.join(folder).join(file).text())
    };
    let compatible = tree("compatible").unwrap_or_default();
    let chip = crate::chip::find(root, &compatible);
    let module = chip.and(MODULES.iter().find(|(part, _)| compatible.contains(part))).map(|&(_, module)| module);

    let board = match (tree("model"), module) {
        (Some(model), Some(module)) if !model.contains("Jetson") => format!("{model} ({module})"),
        (Some(model), _) => model,
        (None, _) => match module.or(chip.map(|chip| chip.name)) {
            Some(name) => name.to_owned(),
            None => root.join("sys/class/dmi/id/product_name").text().unwrap_or_default(),
        },
    };

    let release = root.join("etc/nv_tegra_release").text().and_then(|text| tegra_release(&text));
    let jetpack = release.as_ref().and_then(|(major, _)| JETPACKS.iter().find(|known| known.0 == *major)).map(|j| j.1);
    let uname = rustix::system::uname();
    let kernel = |file, own: &std::ffi::CStr| {
        root.join("proc/sys/kernel").join(file).text().unwrap_or_else(|| own.to_string_lossy().into_owned())
    };
    let system = [
        root.join("etc/os-release").text().and_then(|text| pretty_name(&text)),
        jetpack.map(|jetpack| format!("JetPack {jetpack}")),
        release.map(|(major, revision)| format!("L4T {major}.{revision}")),
        crate::sources::power_mode::current(root).map(|mode| format!("power mode {mode}")),
        Some(format!("Linux {} {}", kernel("osrelease", uname.release()), uname.machine().to_string_lossy())),
    ];
    let system = system.into_iter().flatten().collect::<Vec<_>>().join(", ");
    Node { host: kernel("hostname", uname.nodename()), board, system, chip, jetpack }
}

/// From a first line such as `# R35 (release), REVISION: 3.1, GCID: ...`.
fn tegra_release(text: &str) -> Option<(u32, String)> {
    let line = text.lines().next()?;
    let major = leading_integer(line.strip_prefix("# R")?).ok()?;
    let revision = line.split_once("REVISION:")?.1.split(',').next()?;
    Some((major.try_into().ok()?, revision.trim().to_owned()))
}

fn pretty_name(os_release: &str) -> Option<String> {
    os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).map(|name| name.trim_matches('"').to_owned())
}
