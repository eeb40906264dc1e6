//! The sampler's end of the control socket. Each client has a thread, so none holds up another or the recording.

use std::io::BufReader;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use wire::ProcessId;
use wire::{Batch, Event, Kind, Label};

use super::protocol::{self, Reply, Request, verb};
use crate::hub::Hub;
use crate::links::Origin;
use crate::ring;
use crate::runtime_dir::{Listener, RuntimeDir, SocketFile};
use crate::sinks::outlet::FromStd;

const MAX_CLIENTS: usize = 32;

/// How long a client may take over its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

const STATUS_TIMEOUT: Duration = Duration::from_millis(300);

/// How long the sampler stays, once the recording is over, for clients to take what they are owed.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);

/// What clients and the main thread tell each other.
#[derive(Default)]
pub struct Orders {
    pub ring: OnceLock<ring::Handle>,
    stop: AtomicBool,
    board: Mutex<Board>,
    changed: Condvar,
}

#[derive(Default)]
struct Board {
    status: Vec<String>,
    status_is_fresh: bool,
    /// The closing lines, once there are any.
    outcome: Option<Reply>,
    clients: usize,
}

impl Orders {
    pub fn stop_is_wanted(&self) -> bool {
        self.stop.load(Relaxed)
    }

    /// What `sampler status` shows from now on.
    pub fn post_status(&self, lines: Vec<String>) {
        let mut board = self.board();
        (board.status, board.status_is_fresh) = (lines, true);
        self.changed.notify_all();
    }

    /// The last one that was posted will do if the main thread is busy.
    fn status(&self) -> Reply {
        self.board().status_is_fresh = false;
        crate::signals::wake_main_thread();
        let waited = self.changed.wait_timeout_while(self.board(), STATUS_TIMEOUT, |board| !board.status_is_fresh);
        Reply { failed: false, lines: waited.unwrap_or_else(PoisonError::into_inner).0.status.clone() }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn snapshot(&self) -> Reply {
        let Some(ring) = self.ring.get() else {
            return Reply::failure("it keeps no ring to take a snapshot of. Start it with --ring 30s");
        };
        match ring.ask("sampler snapshot").recv() {
            Ok(Ok(path)) => {
                Reply { failed: false, lines: vec![std::path::absolute(&path).unwrap_or(path).display().to_string()] }
            }
            Ok(Err(error)) => Reply::failure(&error),
            Err(_) => Reply::failure("its recording has ended"),
        }
    }

    fn stop_and_wait(&self) -> Reply {
        self.stop.store(true, Relaxed);
        crate::signals::wake_main_thread();
        let board = self.changed.wait_while(self.board(), |board| board.outcome.is_none());
        let board = board.unwrap_or_else(PoisonError::into_inner);
        board.outcome.as_ref().map(|reply| Reply { lines: reply.lines.clone(), ..*reply }).unwrap_or_default()
    }
}

pub struct Control {
    pub name: String,
    pub orders: Arc<Orders>,
    /// Until it is served.
    listener: Option<Listener>,
    file: SocketFile,
}

impl Control {
    /// Takes the name. A sampler without one goes by its pid.
    pub fn claim(folder: &RuntimeDir, wanted: Option<&str>) -> Result<Self> {
        let pid = std::process::id();
        // Samplers in containers that share the folder can have the same pid.
        let fallbacks = (1..1000).map(|turn| if turn == 1 { pid.to_string() } else { format!("{pid}-{turn}") });
        let names: Vec<String> = wanted.map_or_else(|| fallbacks.collect(), |name| vec![name.to_owned()]);
        for name in &names {
            match folder.listen_privately(&format!("{name}{}", super::SUFFIX)) {
                Ok((listener, file)) => {
                    return Ok(Control { name: name.clone(), orders: Arc::default(), listener: Some(listener), file });
                }
                Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {}
                Err(error) => return Err(error).context(format!("cannot listen in {}", folder.path.display())),
            }
        }
        let name = &names[0];
        bail!("a sampler named {name} is running. End it with `sampler stop --name {name}`, or choose another --name")
    }

    pub fn serve(&mut self, hub: &Arc<Hub>) -> std::io::Result<()> {
        let Some(mut listener) = self.listener.take() else { return Ok(()) };
        let hub = hub.clone();
        let orders = self.orders.clone();
        let accept = move || {
            loop {
                crate::wait::until_readable([listener.socket.as_fd()], Listener::CHECK_PERIOD);
                match listener.socket.accept() {
                    Ok((socket, _)) => admit(socket, &hub, &orders),
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => drop(listener.restore()),
                    Err(_) => std::thread::sleep(FAREWELL_TIMEOUT),
                }
            }
        };
        std::thread::Builder::new().name("control".into()).spawn(accept).map(drop)
    }

    /// Frees the name first, so that whoever asked for the stop can use it again at once.
    pub fn close(self, lines: Vec<String>, is_complete: bool) {
        drop(self.file);
        let mut board = self.orders.board();
        board.outcome = Some(Reply { failed: !is_complete, lines });
        self.orders.changed.notify_all();
        let patience = FAREWELL_TIMEOUT + crate::links::time_to_drain();
        drop(self.orders.changed.wait_timeout_while(board, patience, |board| board.clients > 0));
    }
}

/// The socket's mode keeps others out already, except for the moment between making it and setting that.
fn admit(socket: UnixStream, hub: &Arc<Hub>, orders: &Arc<Orders>) {
    if !local::peer_of(&socket).is_some_and(|(_, uid)| uid == 0 || uid == rustix::process::geteuid().as_raw()) {
        return;
    }
    let client = Client::count(orders.clone());
    if orders.board().clients > MAX_CLIENTS {
        let refusal = format!("it already has {MAX_CLIENTS} clients. Close a viewer, or try again shortly");
        return drop(protocol::write(&socket, &Reply::failure(&refusal)));
    }
    let hub = hub.clone();
    let _ = std::thread::Builder::new().name("client".into()).spawn(move || client.answer(&socket, &hub));
}

/// Counts as a client for as long as it lives.
struct Client(Arc<Orders>);

impl Client {
    fn count(orders: Arc<Orders>) -> Self {
        orders.board().clients += 1;
        Client(orders)
    }

    fn answer(&self, socket: &UnixStream, hub: &Arc<Hub>) -> std::io::Result<()> {
        socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let request: Request = protocol::read(BufReader::new(socket))?;
        let reply = match request.verb {
            verb::STATUS => self.0.status(),
            verb::STOP => self.0.stop_and_wait(),
            verb::SNAPSHOT => self.0.snapshot(),
            verb::MARK => mark(hub, &request.text),
            verb::ATTACH => {
                let stream = Origin::Live(hub.clone()).open(true);
                protocol::write(socket, &Reply::default())?;
                return stream.send(FromStd(socket), request.text.parse().ok());
            }
            _ => Reply::failure("it is of an earlier release, and does not know this request. Restart it"),
        };
        protocol::write(socket, &reply)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.board().clients -= 1;
        self.0.changed.notify_all();
    }
}

fn mark(hub: &Hub, text: &str) -> Reply {
    let (mut batch, now) = (Batch::new(ProcessId::NODE), hub.clock.now());
    batch.push_labelled(Event { kind: Kind::Mark, start: now, end: now, ..Event::default() }, Label::new("", text));
    hub.lock().publish_events(batch);
    Reply { failed: false, lines: vec![format!("marked at {:.3} s", now as f64 / 1e9)] }
}
