//! Sources that are alive: TCP, ssh, a serial line and a file that grows. `docs/live.md` describes
//! them.

mod connection;
pub mod console;
mod file;
mod handle;
mod options;
mod pipe;
mod port;
mod serial;
pub mod shell;
mod ssh;
mod tcp;

use std::path::Path;

use anyhow::{Result, bail};
use trace::Feed;

use connection::{Arrival, Link, RETRY_PERIOD, ReconnectError};
pub use file::follow_file;
pub use handle::{LinkGuard, SourceHandle, ending_signals};
pub use options::{LinkOptions, Scheme, arguments};

/// Opens the link that `path` names, and returns once the other end has answered, if it can answer.
/// It gives `None` for a source that is no link.
pub fn connect(
    path: &Path,
    options: &LinkOptions,
    handle: &SourceHandle,
) -> Result<Option<Box<dyn Link>>> {
    let scheme = Scheme::of(path, options);
    options.check(scheme, handle.has_screen())?;
    let text = path.to_string_lossy();
    let link: Box<dyn Link> = match scheme {
        Some(Scheme::Tcp) => Box::new(tcp::Tcp::connect(&text, options)?),
        Some(Scheme::Ssh) => Box::new(ssh::Ssh::connect(&text, options, handle.has_screen())?),
        Some(Scheme::Serial) => Box::new(serial::Serial::open(path, options.baud())?),
        Some(Scheme::Console) => Box::new(pipe::Pipe::of(std::io::stdin())),
        None if text.contains("://") && !path.exists() => {
            bail!("{text}: links start with tcp:// or ssh://")
        }
        None => return Ok(None),
    };
    handle.set_live(link.is_live());
    handle.set_linked(true);
    Ok(Some(link))
}

/// Feeds in all that comes over a link, until the recording ends or the user leaves. Then it closes
/// the link.
pub fn follow(mut link: Box<dyn Link>, handle: &SourceHandle, feed: &mut Feed) -> Result<()> {
    let outcome = relay(&mut *link, handle, feed);
    for line in link.close(feed.view().facts().closed) {
        handle.tell_afterwards(line);
    }
    drop(link);
    handle.set_linked(false);
    outcome
}

fn relay(link: &mut dyn Link, handle: &SourceHandle, feed: &mut Feed) -> Result<()> {
    while !handle.stop_requested() {
        match link.read(handle) {
            Arrival::Bytes(bytes) if bytes.is_empty() => {}
            Arrival::Bytes(bytes) => {
                feed.push(&bytes)?;
                handle.set_trouble(None);
                let view = feed.view();
                if view.health().other_recording_frames > 0 {
                    handle.give_up(
                        "another recording has begun there; start gptui again to watch it",
                    );
                }
                if view.facts().closed && link.is_live() {
                    break;
                }
            }
            Arrival::Broken(why) => reconnect(link, handle, &why),
            Arrival::End => break,
        }
    }
    Ok(())
}

/// Tries to make a broken link again, until that works, cannot work, or the user leaves.
fn reconnect(link: &mut dyn Link, handle: &SourceHandle, why: &str) {
    handle.set_trouble(Some(format!("{why}; reconnecting")));
    while !handle.stop_requested() {
        std::thread::sleep(RETRY_PERIOD);
        match link.reconnect() {
            Ok(()) => return,
            Err(ReconnectError::Permanent(why)) => handle.give_up(&why),
            Err(ReconnectError::Refused(why)) if !handle.has_screen() => handle.give_up(&why),
            Err(ReconnectError::Temporary(why) | ReconnectError::Refused(why)) => {
                handle.set_trouble(Some(format!("{why}; trying again")));
            }
        }
    }
}
