//! Chooses between the two forms of [`Host`].

use super::host::{Host, Mode};
use super::library::Library;
use super::newer_host::NewerHost;
use super::older_host::OlderHost;
use super::refusal::Refusal;

/// Opens the host that knows the metrics of `chip`. It needs no GPU.
pub fn open_host(library: Library, chip: &str, mode: Mode) -> Result<Box<dyn Host>, Refusal> {
    if mode == Mode::Sampled {
        library.check_sampling()?;
    } else if !library.has_range_profiler() {
        return Ok(Box::new(OlderHost::new(library, chip)?));
    }
    Ok(Box::new(NewerHost::new(library, chip, mode, Vec::new())?))
}
