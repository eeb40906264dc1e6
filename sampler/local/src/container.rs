//! Whether this is a container.

use std::path::Path;

/// The file that each engine leaves in its containers, from their root, and the engine's name.
pub const MARKS: [(&str, &str); 5] = [
    ("var/run/secrets/kubernetes.io", "Kubernetes"),
    (".dockerenv", "Docker"),
    ("run/.containerenv", "Podman"),
    (".singularity.d", "Apptainer"),
    ("run/systemd/container", "systemd-nspawn or LXC"),
];

/// The engine's name, by the marks that each leaves.
pub fn kind(sysroot: &Path) -> Option<&'static str> {
    const GROUPS: [(&str, &str); 3] = [("kubepods", "Kubernetes"), ("/docker", "Docker"), ("/lxc", "LXC")];
    let groups = std::fs::read_to_string(sysroot.join("proc/1/cgroup")).unwrap_or_default();
    let by_file = MARKS.iter().find(|(file, _)| sysroot.join(file).exists());
    by_file.or(GROUPS.iter().find(|(mark, _)| groups.contains(mark))).map(|&(_, engine)| engine)
}
