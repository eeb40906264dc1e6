//! Finds copies of CUPTI: beside the program's own CUDA libraries, in pip and conda packages, or in
//! a toolkit.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::version::{NamedRelease, Release};

/// The pattern of CUPTI's file names.
const CUPTI: &str = "libcupti.so*";

/// The variables that list folders of the program's own environment.
const ENVIRONMENT_VARIABLES: [&str; 6] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "CUDA_HOME",
    "CUDA_PATH",
];

/// The folders that hold libraries, below the root of a toolkit, a conda environment or a pip
/// package. `*` matches within one name.
const LIBRARY_FOLDERS: [&str; 7] = [
    "",
    "lib",
    "lib64",
    "extras/CUPTI/lib64",
    "targets/*/lib",
    "nvidia/cu*/lib",
    "lib*/python*/*-packages/nvidia/cu*/lib",
];

/// The folder at which `sampler env --docker` mounts the host's CUPTI.
pub const HOST_ROOT: &str = "/opt/gptui/cupti";

/// The patterns of the folders where CUDA is usually installed.
const SYSTEM_ROOTS: [&str; 9] = [
    "/usr/local/cuda",
    "/usr/local/cuda-*",
    "/opt/cuda",
    "/usr/lib/*-linux-gnu",
    "/usr/local",
    "/usr",
    "/opt/conda",
    "/opt/nvidia/hpc_sdk/*/*/cuda/*",
    HOST_ROOT,
];

/// The places to look, most trusted first.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Folders that the environment points to.
    pub environment: Vec<PathBuf>,
    /// Patterns for the machine's own installations.
    pub system: Vec<PathBuf>,
    pub is_jetson: bool,
}

impl Places {
    /// Reads the places from the environment, which is only safe on a thread of the program.
    /// `GPTUI_CUPTI_ROOTS` replaces the system's places.
    pub fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// Reads the places from an environment in which `look_up` finds a variable's value.
    pub fn from_variables(look_up: impl Fn(&str) -> Option<OsString>) -> Self {
        let mut environment = Vec::from_iter(program_installation());
        for variable in ENVIRONMENT_VARIABLES {
            environment.extend(paths_in(look_up(variable)));
        }
        let system = match look_up("GPTUI_CUPTI_ROOTS") {
            Some(roots) => std::env::split_paths(&roots).collect(),
            None => system_roots(look_up),
        };
        Places {
            environment,
            system,
            is_jetson: local::is_jetson(),
        }
    }

    /// Every CUPTI in these places or beside the `loaded` libraries, best first: those of the
    /// program's own environment in order, so that the program finds the same one if it loads CUPTI
    /// later, then the newest.
    pub fn candidates(&self, loaded: &[PathBuf]) -> Vec<PathBuf> {
        self.find(CUPTI, loaded)
    }

    /// Like [`candidates`](Self::candidates), but on a Jetson the driver's own library comes first.
    pub(crate) fn candidates_for(
        &self,
        driver: Option<Release>,
        loaded: &[PathBuf],
    ) -> Vec<PathBuf> {
        let mut candidates = self.candidates(loaded);
        if self.is_jetson {
            jetpacks_first(&mut candidates, driver);
        }
        candidates
    }

    /// Every copy of CUDA's runtime in these places, in the same order.
    pub fn runtimes(&self) -> Vec<PathBuf> {
        self.find("libcudart.so.*", &[])
    }

    fn find(&self, pattern: &str, loaded: &[PathBuf]) -> Vec<PathBuf> {
        let loaded_roots = loaded.iter().filter_map(|library| root_of(library));
        let own_roots = loaded_roots.chain(self.environment.iter().cloned());
        let system_roots = self.system.iter().flat_map(|root| expand(root));

        let mut searched = HashSet::new();
        let mut found = below_each(own_roots, pattern, &mut searched);
        let mut system = below_each(system_roots, pattern, &mut searched);
        newest_first(&mut system);
        found.extend(system);

        // Links give one library several names, of which the first is kept.
        let mut seen = HashSet::new();
        found.retain(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)));
        found
    }
}

/// The paths in a variable that lists them with colons.
fn paths_in(value: Option<OsString>) -> Vec<PathBuf> {
    std::env::split_paths(&value.unwrap_or_default()).collect()
}

/// The folder above the one that holds the running program, as `/venv` for `/venv/bin/python`.
fn program_installation() -> Option<PathBuf> {
    let program = PathBuf::from(std::env::args_os().next()?);
    Some(program.parent()?.parent()?.to_owned())
}

/// The usual installations, the user's own, and those of the programs on the `PATH`.
fn system_roots(look_up: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let mut roots = Vec::from(SYSTEM_ROOTS.map(PathBuf::from));
    for home in paths_in(look_up("HOME")) {
        roots.push(home.join(".local"));
    }
    for folder in paths_in(look_up("PATH")) {
        if let Some(installation) = folder.parent() {
            roots.push(installation.to_owned());
        }
    }
    roots
}

/// Sorts libraries for a Jetson. The one that came with the driver was built for it, and comes
/// first. Those from PyPI are for servers, and come last.
fn jetpacks_first(candidates: &mut [PathBuf], driver: Option<Release>) {
    candidates.sort_by_cached_key(|path| {
        let is_from_pip = path.ancestors().any(is_packages);
        let is_the_drivers = driver.is_some_and(|driver| is_of_release(path, driver));
        (is_from_pip, !is_the_drivers)
    });
}

/// Whether a library's name, or that of its toolkit, says that it is from `release`.
fn is_of_release(path: &Path, release: Release) -> bool {
    let Release(major, minor) = release;
    if NamedRelease::of(path)
        == Some(NamedRelease {
            major,
            minor: Some(minor),
        })
    {
        return true;
    }
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let toolkit = format!("cuda-{release}");
    real.iter().any(|folder| *folder == *toolkit)
}

/// Whether this is a folder into which pip installs.
fn is_packages(folder: &Path) -> bool {
    folder.ends_with("site-packages") || folder.ends_with("dist-packages")
}

/// Whether the file has CUPTI's name.
pub fn is_cupti(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcupti.so"))
}

/// The libraries that `--cupti` means: the file itself, or those in or below the folder.
pub fn chosen(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        vec![path.to_owned()]
    } else {
        below(path, CUPTI)
    }
}

/// The package folder or toolkit that a loaded library came from, if CUPTI could be there too.
fn root_of(library: &Path) -> Option<PathBuf> {
    let is_runtime = library
        .file_name()?
        .as_encoded_bytes()
        .starts_with(b"libcudart");
    if let Some(packages) = library.ancestors().find(|folder| is_packages(folder)) {
        return Some(packages.to_owned());
    }
    if !is_runtime {
        return None;
    }
    Some(library.parent()?.parent()?.to_owned())
}

/// The libraries below each of the roots that is not in `searched` yet. Those roots are added.
fn below_each(
    roots: impl Iterator<Item = PathBuf>,
    pattern: &str,
    searched: &mut HashSet<PathBuf>,
) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for root in roots {
        // A relative root would load code from wherever the program happens to run.
        if root.is_absolute() && searched.insert(root.clone()) {
            found.extend(below(&root, pattern));
        }
    }
    found
}

/// The files that match `pattern` in the library folders of `root`, newest first.
fn below(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for folder in LIBRARY_FOLDERS {
        found.extend(expand_below(root, &Path::new(folder).join(pattern)));
    }
    newest_first(&mut found);
    found
}

/// Sorts libraries by the release in their names. Those whose names tell none come last, since they
/// cannot be judged without loading them.
fn newest_first(paths: &mut [PathBuf]) {
    paths.sort_by_key(|path| Reverse(NamedRelease::of(path)));
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    expand_below(Path::new(""), pattern)
}

/// The paths below `root` that match `pattern`, in reverse order of name. Only the parts with a `*`
/// are looked up, and a `*` in `root` is an ordinary character.
fn expand_below(root: &Path, pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![root.to_owned()];
    for part in pattern {
        paths = match part.to_str().and_then(|part| part.split_once('*')) {
            None => paths.iter().map(|path| path.join(part)).collect(),
            Some((prefix, suffix)) => paths
                .iter()
                .flat_map(|folder| matches(folder, prefix, suffix))
                .collect(),
        };
    }
    paths
}

/// The entries of `folder` whose names begin and end like this, in reverse order of name.
fn matches(folder: &Path, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        if let Some(name) = entry.file_name().to_str()
            && name.starts_with(prefix)
            && name.ends_with(suffix)
        {
            paths.push(folder.join(name));
        }
    }
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plant(root: &Path, files: &[&str]) -> Vec<PathBuf> {
        let paths: Vec<PathBuf> = files.iter().map(|file| root.join(file)).collect();
        for path in &paths {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        paths
    }

    #[test]
    fn the_programs_own_packages_come_first_and_then_the_newest_toolkit() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let expected = plant(
            root,
            &[
                "app/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12",
                "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13",
                "conda/lib/libcupti.so.11.8",
                "cuda-13.0/targets/sbsa-linux/lib/libcupti.so.13",
                "cuda-12.6/extras/CUPTI/lib64/libcupti.so.12",
                "cuda-10.2/lib64/libcupti.so.10.2",
            ],
        );
        std::os::unix::fs::symlink("libcupti.so.10.2", root.join("cuda-10.2/lib64/libcupti.so"))
            .unwrap();
        let places = Places {
            environment: vec![
                root.join("venv"),
                root.join("conda"),
                root.join("absent"),
                PathBuf::new(),
            ],
            system: vec![root.join("cuda-*")],
            is_jetson: false,
        };
        assert_eq!(
            places.candidates(&[root.join("app/site-packages/cupy/core.so")]),
            expected
        );
    }

    #[test]
    fn a_jetson_takes_jetpacks_library_before_a_newer_toolkit_and_pip() {
        let pip = "/venv/lib/python3.10/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12";
        let newer = "/usr/local/cuda-12.9/extras/CUPTI/lib64/libcupti.so.12";
        let own = "/usr/local/cuda-12.6/extras/CUPTI/lib64/libcupti.so.12";
        let mut candidates = [pip, newer, own].map(PathBuf::from);
        jetpacks_first(&mut candidates, Some(Release(12, 6)));
        assert_eq!(candidates, [own, newer, pip].map(PathBuf::from));
    }

    #[test]
    fn a_chosen_path_is_a_file_or_a_folder() {
        let root = tempfile::tempdir().unwrap();
        let library = plant(root.path(), &["extras/CUPTI/lib64/libcupti.so.12"]);
        assert_eq!(chosen(root.path()), library);
        assert_eq!(chosen(&library[0]), library);
        assert!(chosen(&root.path().join("absent")).is_empty());
    }
}
