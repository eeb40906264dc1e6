//! Failures, worded for the person who has to mend them.

use std::fmt::Write;
use std::path::PathBuf;

use crate::version::Release;

/// A CUPTI call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} failed with error {code}{}", remedy(*code))]
pub struct Error {
    pub call: &'static str,
    /// CUPTI's result, of which the constants of this type name some.
    pub code: u32,
}

impl Error {
    const OUT_OF_MEMORY: u32 = 8;
    const INVALID_DEVICE: u32 = 2;
    const NOT_INITIALIZED: u32 = 15;
    const VIRTUAL_GPU: u32 = 33;
    const VIRTUAL_GPU_PRIVILEGES: u32 = 40;
    const CONFIDENTIAL_COMPUTING: u32 = 41;
    pub const NOT_IMPLEMENTED: u32 = 11;
    pub const NOT_COMPATIBLE: u32 = 14;
    pub const INSUFFICIENT_PRIVILEGES: u32 = 35;
    pub const MULTIPLE_SUBSCRIBERS: u32 = 39;

    /// Whether another CUPTI might do better. Some failures are those of the machine or the
    /// process.
    pub fn may_be_the_librarys(self) -> bool {
        const OF_THE_MACHINE: [u32; 6] = [
            Error::OUT_OF_MEMORY,
            Error::VIRTUAL_GPU,
            Error::VIRTUAL_GPU_PRIVILEGES,
            Error::CONFIDENTIAL_COMPUTING,
            Error::INSUFFICIENT_PRIVILEGES,
            Error::MULTIPLE_SUBSCRIBERS,
        ];
        !OF_THE_MACHINE.contains(&self.code)
    }

    /// Turns the result of the function named `call` into an error, unless it is success.
    pub(crate) fn check(call: &'static str, code: u32) -> Result<(), Error> {
        if code == 0 {
            Ok(())
        } else {
            Err(Error { call, code })
        }
    }
}

/// What to do about an error, as the end of a sentence. It is empty if nothing is known.
fn remedy(code: u32) -> &'static str {
    match code {
        Error::INVALID_DEVICE | Error::NOT_INITIALIZED => {
            ": this CUPTI does not suit the driver or the GPU. \
            Name the one of the driver's CUDA with --cupti"
        }
        Error::OUT_OF_MEMORY => ": out of memory",
        Error::NOT_IMPLEMENTED => ": this CUPTI lacks the function. Name a newer one with --cupti",
        Error::INSUFFICIENT_PRIVILEGES => ": permission denied. Run the sampler as root",
        Error::MULTIPLE_SUBSCRIBERS => {
            ": another profiler or debugger is attached to the program, and CUPTI serves only \
            one. Run without it"
        }
        Error::VIRTUAL_GPU | Error::VIRTUAL_GPU_PRIVILEGES => {
            ": profiling is off on this virtual GPU. Have it enabled for the VM"
        }
        Error::CONFIDENTIAL_COMPUTING => {
            ": confidential computing forbids profiling outside its devtools mode"
        }
        _ => "",
    }
}

/// The command that installs the CUPTI for a driver. The wheels on PyPI are built for servers, not
/// for a Jetson's.
pub fn install_command(driver: Option<Release>, is_jetson: bool) -> String {
    match driver {
        Some(Release(major, minor)) if is_jetson => {
            format!("sudo apt install cuda-cupti-{major}-{minor}")
        }
        Some(Release(major @ (11 | 12), _)) => {
            format!("pip install --upgrade nvidia-cuda-cupti-cu{major}")
        }
        _ => "pip install --upgrade nvidia-cuda-cupti".to_owned(),
    }
}

/// How to get a newer CUPTI 13, as the end of a sentence.
pub fn upgrade_advice(is_jetson: bool) -> String {
    if is_jetson {
        "use a newer JetPack".to_owned()
    } else {
        format!("run `{}`", install_command(None, false))
    }
}

/// How many of the rejected libraries a message names.
const MAX_NAMED_LIBRARIES: usize = 3;

/// A library that was found, and passed over.
#[derive(Debug)]
pub struct Rejected {
    pub path: PathBuf,
    /// The reason, as the rest of a sentence that begins with the path.
    pub reason: String,
}

/// Why no CUPTI was loaded.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.explain())]
pub struct LoadError {
    pub rejected: Vec<Rejected>,
    /// The newest CUDA that the driver supports, which decides what to install.
    pub driver: Option<Release>,
}

impl LoadError {
    fn explain(&self) -> String {
        let mut text = String::from(if self.rejected.is_empty() {
            "CUPTI was not found"
        } else {
            "no CUPTI suits"
        });
        for (index, Rejected { path, reason }) in
            self.rejected.iter().take(MAX_NAMED_LIBRARIES).enumerate()
        {
            let separator = if index == 0 { ":" } else { ";" };
            let _ = write!(text, "{separator} {} {reason}", path.display());
        }
        let command = install_command(self.driver, local::is_jetson());
        text + &format!(". Install it with `{command}`, or name one with --cupti")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jetson_is_never_sent_to_pypi() {
        assert_eq!(
            install_command(Some(Release(12, 6)), true),
            "sudo apt install cuda-cupti-12-6"
        );
        assert!(install_command(Some(Release(12, 6)), false).ends_with("nvidia-cuda-cupti-cu12"));
    }
}
