//! Listens for probes, and gives each a thread.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wire::probe::Stop;

use super::connection::{Connection, ConnectionSettings};
use super::protocol;
use crate::hub::Hub;
use crate::system::runtime_dir::listener::Listener;
use crate::system::runtime_dir::watch::FolderWatch;
use crate::system::{sudo, thread, wait};

/// How many processes are recorded at one time.
pub(super) const MAX_CONNECTIONS: usize = 900;

/// How long a probe gets to hand over its last records.
const STOP_TIMEOUT: Duration = Duration::from_millis(700);

/// The thread that finds probes.
pub struct ProbeServer {
    /// A socket whose closing tells the thread to stop.
    stop_sender: UnixStream,
    thread: JoinHandle<()>,
}

impl ProbeServer {
    /// Serves the probes that connect to `listener`.
    pub fn listen(listener: Listener, settings: ConnectionSettings) -> io::Result<Self> {
        let watch = FolderWatch::new();
        watch.add(&listener.folder.path);
        Self::spawn(move |stop| accept_until(stop, listener, &watch, &Arc::new(settings)))
    }

    /// Starts the thread. `serve` serves probes until its socket becomes readable, and returns the
    /// connections that are left.
    pub(super) fn spawn(
        serve: impl FnOnce(&UnixStream) -> Vec<ConnectionHandle> + Send + 'static,
    ) -> io::Result<Self> {
        let (stop_sender, stop) = UnixStream::pair()?;
        let thread = thread::spawn("probes", move || stop_all(serve(&stop)))?;
        Ok(ProbeServer {
            stop_sender,
            thread,
        })
    }

    /// Asks the probes that are left for their last records, and returns when all have been
    /// published.
    pub fn stop(self) {
        drop(self.stop_sender);
        let _ = self.thread.join();
    }
}

/// A connection that is being served by a thread of its own.
pub(super) struct ConnectionHandle {
    pub pid: u32,
    socket: Arc<UnixStream>,
    was_cut_off: Arc<AtomicBool>,
    thread: JoinHandle<bool>,
}

impl ConnectionHandle {
    /// Starts serving a probe, if its user may be recorded. Root records anyone, and anyone records
    /// a root that has asked for it, as a container's does.
    pub fn serve(socket: UnixStream, settings: &Arc<ConnectionSettings>) -> Option<Self> {
        let local::Peer { pid, uid } = local::peer_of(&socket)?;
        if !sudo::is_root() && uid != 0 && uid != sudo::own_uid() {
            return None;
        }

        let socket = Arc::new(socket);
        let connection = Connection::new(socket.clone(), settings.clone(), pid as u32, uid);
        let was_cut_off = connection.was_cut_off.clone();
        let thread = thread::spawn("probe", move || connection.run()).ok()?;
        Some(ConnectionHandle {
            pid: pid as u32,
            socket,
            was_cut_off,
            thread,
        })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the connection's end, and says whether all that the probe sent made sense.
    pub fn join(self) -> bool {
        self.thread.join().unwrap_or(false)
    }
}

fn accept_until(
    stop: &UnixStream,
    mut listener: Listener,
    watch: &FolderWatch,
    settings: &Arc<ConnectionSettings>,
) -> Vec<ConnectionHandle> {
    let mut connections: Vec<ConnectionHandle> = Vec::new();
    loop {
        let sockets = [listener.socket.as_fd(), stop.as_fd()];
        wait::until_readable(
            sockets.into_iter().chain(watch.descriptor()),
            Listener::CHECK_PERIOD,
        );
        let must_stop = wait::until_readable([stop.as_fd()], Duration::ZERO);

        connections.retain(|connection| !connection.is_finished());
        // This happens on the way out too: a short program may have come and gone without being
        // accepted.
        let accepted = accept_waiting(&listener, &mut connections, settings);
        restore_folder(&mut listener, watch, &settings.hub);
        if must_stop {
            return connections;
        }

        if let Err(error) = accepted {
            settings.hub.warn_of_gap(&format!(
                "a process cannot be recorded for now: {error}. Raise `ulimit -n`"
            ));
            std::thread::sleep(STOP_TIMEOUT);
        }
    }
}

/// Accepts every probe that is waiting.
fn accept_waiting(
    listener: &Listener,
    connections: &mut Vec<ConnectionHandle>,
    settings: &Arc<ConnectionSettings>,
) -> io::Result<()> {
    loop {
        match listener.socket.accept() {
            Ok(_) if connections.len() >= MAX_CONNECTIONS => warn_of_overflow(&settings.hub),
            Ok((socket, _)) => connections.extend(ConnectionHandle::serve(socket, settings)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

/// Makes the runtime folder again if it has been cleaned, and warns: a process that started while
/// it was gone found no probe, and nothing else tells of that.
fn restore_folder(listener: &mut Listener, watch: &FolderWatch, hub: &Hub) {
    watch.clear();
    let outcome = listener.restore();
    let folder = listener.folder.path.display();
    match outcome {
        Ok(false) => return,
        Ok(true) => hub.warn_of_gap(&format!(
            "{folder} was cleaned, and has been made again. A process that started at that moment \
             is not recorded"
        )),
        Err(error) => hub.warn_of_gap(&format!(
            "{folder} was cleaned and cannot be made again ({error}), so new processes are not \
             recorded. Set GPTUI_DIR to a folder that the program leaves alone"
        )),
    }
    watch.add(&listener.folder.path);
}

pub(super) fn warn_of_overflow(hub: &Hub) {
    hub.warn_of_gap(&format!(
        "more than {MAX_CONNECTIONS} processes run at once; the rest are not recorded"
    ));
}

fn stop_all(connections: Vec<ConnectionHandle>) {
    for connection in &connections {
        protocol::send(&connection.socket, &Stop);
    }
    wait::until(STOP_TIMEOUT, || {
        connections.iter().all(ConnectionHandle::is_finished)
    });

    for connection in &connections {
        connection
            .was_cut_off
            .store(!has_hung_up(&connection.socket), Relaxed);
        // What has been sent can still be read.
        let _ = connection.socket.shutdown(Shutdown::Both);
    }
    for connection in connections {
        connection.join();
    }
}

fn has_hung_up(socket: &UnixStream) -> bool {
    let mut waiting = [PollFd::new(socket, PollFlags::RDHUP)];
    rustix::io::retry_on_intr(|| poll(&mut waiting, Some(&Timespec::default())))
        .is_ok_and(|ready| ready > 0)
}
