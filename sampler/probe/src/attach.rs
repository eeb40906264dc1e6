//! Starts the probe in a process that was already running, for `sampler --pid`.
//!
//! This runs on a thread that the sampler has started. The program's threads may change the
//! environment meanwhile, so it is neither read nor written: all settings come from the sampler.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::driver::Driver;
use cupti::search::Places;
use local::attach::{self, SPARE_FOLDERS};
use rustix::fs::Access;
use wire::probe::standby::FOLDER_VARIABLE;

use crate::collectors::CudaStart;
use crate::link::Addresses;
use crate::probe::Probe;
use crate::system;

/// How often the driver is asked whether CUDA has started, for as long as it has not.
const CUDA_POLL_PERIOD: Duration = Duration::from_millis(50);

/// Puts the process on standby, and returns one of the answers in [`attach`].
pub fn start(settings: &[u8]) -> i32 {
    let Some(driver) = Driver::loaded() else {
        return attach::NO_DRIVER;
    };
    let Some(folder) = choose_folder(settings) else {
        return attach::NO_FOLDER;
    };
    let places =
        Places::from_variables(|name| attach::variable(settings, name).map(OsString::from));
    let probe = Probe::attached(Addresses::attached(folder));

    // The driver tells only a library that the environment names, so this one has to ask.
    let asked_ns = monotonic_ns();
    if driver.has_started() {
        probe.cuda_has_started(CudaStart {
            places,
            since_ns: 0,
        });
        return attach::STARTED;
    }
    let is_waiting = system::spawn(c"gptui-attach", move || {
        let since_ns = wait_for_cuda(driver, asked_ns);
        probe.cuda_has_started(CudaStart { places, since_ns });
    });
    if is_waiting {
        attach::STARTED
    } else {
        attach::FAILED
    }
}

/// The first folder in which the process may make a socket.
fn choose_folder(settings: &[u8]) -> Option<PathBuf> {
    let given = attach::variable(settings, FOLDER_VARIABLE).map(PathBuf::from);
    let mut folders = given.into_iter().chain(SPARE_FOLDERS.map(PathBuf::from));
    folders.find(|folder| rustix::fs::access(folder, Access::WRITE_OK).is_ok())
}

/// Waits until CUDA has started, and returns the last time at which it had not.
fn wait_for_cuda(driver: Driver, mut not_yet_ns: u64) -> u64 {
    loop {
        std::thread::sleep(CUDA_POLL_PERIOD);
        let asked_ns = monotonic_ns();
        if driver.has_started() {
            return not_yet_ns;
        }
        not_yet_ns = asked_ns;
    }
}
