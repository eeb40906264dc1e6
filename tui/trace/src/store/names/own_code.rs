//! Tells the user's own code from that of libraries, by the paths and names in a stack.
//!
//! A trace comes without its node's files, so this goes by where such code is usually kept.

use wire::stack::EntryKind;

/// Folders that hold installed or generated code in any language.
const FOREIGN_FOLDERS: &[&str] = &[
    "/site-packages/",
    "/dist-packages/",
    "/torchinductor_",
    "/torch_compile_cache/",
    "/.triton/",
    "/.cache/",
];

/// The starts of the paths that belong to the system.
const SYSTEM_ROOTS: &[&str] = &[
    "/usr/include/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/include/",
    "/usr/local/lib/",
    "/usr/local/cuda",
    "/usr/local/src/conda/",
    "/usr/src/debug/",
    "/opt/nvidia/",
    "/opt/ros/",
];

/// Parts of the paths in the debug information of compilers' headers and of common libraries.
const FOREIGN_NATIVE_PARTS: &[&str] = &[
    // C and C++.
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/sysroot/usr/",
    "/libstdc++-v3/",
    "/libgcc/",
    "/glibc-",
    "/sysdeps/",
    "/nptl/",
    "/csu/",
    // CUDA.
    "/targets/x86_64-linux/",
    "/targets/aarch64-linux/",
    "/targets/sbsa-linux/",
    "/include/crt/",
    "/include/cuda/",
    "/include/cub/",
    "/include/thrust/",
    "/cuda_runtime.h",
    NVCC_STUB,
    // Rust.
    "/rustc/",
    "/rust/deps/",
    "/rustlib/",
    "/registry/src/",
    "/git/checkouts/",
    // Dependencies that a build fetches.
    "/_deps/",
    "/.conan",
    "/vcpkg_installed/",
    // PyTorch and Python.
    "/aten/src/ATen/",
    "/torch/csrc/",
    "/c10/",
    "/include/python3",
    "/include/pybind11/",
];

/// The end of the name of a file in which nvcc generates the code that launches kernels.
const NVCC_STUB: &str = ".cudafe1.stub.c";

/// Whether an entry of this kind in this file can be the user's own.
pub(super) fn is_own_file(kind: EntryKind, file: &str) -> bool {
    // Code without a file has a name such as `<string>` or `<frozen os>`.
    if file.is_empty() || file.starts_with('<') {
        return false;
    }
    if SYSTEM_ROOTS.iter().any(|root| file.starts_with(root)) {
        return false;
    }
    // The path may be relative, and begin with the telling folder.
    let path = format!("/{file}");
    if contains_any(&path, FOREIGN_FOLDERS) {
        return false;
    }
    match kind {
        EntryKind::PYTHON => !is_in_standard_library(&path),
        EntryKind::NATIVE => !contains_any(&path, FOREIGN_NATIVE_PARTS),
        _ => false,
    }
}

/// Whether a file holds nvcc's code for launches. The function that calls into it is generated too,
/// although it bears the name and the line of the user's kernel.
pub(super) fn is_nvcc_stub(file: &str) -> bool {
    file.ends_with(NVCC_STUB)
}

/// Whether a function is the one that a compiler generates to launch a kernel.
pub(super) fn is_launch_stub(function: &str) -> bool {
    function.contains("__device_stub_")
}

fn contains_any(path: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| path.contains(part))
}

pub(super) fn is_in_standard_library(path: &str) -> bool {
    contains_any(path, &["/lib/python3", "/lib64/python3"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_and_generated_code_are_not_the_users_own() {
        let python = [
            "/usr/lib/python3.10/threading.py",
            "/home/a/miniconda/envs/x/lib/python3.12/queue.py",
            "/srv/.venv/lib/python3.12/site-packages/torch/_tensor.py",
            "site-packages/torch/_tensor.py",
            "/tmp/torchinductor_a/xy/cxyz.py",
            "<frozen importlib._bootstrap>",
            "<eval_with_key>.3",
            "<string>",
            "",
        ];
        for file in python {
            assert!(!is_own_file(EntryKind::PYTHON, file), "{file}");
        }
        let native = [
            "/usr/include/c++/11/bits/std_mutex.h",
            "/opt/env/x86_64-conda-linux-gnu/include/c++/13.3.0/thread",
            "/usr/local/cuda-12.4/bin/../include/cuda_runtime.h",
            "./nptl/pthread_create.c",
            "../sysdeps/unix/sysv/linux/x86_64/clone3.S",
            "/tmp/tmpxft_0000_00-6_camera.cudafe1.stub.c",
            "/rustc/0123abcd/library/std/src/rt.rs",
            "/home/a/.cargo/registry/src/index-0123/cudarc-0.12.0/src/lib.rs",
        ];
        for file in native {
            assert!(!is_own_file(EntryKind::NATIVE, file), "{file}");
        }
    }

    #[test]
    fn programs_in_the_usual_places_are_the_users_own() {
        for file in ["train.py", "/usr/src/app/serve.py", "/opt/robot/lib/a.py"] {
            assert!(is_own_file(EntryKind::PYTHON, file), "{file}");
        }
        for file in ["camera.cu", "/home/a/cuda/include/a.h", "src/main.rs"] {
            assert!(is_own_file(EntryKind::NATIVE, file), "{file}");
        }
        assert!(!is_own_file(EntryKind::RANGE, "train.py"));
    }
}
