//! The environment variables that get the probe into a program.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use wire::probe::{SOCKET_VARIABLE, standby};

use crate::system::runtime_dir::{RuntimeDir, is_our_probe};

pub(super) const CUDA_VARIABLE: &str = "CUDA_INJECTION64_PATH";
const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";

/// An environment variable to set.
pub struct Variable {
    pub name: &'static str,
    pub value: OsString,
}

impl Variable {
    pub fn new(name: &'static str, value: impl Into<OsString>) -> Self {
        Variable {
            name,
            value: value.into(),
        }
    }
}

/// What a program needs in its environment to be recorded.
#[derive(Default)]
pub struct Injection {
    pub variables: Vec<Variable>,
    /// What will be missing, because another tool had the variable first.
    pub warnings: Vec<String>,
}

impl Injection {
    /// Has the program go to the sampler at `socket` first, if there is one, and be on standby
    /// otherwise.
    pub fn new(folder: &RuntimeDir, socket: Option<&Path>) -> Self {
        let mut injection = Injection {
            variables: standby_variables(&folder.probe, &folder.standby),
            warnings: Vec::new(),
        };
        if let Some(socket) = socket {
            injection
                .variables
                .push(Variable::new(SOCKET_VARIABLE, socket));
        }
        injection.yield_to_other_tool(CUDA_VARIABLE, "kernels");
        injection.yield_to_other_tool(NVTX_VARIABLE, "NVTX ranges");
        injection
    }

    /// Leaves another tool's library in place, since each variable names only one.
    fn yield_to_other_tool(&mut self, name: &str, missing: &str) {
        let Some(other) = std::env::var_os(name) else {
            return;
        };
        if other.is_empty() || is_our_probe(other.as_ref()) {
            return;
        }
        self.variables.retain(|variable| variable.name != name);
        self.warnings.push(format!(
            "{missing} cannot be recorded: another tool is already injected ({name}={}). Run \
             without that tool, or start with `env -u {name} sampler`",
            other.display()
        ));
    }

    fn value_of(&self, name: &str) -> Option<&OsStr> {
        let variable = self
            .variables
            .iter()
            .find(|variable| variable.name == name)?;
        Some(&variable.value)
    }

    /// The path at which the command's probes connect.
    pub fn socket(&self) -> Option<&OsStr> {
        self.value_of(SOCKET_VARIABLE)
    }

    /// Whether CUDA will load the probe.
    pub fn reaches_cuda(&self) -> bool {
        self.value_of(CUDA_VARIABLE).is_some()
    }
}

/// The variables that have a program load `probe`, and sleep in the standby `folder`.
pub fn standby_variables(probe: &Path, folder: &Path) -> Vec<Variable> {
    vec![
        Variable::new(CUDA_VARIABLE, probe),
        Variable::new(NVTX_VARIABLE, probe),
        Variable::new(standby::FOLDER_VARIABLE, folder),
    ]
}

/// Returns a warning if `command` only asks a container engine to run the real program, which then
/// inherits nothing.
pub fn out_of_reach(command: &[OsString]) -> Option<String> {
    const ENGINES: [&str; 6] = [
        "docker",
        "podman",
        "nerdctl",
        "docker-compose",
        "nvidia-docker",
        "kubectl",
    ];

    let mut words = command.iter().map(|word| {
        Path::new(word)
            .file_name()
            .and_then(OsStr::to_str)
            .unwrap_or("")
    });
    let program = words.find(|word| !["sudo", "env"].contains(word) && !word.starts_with('-'))?;
    if !ENGINES.contains(&program) {
        return None;
    }
    Some(format!(
        "it cannot follow {program} into a container, so no kernels will come from there. Start \
            the \
         container with `docker run $(sampler env --docker) ...` and record with plain `sampler`, \
         or run the sampler inside it"
    ))
}
