//! Failures, worded for the person who has to mend them.

use std::fmt::Write;
use std::path::PathBuf;

use crate::Release;

/// A CUPTI call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} failed with error {code}{}", remedy(*code))]
pub struct Error {
    pub call: &'static str,
    pub code: u32,
}

impl Error {
    pub const NOT_IMPLEMENTED: u32 = 11;
    pub const NOT_COMPATIBLE: u32 = 14;
    pub const INSUFFICIENT_PRIVILEGES: u32 = 35;
    pub const MULTIPLE_SUBSCRIBERS: u32 = 39;

    /// Whether another CUPTI might do better. Some failures are those of the machine or the process.
    pub fn may_be_the_librarys(self) -> bool {
        const OF_THE_MACHINE: [u32; 6] = [8, 33, 40, 41, Error::INSUFFICIENT_PRIVILEGES, Error::MULTIPLE_SUBSCRIBERS];
        !OF_THE_MACHINE.contains(&self.code)
    }

    pub(crate) fn check(call: &'static str, code: u32) -> Result<(), Error> {
        if code == 0 { Ok(()) } else { Err(Error { call, code }) }
    }
}

fn remedy(code: u32) -> &'static str {
    match code {
        2 | 15 => ": this CUPTI does not suit the driver or the GPU. Name the one of the driver's CUDA with --cupti",
        8 => ": out of memory",
        Error::NOT_IMPLEMENTED => ": this CUPTI lacks the function. Name a newer one with --cupti",
        Error::INSUFFICIENT_PRIVILEGES => ": permission denied. Run the sampler as root",
        Error::MULTIPLE_SUBSCRIBERS => {
            ": another profiler or debugger is attached to the program, and CUPTI serves only one. Run without it"
        }
        33 | 40 => ": profiling is off on this virtual GPU. Have it enabled for the VM",
        41 => ": confidential computing forbids profiling outside its devtools mode",
        _ => "",
    }
}

/// The command that installs the CUPTI for a driver. The wheels on PyPI are built for servers, not for a Jetson's.
pub fn install_command(driver: Option<Release>, is_jetson: bool) -> String {
    match driver {
        Some(Release(major, minor)) if is_jetson => format!("sudo apt install cuda-cupti-{major}-{minor}"),
        Some(Release(major @ (11 | 12), _)) => format!("pip install --upgrade nvidia-cuda-cupti-cu{major}"),
        _ => "pip install --upgrade nvidia-cuda-cupti".to_owned(),
    }
}

/// How to get a newer CUPTI 13, as the end of a sentence.
pub fn upgrade_advice(is_jetson: bool) -> String {
    match is_jetson {
        true => "use a newer JetPack".to_owned(),
        false => format!("run `{}`", install_command(None, false)),
    }
}

/// Why no CUPTI was loaded.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.explain())]
pub struct LoadError {
    /// Each library that was found, and why it was passed over.
    pub rejected: Vec<(PathBuf, String)>,
    pub driver: Option<Release>,
}

impl LoadError {
    fn explain(&self) -> String {
        let mut text = String::from(if self.rejected.is_empty() { "CUPTI was not found" } else { "no CUPTI suits" });
        for (index, (path, reason)) in self.rejected.iter().take(3).enumerate() {
            let _ = write!(text, "{} {} {reason}", if index == 0 { ":" } else { ";" }, path.display());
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
        assert_eq!(install_command(Some(Release(12, 6)), true), "sudo apt install cuda-cupti-12-6");
        assert!(install_command(Some(Release(12, 6)), false).ends_with("nvidia-cuda-cupti-cu12"));
    }
}
