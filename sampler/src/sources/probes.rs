//! Listens for probes, and gives each a thread.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wire::probe::{Start, Stop};

use super::capture::CaptureRange;
use super::connection::{self, Connection};
use super::node::Discovery;
use crate::hub::Hub;
use crate::runtime_dir::{FolderWatch, Listener};
use crate::wait;

/// Processes that are recorded at one time.
pub(super) const MAX_CONNECTIONS: usize = 900;

/// How long a probe gets to hand over its last records.
const STOP_TIMEOUT: Duration = Duration::from_millis(700);

/// What every connection shares.
pub struct Setup {
    pub hub: Arc<Hub>,
    pub discovery: Arc<Discovery>,
    pub start: Start,
    pub capture_range: Option<CaptureRange>,
    /// Whether CUPTI could crash a process of this uid.
    pub is_unsafe_for: Box<dyn Fn(u32) -> bool + Send + Sync>,
}

pub struct Probes {
    /// Closing it wakes the listening thread.
    alarm: UnixStream,
    thread: JoinHandle<()>,
}

pub(super) struct Served {
    pub pid: u32,
    socket: Arc<UnixStream>,
    was_cut_off: Arc<AtomicBool>,
    thread: JoinHandle<bool>,
}

impl Served {
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for its end, and says whether all that it sent made sense.
    pub fn was_readable(self) -> bool {
        self.thread.join().unwrap_or(false)
    }
}

impl Probes {
    pub fn listen(listener: Listener, setup: Setup) -> std::io::Result<Self> {
        let watch = FolderWatch::new();
        watch.add(&listener.folder.path);
        Self::spawn(move |woken| accept_until(listener, &watch, woken, &Arc::new(setup)))
    }

    /// `gather` serves probes until its socket becomes readable, and returns those that are left.
    pub(super) fn spawn(gather: impl FnOnce(&UnixStream) -> Vec<Served> + Send + 'static) -> std::io::Result<Self> {
        let (alarm, woken) = UnixStream::pair()?;
        let serve = move || stop_all(gather(&woken));
        Ok(Probes { alarm, thread: std::thread::Builder::new().name("probes".into()).spawn(serve)? })
    }

    /// Asks the probes that are left for their last records, and returns when all have been published.
    pub fn stop(self) {
        drop(self.alarm);
        let _ = self.thread.join();
    }
}

fn accept_until(mut listener: Listener, watch: &FolderWatch, woken: &UnixStream, setup: &Arc<Setup>) -> Vec<Served> {
    let mut served: Vec<Served> = Vec::new();
    loop {
        let sockets = [listener.socket.as_fd(), woken.as_fd()];
        wait::until_readable(sockets.into_iter().chain(watch.descriptor()), Listener::CHECK_PERIOD);
        let must_stop = wait::until_readable([woken.as_fd()], Duration::ZERO);
        served.retain(|served| !served.thread.is_finished());
        // Also on the way out: a short program may have come and gone without being accepted.
        let failure = loop {
            match listener.socket.accept() {
                Ok((socket, _)) if served.len() < MAX_CONNECTIONS => served.extend(serve(socket, setup)),
                Ok(_) => note_overflow(&setup.hub),
                Err(error) => break error,
            }
        };
        restore_folder(&mut listener, watch, &setup.hub);
        if must_stop {
            return served;
        }
        if failure.kind() != std::io::ErrorKind::WouldBlock {
            setup.hub.warn_of_gap(&format!("a process cannot be recorded for now: {failure}. Raise `ulimit -n`"));
            std::thread::sleep(STOP_TIMEOUT);
        }
    }
}

/// A process that starts while the folder is gone finds no probe, and nothing tells of it.
fn restore_folder(listener: &mut Listener, watch: &FolderWatch, hub: &Hub) {
    watch.clear();
    let outcome = listener.restore();
    let folder = listener.folder.path.display();
    match outcome {
        Ok(false) => return,
        Ok(true) => hub.warn_of_gap(&format!(
            "{folder} was cleaned, and has been made again. A process that started at that moment is not recorded"
        )),
        Err(error) => hub.warn_of_gap(&format!(
            "{folder} was cleaned and cannot be made again ({error}), so new processes are not recorded. \
             Set GPTUI_DIR to a folder that the program leaves alone"
        )),
    }
    watch.add(&listener.folder.path);
}

pub(super) fn note_overflow(hub: &Hub) {
    hub.warn_of_gap(&format!("more than {MAX_CONNECTIONS} processes run at once; the rest are not recorded"));
}

/// Root records anyone, and anyone records a root that has asked for it, as a container's does.
pub(super) fn serve(socket: UnixStream, setup: &Arc<Setup>) -> Option<Served> {
    let (pid, uid) = local::peer_of(&socket)?;
    let own_uid = rustix::process::geteuid();
    if !own_uid.is_root() && uid != 0 && uid != own_uid.as_raw() {
        return None;
    }
    let socket = Arc::new(socket);
    let connection = Connection::new(socket.clone(), setup.clone(), pid as u32, uid);
    let was_cut_off = connection.was_cut_off.clone();
    let thread = std::thread::Builder::new().name("probe".into()).spawn(move || connection.run()).ok()?;
    Some(Served { pid: pid as u32, socket, was_cut_off, thread })
}

fn stop_all(served: Vec<Served>) {
    served.iter().for_each(|served| connection::send(&served.socket, &Stop));
    let deadline = Instant::now() + STOP_TIMEOUT;
    while served.iter().any(|served| !served.thread.is_finished()) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    for served in &served {
        served.was_cut_off.store(!has_hung_up(&served.socket), Relaxed);
        // What has been sent can still be read.
        let _ = served.socket.shutdown(Shutdown::Both);
    }
    served.into_iter().for_each(|served| _ = served.thread.join());
}

fn has_hung_up(socket: &UnixStream) -> bool {
    let mut waiting = [PollFd::new(socket, PollFlags::RDHUP)];
    rustix::io::retry_on_intr(|| poll(&mut waiting, Some(&Timespec::default()))).is_ok_and(|ready| ready > 0)
}
