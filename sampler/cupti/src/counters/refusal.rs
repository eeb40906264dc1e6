//! Says why there are no counters, and what to do about it.

use std::path::{Path, PathBuf};

use crate::driver::DriverError;
use crate::error::Error;
use crate::version::Release;

/// CUPTI's error for counters that another tool holds.
const HARDWARE_BUSY: u32 = 26;

/// CUPTI's error for a program that uses the event interface, which came before the profiler's.
const OLD_PROFILER_IS_IN_USE: u32 = 36;

/// CUPTI's error for a failure of which it knows no more.
const UNKNOWN: u32 = 999;

const HELD_BY_ANOTHER: &str = "another tool holds the GPU's counters: Nsight, DCGM, another \
    sampler, or another process of this program on the same GPU. Stop it; for DCGM run `dcgmi \
    profile --pause`";

/// The command that lets every user read counters.
pub const OPEN_TO_ALL_USERS: &str = "echo options nvidia NVreg_RestrictProfilingToAdminUsers=0 | \
    sudo tee /etc/modprobe.d/gptui.conf && sudo update-initramfs -u && sudo reboot";

/// A reason why counters cannot be read. Its text includes the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{}", explain(.0, Platform::here()))]
    Call(#[from] Error),
    /// Another recorded process is taking the counters at this moment.
    #[error("{HELD_BY_ANOTHER}")]
    ClaimedByAnother,
    #[error(
        "CUPTI {0}, as in JetPack 4, has no interface for counters that gptui can use, exact or \
        sampled. The timeline, occupancy and sensors work. A Xavier gets exact counters with \
        JetPack 5; for a Nano, TX1 or TX2 use nvprof --metrics"
    )]
    OldCupti(Release),
    #[error(
        "this GPU has compute capability {}.{}, and NVIDIA's profiler interfaces start at 7.0. \
        The timeline, occupancy and sensors work; for counters use nvprof --metrics", .0[0], .0[1]
    )]
    OldGpu([u32; 2]),
    #[error(
        "sampling needs CUPTI 12.6 (JetPack 6.1) or newer, and this is {0}. \
        Use --counter-mode exact"
    )]
    NoSampling(Release),
    #[error(
        "that needs CUPTI 12.6 (JetPack 6.1) or newer, and this is {0}. \
        Name a newer one with --cupti"
    )]
    CuptiWithoutStalls(Release),
    #[error(
        "this GPU has compute capability {}.{}, and NVIDIA's interface for that starts at 7.5. \
        For stalls by line use nvprof, or an older Nsight Compute", .0[0], .0[1]
    )]
    GpuWithoutStalls([u32; 2]),
    #[error(
        "libnvperf_host.so is neither beside {} nor on the library path. \
        Name a complete CUPTI with --cupti", .0.display()
    )]
    NoMetricsLibrary(PathBuf),
    #[error(
        "this CUPTI does not know the chip {0}, or cannot count on it in this mode. \
        Try the other --counter-mode, or name a newer CUPTI with --cupti"
    )]
    UnknownChip(String),
    #[error(
        "this GPU offers none of the counters that were asked for. \
        `sampler counters` lists what it has"
    )]
    NothingToCount,
    #[error(
        "a measured kernel gave no values. \
        Try --counter-mode sampled, or name a newer CUPTI with --cupti"
    )]
    NoValues,
    #[error("{}. {}", .0, driver_remedy(.0))]
    Driver(#[from] DriverError),
}

impl Refusal {
    /// Whether trying again later may work.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Refusal::Call(Error {
                code: HARDWARE_BUSY,
                ..
            }) | Refusal::ClaimedByAnother
        )
    }

    /// Whether CUPTI has shut itself down over this, so that it traces nothing more.
    pub fn ends_tracing(&self) -> bool {
        matches!(self, Refusal::Call(error) if error.call == "cuptiPCSamplingStart")
    }
}

/// The kind of machine, which decides the remedy for a missing permission.
#[derive(Clone, Copy)]
enum Platform {
    Container,
    Jetson,
    Host,
}

impl Platform {
    fn here() -> Self {
        if local::container::kind(Path::new("/")).is_some() {
            Platform::Container
        } else if local::is_jetson() {
            Platform::Jetson
        } else {
            Platform::Host
        }
    }
}

fn driver_remedy(error: &DriverError) -> &'static str {
    match error {
        DriverError::Missing(_) => {
            "In Docker, start the container with --gpus all, or on a Jetson with --runtime nvidia"
        }
        DriverError::NoGpu => "Check CUDA_VISIBLE_DEVICES and `nvidia-smi`",
        DriverError::TooOld(_) | DriverError::Call { .. } => {
            "Check that CUDA programs run here without the sampler"
        }
    }
}

/// The likely cause of a failed call, and its remedy.
fn explain(error: &Error, platform: Platform) -> String {
    let cause = match (error.code, platform) {
        // The metrics library numbers its errors differently.
        (code, _) if error.call.starts_with("NVPW") && code != Error::NOT_IMPLEMENTED => {
            "NVIDIA's metrics library failed. \
            Check that libnvperf_host.so is the one that came with this CUPTI"
                .into()
        }
        (Error::INSUFFICIENT_PRIVILEGES, Platform::Container) => format!(
            "this container may not read GPU counters. Start it with --cap-add=SYS_ADMIN and \
            run as root in it, or on the host allow all users: `{OPEN_TO_ALL_USERS}`"
        ),
        (Error::INSUFFICIENT_PRIVILEGES, Platform::Jetson) => {
            "on a Jetson only root may read GPU counters. Run `sudo -E sampler ...`".into()
        }
        (Error::INSUFFICIENT_PRIVILEGES, Platform::Host) => {
            format!(
                "the driver lets only root read GPU counters. Run `sudo -E sampler ...`, \
                or allow all users: `{OPEN_TO_ALL_USERS}`"
            )
        }
        (HARDWARE_BUSY, _) => HELD_BY_ANOTHER.into(),
        (OLD_PROFILER_IS_IN_USE, _) => {
            "the program uses CUPTI's event interface, which excludes counters. \
            Turn its profiler off"
                .into()
        }
        // These are the errors for what is not compatible or not supported.
        (14 | 27 | 42..=46, _) => {
            "NVIDIA offers no counters on this GPU as it is set up (MIG, MPS, SLI, WSL or a mining \
            card), or none in this mode. Try the other --counter-mode, or a whole GPU \
            without MPS"
                .into()
        }
        (UNKNOWN, _) => {
            "the driver refused without a reason. That is usual when another profiler holds the \
            counters, in a sandbox such as gVisor, and with a CUPTI older than the driver: \
            name a newer one with --cupti"
                .into()
        }
        _ => return error.to_string(),
    };
    format!("{cause} ({} gave error {})", error.call, error.code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_permission_gets_the_remedy_of_its_setting() {
        let denied = Error {
            call: "cuptiProfilerInitialize",
            code: Error::INSUFFICIENT_PRIVILEGES,
        };
        assert!(explain(&denied, Platform::Container).contains("--cap-add=SYS_ADMIN"));
        assert!(explain(&denied, Platform::Host).contains("NVreg_RestrictProfilingToAdminUsers=0"));
        let on_jetson = explain(&denied, Platform::Jetson);
        assert!(on_jetson.contains("sudo") && !on_jetson.contains("NVreg"));
    }
}
