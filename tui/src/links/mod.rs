//! Sources that are alive: TCP, ssh and a serial line. `docs/live.md` describes them.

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
use std::time::Duration;

use anyhow::{Result, bail};
use trace::Feed;

pub use file::follow_file;
pub use handle::{LinkGuard, SourceHandle, ending_signals};
pub use options::{LinkOptions, arguments};

/// How long a read may wait, and so how soon a link notices that the user has left.
const READ_TIMEOUT: Duration = Duration::from_millis(100);

const RETRY_PERIOD: Duration = Duration::from_millis(500);

pub enum Arrival {
    /// Empty if nothing came in time.
    Bytes(Vec<u8>),
    /// With the reason.
    Broken(String),
    /// The other end has sent all that it has.
    Over,
}

/// Why a link could not be made again.
pub enum Setback {
    ForNow(String),
    /// Nothing listens there any more, which a tunnel that is down can cause too.
    Refused(String),
    ForGood(String),
}

pub trait Link: Send {
    fn read(&mut self, handle: &SourceHandle) -> Arrival;

    fn reconnect(&mut self) -> Result<(), Setback>;

    /// Whether it gives a recording as that is made, and not a file.
    fn is_live(&self) -> bool {
        true
    }

    /// Returns what the user should know about what goes on without us.
    fn leave(&mut self, _has_ended: bool) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Tcp,
    Ssh,
    Serial,
    /// Frames from a `gptui --console` that has started us.
    Console,
}

impl Scheme {
    pub fn of(path: &Path, options: &LinkOptions) -> Option<Self> {
        let text = path.to_string_lossy();
        let schemes = [
            (options.on_console, Scheme::Console),
            (text.starts_with("tcp://"), Scheme::Tcp),
            (text.starts_with("ssh://"), Scheme::Ssh),
            (port::is_port(path) || options.baud.is_some() || options.console, Scheme::Serial),
        ];
        schemes.into_iter().find_map(|(is_it, scheme)| is_it.then_some(scheme))
    }
}

/// `None` for a source that is no link. Returns once the other end has answered, if it can answer.
pub fn connect(path: &Path, options: &LinkOptions, handle: &SourceHandle) -> Result<Option<Box<dyn Link>>> {
    let (scheme, text) = (Scheme::of(path, options), path.to_string_lossy());
    options.check(scheme, handle.has_screen())?;
    let link: Box<dyn Link> = match scheme {
        Some(Scheme::Tcp) => Box::new(tcp::Tcp::connect(&text, options)?),
        Some(Scheme::Ssh) => Box::new(ssh::Ssh::connect(&text, options, handle.has_screen())?),
        Some(Scheme::Serial) => Box::new(serial::Serial::open(path, options.baud())?),
        Some(Scheme::Console) => Box::new(pipe::Pipe::of(std::io::stdin())),
        None if text.contains("://") && !path.exists() => bail!("{text}: links start with tcp:// or ssh://"),
        None => return Ok(None),
    };
    handle.set_live(link.is_live());
    handle.set_linked(true);
    Ok(Some(link))
}

/// Takes in all that comes, until the recording ends or the user leaves.
pub fn follow(mut link: Box<dyn Link>, handle: &SourceHandle, feed: &mut Feed) -> Result<()> {
    let outcome = relay(&mut *link, handle, feed);
    link.leave(feed.view().facts().closed).into_iter().for_each(|line| handle.tell_afterwards(line));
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
                    handle.give_up("another recording has begun there; start gptui again to watch it");
                }
                if view.facts().closed && link.is_live() {
                    break;
                }
            }
            Arrival::Broken(why) => restore(link, handle, &why),
            Arrival::Over => break,
        }
    }
    Ok(())
}

fn restore(link: &mut dyn Link, handle: &SourceHandle, why: &str) {
    handle.set_trouble(Some(format!("{why}; reconnecting")));
    while !handle.stop_requested() {
        std::thread::sleep(RETRY_PERIOD);
        match link.reconnect() {
            Ok(()) => return,
            Err(Setback::ForGood(why)) => handle.give_up(&why),
            Err(Setback::Refused(why)) if !handle.has_screen() => handle.give_up(&why),
            Err(Setback::ForNow(why) | Setback::Refused(why)) => {
                handle.set_trouble(Some(format!("{why}; trying again")))
            }
        }
    }
}
