//! `--replay`: wires a saved trace to the links.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};

use super::outputs::{self, ClosingReport};
use crate::cli::Options;
use crate::hub::{Clock, Hub, Tally};
use crate::sinks::links::{self, Origin};
use crate::sources::replay::{self, Player};
use crate::system::signals;

const VIEWER_POLL_PERIOD: Duration = Duration::from_millis(50);

pub fn run(options: &Options, path: &Path) -> Result<ExitCode> {
    let header =
        replay::first_header(path).with_context(|| format!("cannot replay {}", path.display()))?;
    let links = outputs::open_links(options)?;
    let position_ns = Arc::new(AtomicU64::new(header.begin_ns));
    let hub = Hub::new(Clock::start(), header);
    let must_stop = Arc::<AtomicBool>::default();
    for signal in signals::ENDING {
        signal_hook::flag::register(signal, must_stop.clone())?;
    }

    // With `--speed max` there is no pace to keep, so the links copy the file by themselves.
    let speed = options.links.speed.unwrap_or(1.0);
    let origin = if speed.is_finite() {
        Origin::Replay {
            hub: hub.clone(),
            position_ns: position_ns.clone(),
        }
    } else {
        Origin::File {
            path: path.into(),
            must_stop: must_stop.clone(),
        }
    };
    let sinks = links.start(&origin)?;
    while !links::has_had_viewer() && !must_stop.load(Relaxed) {
        std::thread::sleep(VIEWER_POLL_PERIOD);
    }
    if speed.is_finite() {
        Player::new(&hub, &position_ns, speed, &must_stop).play(path)?;
        hub.close();
    }

    let mut report = ClosingReport::new(options.quiet);
    report.finish_sinks(sinks, &Tally::default());
    Ok(report.outcome().exit_code())
}
