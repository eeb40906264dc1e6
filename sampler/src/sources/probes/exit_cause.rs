//! Asks the kernel why a probe has hung up without sending an end.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use local::Stat;

use crate::system::signals::REQUESTS_TO_END;

/// The time within which a process that is dying shows it.
const TIMEOUT: Duration = Duration::from_millis(200);

/// Whether the process was told to end, as `multiprocessing.Pool` tells its workers, or runs on
/// after an `exec`.
///
/// Linux shows a status until the parent has collected it. If the parent is quicker, the answer is
/// no.
pub fn is_known_to_be_no_crash(pid: u32) -> bool {
    let began = Instant::now();
    while let Some(process) = Stat::of(pid) {
        if process.exit_status != 0 {
            let signal = ExitStatus::from_raw(process.exit_status).signal();
            return signal.is_some_and(|signal| REQUESTS_TO_END.contains(&signal));
        }
        // A status of 0 proves nothing: it is also what another user's process shows.
        if !process.runs_a_program() {
            return false;
        }
        if began.elapsed() > TIMEOUT {
            return true;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    false
}
