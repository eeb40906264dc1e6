//! The NVML stand-in, under the name that the loader looks for.

use std::path::PathBuf;

/// A folder for `LD_LIBRARY_PATH`. `tests/stand-ins/nvml` lists the variables that shape its
/// answers.
pub fn nvml_folder() -> PathBuf {
    let library = crate::artifact("libnvml_stand_in.so");
    let folder = library.with_file_name("nvml-stand-in");
    std::fs::create_dir_all(&folder).expect("the build folder is writable");
    match std::os::unix::fs::symlink("../libnvml_stand_in.so", folder.join("libnvidia-ml.so.1")) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            panic!("cannot link the stand-in: {error}")
        }
        _ => folder,
    }
}
