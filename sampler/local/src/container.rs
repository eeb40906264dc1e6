//! Tells whether this is a container, and of which engine.

use std::path::Path;

/// Something that a container engine leaves in its containers.
pub struct Mark {
    /// A file's path, or a part of a control group's name.
    pub text: &'static str,
    engine: &'static str,
}

/// The file that each engine leaves in its containers, as a path from their root.
pub const MARKER_FILES: [Mark; 5] = [
    Mark {
        text: "var/run/secrets/kubernetes.io",
        engine: "Kubernetes",
    },
    Mark {
        text: ".dockerenv",
        engine: "Docker",
    },
    Mark {
        text: "run/.containerenv",
        engine: "Podman",
    },
    Mark {
        text: ".singularity.d",
        engine: "Apptainer",
    },
    Mark {
        text: "run/systemd/container",
        engine: "systemd-nspawn or LXC",
    },
];

/// What each engine puts into the names of the first process's control groups.
const MARKER_GROUPS: [Mark; 3] = [
    Mark {
        text: "kubepods",
        engine: "Kubernetes",
    },
    Mark {
        text: "/docker",
        engine: "Docker",
    },
    Mark {
        text: "/lxc",
        engine: "LXC",
    },
];

/// The name of the engine whose container has its root at `sysroot`, or `None` if it is no
/// container.
pub fn kind(sysroot: &Path) -> Option<&'static str> {
    let groups = std::fs::read_to_string(sysroot.join("proc/1/cgroup")).unwrap_or_default();
    let by_file = MARKER_FILES
        .iter()
        .find(|mark| sysroot.join(mark.text).exists());
    let by_group = MARKER_GROUPS.iter().find(|mark| groups.contains(mark.text));
    by_file.or(by_group).map(|mark| mark.engine)
}
