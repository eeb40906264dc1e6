//! The sampler's end of the control socket. Each client has a thread, so none holds up another or
//! the recording.

use std::io::{self, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::{Condvar, Mutex};
use wire::{Batch, Event, Kind, Label, ProcessId};

use super::protocol::{self, Reply, Request, SOCKET_SUFFIX, Verb};
use crate::hub::Hub;
use crate::sinks::byte_writer::FromStd;
use crate::sinks::links::{self, Origin};
use crate::sinks::ring::RingHandle;
use crate::system::runtime_dir::RuntimeDir;
use crate::system::runtime_dir::listener::{Listener, SocketFile};
use crate::system::{signals, sudo, thread, wait};

const MAX_CLIENTS: usize = 32;

/// How long a client may take over its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a client waits for the main thread to post a fresh status.
const STATUS_TIMEOUT: Duration = Duration::from_millis(300);

/// How long the sampler stays, once the recording is over, for clients to take their replies.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// How long to wait after a failure to accept, such as a lack of descriptors.
const ACCEPT_RETRY_PERIOD: Duration = Duration::from_millis(500);

/// What clients and the main thread tell each other.
#[derive(Default)]
pub struct ControlState {
    /// The ring, if the recording has one.
    pub ring: OnceLock<RingHandle>,
    is_stop_requested: AtomicBool,
    posted: Mutex<Posted>,
    /// Signalled whenever `posted` changes.
    changed: Condvar,
}

#[derive(Default)]
struct Posted {
    status: Vec<String>,
    /// Whether the status was posted after the last request for it.
    is_status_fresh: bool,
    /// The closing lines, once there are any.
    outcome: Option<Reply>,
    client_count: usize,
}

impl ControlState {
    pub fn is_stop_requested(&self) -> bool {
        self.is_stop_requested.load(Relaxed)
    }

    /// Sets what `sampler status` shows from now on.
    pub fn post_status(&self, lines: Vec<String>) {
        let mut posted = self.posted.lock();
        posted.status = lines;
        posted.is_status_fresh = true;
        self.changed.notify_all();
    }

    /// Asks the main thread for the status. If that thread is busy, the last one that it posted
    /// will do.
    fn status(&self) -> Reply {
        let mut posted = self.posted.lock();
        posted.is_status_fresh = false;
        signals::wake_main_thread();
        self.changed.wait_while_for(
            &mut posted,
            |posted| !posted.is_status_fresh,
            STATUS_TIMEOUT,
        );
        Reply::success(posted.status.clone())
    }

    fn snapshot(&self) -> Reply {
        let Some(ring) = self.ring.get() else {
            return Reply::failure(
                "it keeps no ring to take a snapshot of. Start it with --ring 30s",
            );
        };
        match ring.request_snapshot("sampler snapshot").recv() {
            Ok(Ok(path)) => {
                let path = std::path::absolute(&path).unwrap_or(path);
                Reply::success(vec![path.display().to_string()])
            }
            Ok(Err(error)) => Reply::failure(&error),
            Err(_) => Reply::failure("its recording has ended"),
        }
    }

    fn stop_and_wait(&self) -> Reply {
        self.is_stop_requested.store(true, Relaxed);
        signals::wake_main_thread();
        let mut posted = self.posted.lock();
        self.changed
            .wait_while(&mut posted, |posted| posted.outcome.is_none());
        posted.outcome.clone().unwrap_or_default()
    }
}

pub struct ControlServer {
    /// The name by which clients choose this sampler.
    pub name: String,
    pub state: Arc<ControlState>,
    /// The socket, until a thread takes it over to serve it.
    listener: Option<Listener>,
    file: SocketFile,
}

impl ControlServer {
    /// Takes the wanted name. A sampler without one goes by its pid.
    pub fn claim(folder: &RuntimeDir, wanted: Option<&str>) -> Result<Self> {
        let names = match wanted {
            Some(name) => vec![name.to_owned()],
            None => default_names(),
        };
        for name in &names {
            match Listener::for_own_user(folder, &format!("{name}{SOCKET_SUFFIX}")) {
                Ok((listener, file)) => {
                    return Ok(ControlServer {
                        name: name.clone(),
                        state: Arc::default(),
                        listener: Some(listener),
                        file,
                    });
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => {
                    return Err(error)
                        .context(format!("cannot listen in {}", folder.path.display()));
                }
            }
        }
        let name = &names[0];
        bail!(
            "a sampler named {name} is running. End it with `sampler stop --name {name}`, or \
                choose \
             another --name"
        )
    }

    /// Starts answering clients.
    pub fn serve(&mut self, hub: &Arc<Hub>) -> io::Result<()> {
        let Some(listener) = self.listener.take() else {
            return Ok(());
        };
        let hub = hub.clone();
        let state = self.state.clone();
        thread::spawn("control", move || accept_forever(listener, &hub, &state))?;
        Ok(())
    }

    /// Gives the closing lines to the clients that wait for them, and waits a moment for all to
    /// leave.
    pub fn close(self, lines: Vec<String>, is_complete: bool) {
        // The name is freed first, so that whoever asked for the stop can use it again at once.
        drop(self.file);

        let mut posted = self.state.posted.lock();
        posted.outcome = Some(Reply {
            failed: !is_complete,
            lines,
        });
        self.state.changed.notify_all();
        let timeout = DRAIN_TIMEOUT + links::time_to_drain();
        self.state
            .changed
            .wait_while_for(&mut posted, |posted| posted.client_count > 0, timeout);
    }
}

/// The pid, and then others after it: samplers in containers that share the folder can have the
/// same pid.
fn default_names() -> Vec<String> {
    let pid = std::process::id();
    let mut names = vec![pid.to_string()];
    names.extend((2..1000).map(|number| format!("{pid}-{number}")));
    names
}

fn accept_forever(mut listener: Listener, hub: &Arc<Hub>, state: &Arc<ControlState>) {
    loop {
        wait::until_readable([listener.socket.as_fd()], Listener::CHECK_PERIOD);
        match listener.socket.accept() {
            Ok((socket, _)) => admit(socket, hub, state),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let _ = listener.restore();
            }
            Err(_) => std::thread::sleep(ACCEPT_RETRY_PERIOD),
        }
    }
}

/// Gives a client a thread, if it is this user's or root's. The socket's mode keeps others out
/// already, except for the moment between making the socket and setting that.
fn admit(socket: UnixStream, hub: &Arc<Hub>, state: &Arc<ControlState>) {
    let is_trusted =
        local::peer_of(&socket).is_some_and(|peer| peer.uid == 0 || peer.uid == sudo::own_uid());
    if !is_trusted {
        return;
    }

    let client = Client::new(state.clone());
    if state.posted.lock().client_count > MAX_CLIENTS {
        let refusal =
            format!("it already has {MAX_CLIENTS} clients. Close a viewer, or try again shortly");
        let _ = protocol::write(&socket, &Reply::failure(&refusal));
        return;
    }
    let hub = hub.clone();
    let _ = thread::spawn("client", move || client.answer(&socket, &hub));
}

/// A client that is being served. It is counted for as long as this lives.
struct Client {
    state: Arc<ControlState>,
}

impl Client {
    fn new(state: Arc<ControlState>) -> Self {
        state.posted.lock().client_count += 1;
        Client { state }
    }

    fn answer(&self, socket: &UnixStream, hub: &Arc<Hub>) -> io::Result<()> {
        socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let request: Request = protocol::read(BufReader::new(socket))?;
        let reply = match request.verb() {
            Some(Verb::Status) => self.state.status(),
            Some(Verb::Stop) => self.state.stop_and_wait(),
            Some(Verb::Snapshot) => self.state.snapshot(),
            Some(Verb::Mark) => mark(hub, &request.text),
            Some(Verb::Attach) => return attach(socket, hub, request.text.parse().ok()),
            None => Reply::failure(
                "it is of an earlier release, and does not know this request. Restart it",
            ),
        };
        protocol::write(socket, &reply)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.state.posted.lock().client_count -= 1;
        self.state.changed.notify_all();
    }
}

/// Sends the recording from now on, after an empty reply.
fn attach(socket: &UnixStream, hub: &Arc<Hub>, budget: Option<u64>) -> io::Result<()> {
    let stream = Origin::Live(hub.clone()).open_from_now();
    protocol::write(socket, &Reply::default())?;
    stream.send(&mut FromStd(socket), budget)
}

fn mark(hub: &Hub, text: &str) -> Reply {
    let now = hub.clock.now();
    let mut batch = Batch::new(ProcessId::NODE);
    batch.push_labelled(
        Event {
            kind: Kind::Mark,
            start: now,
            end: now,
            ..Event::default()
        },
        Label::new("", text),
    );
    hub.lock().publish_events(batch);
    Reply::success(vec![format!("marked at {:.3} s", now as f64 / 1e9)])
}
