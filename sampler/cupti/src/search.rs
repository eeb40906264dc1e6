//! Where CUPTI may be: beside the program's own CUDA libraries, in pip and conda packages, or in a toolkit.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Release;

const CUPTI: &str = "libcupti.so*";

/// Below the root of a toolkit, a conda environment or a pip package. `*` matches within one name.
const LIBRARY_FOLDERS: [&str; 7] = [
    "",
    "lib",
    "lib64",
    "extras/CUPTI/lib64",
    "targets/*/lib",
    "nvidia/cu*/lib",
    "lib*/python*/*-packages/nvidia/cu*/lib",
];

/// Where `sampler env --docker` mounts the host's.
pub const HOST_ROOT: &str = "/opt/gptui/cupti";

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
    /// Reads the environment, so call it on a thread of the program. `GPTUI_CUPTI_ROOTS` replaces the system's places.
    pub fn from_environment() -> Self {
        let list = |name| std::env::split_paths(&std::env::var_os(name).unwrap_or_default()).collect::<Vec<_>>();
        let installation = |program_folder: &Path| program_folder.parent().map(Path::to_owned);
        let program = std::env::args_os().next().map(PathBuf::from);
        let mut environment: Vec<PathBuf> = program.and_then(|path| installation(path.parent()?)).into_iter().collect();
        let variables = ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"];
        environment.extend(variables.into_iter().flat_map(list));
        let system = match std::env::var_os("GPTUI_CUPTI_ROOTS") {
            Some(roots) => std::env::split_paths(&roots).collect(),
            None => {
                let user = list("HOME").into_iter().map(|home| home.join(".local"));
                let on_path = list("PATH").into_iter().filter_map(|folder| installation(&folder));
                SYSTEM_ROOTS.iter().map(PathBuf::from).chain(user).chain(on_path).collect()
            }
        };
        Places { environment, system, is_jetson: local::is_jetson() }
    }

    /// Every CUPTI in these places or beside the `loaded` libraries, best first: those of the program's own
    /// environment in order, so that the program finds the same one if it loads CUPTI later, then the newest.
    pub fn candidates(&self, loaded: &[PathBuf]) -> Vec<PathBuf> {
        self.find(CUPTI, loaded)
    }

    /// Likewise every copy of CUDA's runtime.
    pub fn runtimes(&self) -> Vec<PathBuf> {
        self.find("libcudart.so.*", &[])
    }

    fn find(&self, pattern: &str, loaded: &[PathBuf]) -> Vec<PathBuf> {
        let own_roots = loaded.iter().filter_map(|library| root_of(library)).chain(self.environment.iter().cloned());
        let mut searched = HashSet::new();
        let mut search = |root: PathBuf| {
            // A relative root would load code from wherever the program happens to run.
            if root.is_absolute() && searched.insert(root.clone()) { below(&root, pattern) } else { Vec::new() }
        };
        let mut found: Vec<PathBuf> = own_roots.flat_map(&mut search).collect();
        let mut system: Vec<PathBuf> = self.system.iter().flat_map(|root| expand(root)).flat_map(search).collect();
        newest_first(&mut system);
        found.extend(system);
        let mut seen = HashSet::new();
        found.retain(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)));
        found
    }
}

/// On a Jetson, the library that came with the driver is the one that was built for it. Those from PyPI are for servers,
/// and come last.
pub(crate) fn jetpacks_first(candidates: &mut [PathBuf], driver: Option<Release>) {
    let is_of_driver = |path: &Path| {
        let Some(Release(major, minor)) = driver else { return false };
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let toolkit = format!("cuda-{major}.{minor}");
        Release::in_file_name(path) == Some((major, Some(minor))) || real.iter().any(|folder| *folder == *toolkit)
    };
    candidates.sort_by_cached_key(|path| (path.ancestors().any(is_packages), !is_of_driver(path)));
}

fn is_packages(folder: &Path) -> bool {
    folder.ends_with("site-packages") || folder.ends_with("dist-packages")
}

pub fn is_cupti(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcupti.so"))
}

/// The libraries that `--cupti` means: the file itself, or those in or below the folder.
pub fn chosen(path: &Path) -> Vec<PathBuf> {
    if path.is_file() { vec![path.to_owned()] } else { below(path, CUPTI) }
}

/// The package folder or toolkit that a loaded library came from, if CUPTI could be there too.
fn root_of(library: &Path) -> Option<PathBuf> {
    let is_runtime = library.file_name()?.as_encoded_bytes().starts_with(b"libcudart");
    library
        .ancestors()
        .find(|folder| is_packages(folder))
        .or(library.ancestors().nth(2).filter(|_| is_runtime))
        .map(Path::to_owned)
}

fn below(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let in_folder = |folder: &&str| expand_below(root, &Path::new(folder).join(pattern));
    let mut found: Vec<PathBuf> = LIBRARY_FOLDERS.iter().flat_map(in_folder).collect();
    newest_first(&mut found);
    found
}

/// Names that tell their release come first, since those can be judged without loading them.
fn newest_first(paths: &mut [PathBuf]) {
    paths.sort_by_key(|path| Reverse(Release::in_file_name(path)));
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    expand_below(Path::new(""), pattern)
}

/// The existing paths that match `pattern`, in reverse order of name. A `*` in `root` is an ordinary character.
fn expand_below(root: &Path, pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![root.to_owned()];
    for part in pattern {
        paths = match part.to_str().and_then(|part| part.split_once('*')) {
            None => paths.iter().map(|path| path.join(part)).collect(),
            Some((prefix, suffix)) => paths.iter().flat_map(|folder| matches(folder, prefix, suffix)).collect(),
        };
    }
    paths
}

fn matches(folder: &Path, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    let fits = |name: &OsString| name.to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(suffix));
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<OsString> = entries.map(|entry| entry.file_name()).filter(fits).collect();
    names.sort_by(|a, b| b.cmp(a));
    names.iter().map(|name| folder.join(name)).collect()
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
        std::os::unix::fs::symlink("libcupti.so.10.2", root.join("cuda-10.2/lib64/libcupti.so")).unwrap();
        let places = Places {
            environment: vec![root.join("venv"), root.join("conda"), root.join("absent"), PathBuf::new()],
            system: vec![root.join("cuda-*")],
            is_jetson: false,
        };
        assert_eq!(places.candidates(&[root.join("app/site-packages/cupy/core.so")]), expected);
    }

    #[test]
    fn a_jetson_takes_jetpacks_library_before_a_newer_toolkit_and_pip() {
        let pip = "/venv/lib/python3.10/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12";
        let [newer, own] = ["12.9", "12.6"].map(|it| format!("/usr/local/cuda-{it}/extras/CUPTI/lib64/libcupti.so.12"));
        let mut candidates = [pip, &newer, &own].map(PathBuf::from);
        jetpacks_first(&mut candidates, Some(Release(12, 6)));
        assert_eq!(candidates, [&own, &newer, pip].map(PathBuf::from));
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
