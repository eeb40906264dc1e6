//! Finds the user's code in a Python program that is itself installed, as with `pip install`.
//!
//! Stacks are read in any order, so each is judged alone. That is done only for one that has no own
//! code in the usual places.

use wire::stack::EntryKind;

use super::own_code;
use super::stacks::StackEntry;

/// The libraries and launchers that are usual in a program for a GPU.
const COMMON_PACKAGES: &str = "\
    IPython PIL _pytest absl accelerate aiohttp albumentations anyio apex attr bitsandbytes \
    celery click coverage cupy cv2 debugpy deepspeed diffusers einops fastapi filelock fire \
    flash_attn flashinfer flask flax fsspec functorch google grpc gunicorn h5py httpx \
    huggingface_hub hydra ipykernel ipykernel_launcher jax jaxlib jinja2 keras kornia lightning \
    lightning_fabric lightning_utilities matplotlib megatron mpmath networkx numba numpy nvidia \
    nvtx omegaconf onnxruntime optree packaging pandas peft pluggy psutil pyarrow pydantic \
    pytest pytorch_lightning ray rclpy requests safetensors scipy sglang sklearn starlette sympy \
    tensorboard tensordict tensorflow tensorrt tensorrt_llm timm tokenizers torch \
    torch_geometric torchao torchaudio torchdata torchmetrics torchrec torchvision tornado tqdm \
    traitlets transformer_engine transformers triton trl typer typing_extensions ultralytics \
    urllib3 uvicorn uvloop vllm wandb webdataset werkzeug xformers yaml zmq";

/// The packages through which Python uses a GPU.
const GPU_PACKAGES: &str = "cupy jax numba onnxruntime pycuda tensorflow tensorrt torch triton";

/// The outermost functions of a main thread. The second is that of `python -m`.
const MAIN_FUNCTIONS: [&str; 2] = ["<module>", "_run_module_as_main"];

/// Whether a package of this name is a well-known library, and so not the user's.
pub fn is_common_package(name: &str) -> bool {
    COMMON_PACKAGES.split(' ').any(|common| common == name)
}

/// An installed package, or a module that is installed alone.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Package<'a> {
    /// The `site-packages` that it is in.
    folder: &'a str,
    name: &'a str,
}

impl<'a> Package<'a> {
    fn of(entry: &'a StackEntry) -> Option<Self> {
        let (folder, inside) = entry.file.rsplit_once("-packages/")?;
        let name = inside.split('/').next()?.trim_end_matches(".py");
        (entry.kind == EntryKind::PYTHON).then_some(Package { folder, name })
    }

    fn uses_gpu(self) -> bool {
        GPU_PACKAGES.split(' ').any(|name| name == self.name)
    }
}

/// Corrects which of a stack's `entries` are the user's, if its program is installed.
pub(super) fn mark_own_entries(entries: &mut [StackEntry]) {
    let Some((outermost, inner)) = entries.split_first() else {
        return;
    };
    if inner.iter().any(|entry| entry.is_own) {
        return;
    }
    if let Some(folder) = folder_of_foreign_script(outermost) {
        for entry in entries {
            entry.is_own = entry.file.starts_with(&folder) && is_loose_file(entry);
        }
        return;
    }
    let packages: Vec<_> = entries.iter().map(Package::of).collect();
    let Some(&first) = packages.iter().flatten().next() else {
        return;
    };
    if outermost.is_own && !is_entry_point(outermost, first) {
        return;
    }

    // Libraries have threads of their own, which seldom use the GPU.
    let is_programs_thread = MAIN_FUNCTIONS.contains(&&*outermost.function)
        || packages.iter().flatten().any(|package| package.uses_gpu());
    let mut candidates = packages.iter().copied().flatten();
    let program = candidates.find(|package| is_programs_thread && !is_common_package(package.name));
    let are_own: Vec<bool> = packages
        .iter()
        .map(|&package| package.is_some() && package == program)
        .collect();
    for (entry, is_own) in entries.iter_mut().zip(are_own) {
        entry.is_own = is_own;
    }
}

/// The folder of the script that Python was started with, if that lies in a place such as
/// `/usr/local/lib` or a cache.
fn folder_of_foreign_script(outermost: &StackEntry) -> Option<String> {
    let (folder, _) = outermost.file.rsplit_once('/')?;
    let is_script = &*outermost.function == "<module>" && outermost.file.ends_with(".py");
    (is_script && !outermost.is_own && is_loose_file(outermost)).then(|| format!("{folder}/"))
}

/// Whether an entry is in a Python file of neither a package nor the standard library.
fn is_loose_file(entry: &StackEntry) -> bool {
    entry.kind == EntryKind::PYTHON
        && Package::of(entry).is_none()
        && !own_code::is_in_standard_library(&entry.file)
}

/// Whether a script is the one that an installer has generated to start a `package`. It has no
/// extension, and lies beside the folder with the packages, as `bin/serve` does beside `lib`.
fn is_entry_point(script: &StackEntry, package: Package<'_>) -> bool {
    let prefix = script.file.rsplitn(3, '/').nth(2);
    let rest = prefix.and_then(|prefix| package.folder.strip_prefix(prefix));
    &*script.function == "<module>"
        && !script.file_name().contains('.')
        && rest.is_some_and(|rest| rest.starts_with("/lib") || rest.starts_with("/python"))
}
