//! Tells whether the machine is a Jetson, and which chip it has.

use crate::boards::{CHIPS, Chip, NEWER_CHIP};
use crate::sys_path::SysPath;

/// The folders that list the SoC devices. Their numbers follow the order in which drivers start.
const SOC_FOLDERS: [&str; 2] = ["sys/bus/soc/devices", "sys/devices"];

/// The start of the id that Arm's firmware interface gives NVIDIA's chips. Their number follows.
const NVIDIA_SOC_ID: &str = "jep106:036b:";

/// Finds the Jetson's chip. `compatible` is the device tree's list, which is empty in a container
/// and on a server.
pub fn find(root: &SysPath, compatible: &str) -> Option<&'static Chip> {
    let entries: Vec<&str> = compatible.split('\0').collect();
    if let Some(chip) = CHIPS
        .iter()
        .chain([&NEWER_CHIP])
        .find(|chip| chip.matches(&entries))
    {
        return Some(chip);
    }
    let entries = entries_of_socs(root);
    if let Some(chip) = CHIPS.iter().find(|chip| chip.matches(&entries)) {
        return Some(chip);
    }
    // A server's Grace CPU is a Tegra too, but only a Jetson has the memory manager of an
    // integrated GPU.
    if !entries.is_empty() && root.join("dev/nvmap").may_exist() {
        return Some(&NEWER_CHIP);
    }
    None
}

impl Chip {
    fn matches(&self, entries: &[impl AsRef<str>]) -> bool {
        entries.iter().any(|entry| {
            self.compatible
                .iter()
                .any(|start| entry.as_ref().starts_with(start))
        })
    }
}

/// The Tegra chips among the SoC devices, named as a device tree would name them.
fn entries_of_socs(root: &SysPath) -> Vec<String> {
    let socs = SOC_FOLDERS
        .iter()
        .flat_map(|folder| root.join(folder).numbered("soc", ""));
    socs.filter_map(|soc| tegra_number(&soc.path))
        .map(|number| format!("nvidia,tegra{number}"))
        .collect()
}

/// The chip's number, such as `234`, or its first two digits.
fn tegra_number(soc: &SysPath) -> Option<String> {
    let id = soc.join("soc_id").text()?;
    if let Some(number) = id.strip_prefix(NVIDIA_SOC_ID) {
        return Some(number.trim_start_matches('0').to_owned());
    }
    if !soc.join("family").text()?.starts_with("Tegra") {
        return None;
    }
    // The fuse driver prints in decimal what is meant as hexadecimal: 35 is 0x23, for Tegra234.
    let id: u32 = id.parse().ok()?;
    Some(format!("{id:x}"))
}
