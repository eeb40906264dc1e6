//! The environment variables that get the probe into a program.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use wire::probe::{SOCKET_VARIABLE, standby};

use crate::runtime_dir::{RuntimeDir, is_our_probe};

const CUDA: &str = "CUDA_INJECTION64_PATH";
const NVTX: &str = "NVTX_INJECTION64_PATH";

#[derive(Default)]
pub struct Injection {
    pub variables: Vec<(&'static str, OsString)>,
    /// What will be missing, because another tool had the variable first.
    pub warnings: Vec<String>,
}

impl Injection {
    /// The program goes to the sampler at `socket` first, if there is one, and is on standby otherwise.
    /// Each variable names one library, and another tool's is left in place.
    pub fn of(folder: &RuntimeDir, socket: Option<&Path>) -> Self {
        let mut variables = standby_variables(&folder.probe, &folder.standby);
        variables.extend(socket.map(|socket| (SOCKET_VARIABLE, socket.into())));
        let mut warnings = Vec::new();
        for (variable, missing) in [(CUDA, "kernels"), (NVTX, "NVTX ranges")] {
            let other = std::env::var_os(variable).filter(|other| !other.is_empty() && !is_our_probe(other.as_ref()));
            if let Some(other) = other {
                variables.retain(|(name, _)| *name != variable);
                warnings.push(format!(
                    "{missing} cannot be recorded: another tool is already injected ({variable}={}). \
                     Run without that tool, or start with `env -u {variable} sampler`",
                    other.display()
                ));
            }
        }
        Injection { variables, warnings }
    }

    /// Where the command's probes connect.
    pub fn socket(&self) -> Option<&OsStr> {
        self.variables.iter().find(|(variable, _)| *variable == SOCKET_VARIABLE).map(|(_, path)| path.as_os_str())
    }

    pub fn reaches_cuda(&self) -> bool {
        self.variables.iter().any(|(variable, _)| *variable == CUDA)
    }
}

pub fn standby_variables(probe: &Path, folder: &Path) -> Vec<(&'static str, OsString)> {
    vec![(CUDA, probe.into()), (NVTX, probe.into()), (standby::FOLDER_VARIABLE, folder.into())]
}

/// A warning, if `command` only asks a container engine to run the real program, which then inherits nothing.
pub fn out_of_reach(command: &[OsString]) -> Option<String> {
    const ENGINES: [&str; 6] = ["docker", "podman", "nerdctl", "docker-compose", "nvidia-docker", "kubectl"];
    let words = command.iter().map(|word| Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(""));
    let mut words = words.skip_while(|word| ["sudo", "env"].contains(word) || word.starts_with('-'));
    let engine = words.next().filter(|program| ENGINES.contains(program))?;
    Some(format!(
        "it cannot follow {engine} into a container, so no kernels will come from there. Start the container with \
         `docker run $(sampler env --docker) ...` and record with plain `sampler`, or run the sampler inside it"
    ))
}
