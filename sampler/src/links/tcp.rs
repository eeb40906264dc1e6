//! Serves viewers over TCP. Each has a thread and a stream of its own, and nothing that it sends is obeyed.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use link::noise::Sealer;
use link::{DEFAULT_PORT, DENIED, FULL, HELLO, Key};
use rustix::net::{RecvFlags, recv};

use super::pipe::{Counted, STALL_TIMEOUT};
use super::{LinkOptions, Origin};
use crate::hub::Tally;
use crate::report;
use crate::sinks::outlet::{FromStd, Outlet};
use crate::sinks::{Closing, Sink};

const MAX_CONNECTIONS: usize = 16;

/// A connection that has not shown for this long that it is a viewer gives its place up to a new one.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// A viewer that takes nothing for this long is dropped. It can come back.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// At the end of a recording, how long viewers get to take what they are owed.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(700);

pub struct Listener {
    socket: TcpListener,
    key: Option<Key>,
    is_for_own_user: bool,
}

impl Listener {
    pub fn bind(address: &str, options: &LinkOptions) -> Result<Self> {
        let key = options.key.as_deref().map(Key::read).transpose()?;
        let resolved = resolve(address).map_err(|mistake| anyhow!("--listen {address}: {mistake}"))?;
        if !resolved.ip().to_canonical().is_loopback() && key.is_none() && !options.insecure {
            bail!(
                "--listen {address} would let anyone on the network read the recording. Add --key FILE \
                 (from `sampler keygen FILE`) or --insecure, or use `gptui ssh://HOST`, which needs no port"
            );
        }
        let socket = TcpListener::bind(resolved).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!("{resolved} is in use. See `sampler status`, or choose another port"),
            _ => anyhow!("cannot listen on {resolved}: {error}. Use an address of this machine, and a port from 1024"),
        })?;
        let bound = socket.local_addr()?;
        let target = if bound.ip().is_unspecified() { format!("HOST:{}", bound.port()) } else { bound.to_string() };
        let with_key = if key.is_some() { " --key FILE" } else { "" };
        report::say(&format!("listening on {bound}; watch with: gptui tcp://{target}{with_key}"));
        Ok(Listener { socket, is_for_own_user: key.is_none() && !options.insecure, key })
    }

    pub fn start(self, origin: &Origin, budget: Option<u64>) -> io::Result<Box<dyn Sink>> {
        let (address, origin, key) = (self.socket.local_addr()?, origin.clone(), self.key);
        let server = Arc::new(Server {
            address,
            origin,
            key,
            is_for_own_user: self.is_for_own_user,
            budget,
            connections: Mutex::default(),
            sent: Arc::default(),
        });
        let accepting = server.clone();
        let accept = move || {
            for socket in self.socket.incoming() {
                // Out of descriptors or threads, perhaps; trying again at once would not help.
                if socket.and_then(|socket| accepting.admit(socket)).is_err() {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
        };
        std::thread::Builder::new().name("listen".into()).spawn(accept)?;
        Ok(Box::new(server))
    }
}

fn resolve(address: &str) -> Result<SocketAddr, String> {
    let (host, port) = quantity::host_and_port(address, DEFAULT_PORT)?;
    let found = (host.trim_matches(['[', ']']), port).to_socket_addrs().ok().and_then(|mut found| found.next());
    found.ok_or_else(|| format!("write a port such as {DEFAULT_PORT}, or an address of this machine and a port"))
}

struct Server {
    address: SocketAddr,
    origin: Origin,
    key: Option<Key>,
    /// Without a key, every user of this machine could otherwise watch through loopback.
    is_for_own_user: bool,
    budget: Option<u64>,
    /// Oldest first. Each lives as long as its thread.
    connections: Mutex<Vec<Weak<Connection>>>,
    sent: Arc<AtomicU64>,
}

struct Connection {
    socket: TcpStream,
    /// When it last showed that it is a viewer.
    greeted: Mutex<Option<Instant>>,
    /// Until then, what comes in belongs to the handshake.
    is_streaming: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connection {
    fn is_viewer(&self) -> bool {
        lock(&self.greeted).is_some_and(|at| at.elapsed() < GREETING_TIMEOUT)
    }

    /// Takes what has come in, without waiting. Returns `false` once the other end has closed.
    fn listen(&self) -> bool {
        let mut bytes = [0; 4096];
        let received = recv(&self.socket, &mut bytes, RecvFlags::DONTWAIT);
        if received.is_ok_and(|(length, _)| bytes[..length].ends_with(HELLO)) {
            *lock(&self.greeted) = Some(Instant::now());
        }
        matches!(received, Ok((1.., _)) | Err(rustix::io::Errno::AGAIN))
    }
}

impl Write for &Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_streaming.load(Relaxed) {
            self.listen();
        }
        (&self.socket).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Read for &Connection {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&self.socket).read(bytes)
    }
}

impl Server {
    fn connections(&self) -> Vec<Arc<Connection>> {
        let mut connections = lock(&self.connections);
        connections.retain(|connection| connection.strong_count() > 0);
        connections.iter().filter_map(Weak::upgrade).collect()
    }

    /// A stranger's thread is gone before another starts, so a flood of connections costs no more than a few.
    fn admit(self: &Arc<Self>, mut socket: TcpStream) -> io::Result<()> {
        if self.is_for_own_user && !super::local_user::is_trusted(&socket) {
            return socket.write_all(DENIED).or(Ok(()));
        }
        let mut connections = self.connections();
        if connections.len() >= MAX_CONNECTIONS {
            let Some(stranger) = connections.iter().position(|connection| !connection.is_viewer()) else {
                return socket.write_all(FULL).or(Ok(()));
            };
            let stranger = connections.swap_remove(stranger);
            let _ = stranger.socket.shutdown(Shutdown::Both);
            wait_until(GREETING_TIMEOUT, || Arc::strong_count(&stranger) == 1);
        }
        let (server, connection) =
            (self.clone(), Arc::new(Connection { socket, greeted: Mutex::new(None), is_streaming: false.into() }));
        lock(&self.connections).push(Arc::downgrade(&connection));
        std::thread::Builder::new().name("viewer".into()).spawn(move || server.serve(&connection)).map(drop)
    }

    fn serve(&self, connection: &Connection) -> io::Result<()> {
        connection.socket.set_nodelay(true)?;
        connection.socket.set_read_timeout(Some(GREETING_TIMEOUT))?;
        connection.socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let out: Box<dyn Outlet> = match &self.key {
            Some(key) => {
                let sealer = Sealer::accept(connection, key)?;
                *lock(&connection.greeted) = Some(Instant::now());
                Box::new(FromStd(sealer))
            }
            None => Box::new(FromStd(connection)),
        };
        connection.is_streaming.store(true, Relaxed);
        self.origin.open(true).send(Counted { out, bytes: self.sent.clone() }, self.budget)?;
        // Closing with greetings unread would reset the connection, and the end of the stream could be lost.
        connection.socket.shutdown(Shutdown::Write)?;
        wait_until(WRITE_TIMEOUT, || !connection.listen());
        Ok(())
    }
}

fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

impl Sink for Arc<Server> {
    fn describe(&self) -> String {
        let viewers = self.connections().iter().filter(|connection| connection.is_viewer()).count() as u64;
        format!("link: tcp://{}, {}", self.address, report::count(viewers, "viewer", "viewers"))
    }

    /// Only a viewer that is still taking bytes is waited for at length, and only while the link is meant to be slow.
    fn finish(self: Box<Self>, _: &Tally) -> Closing {
        let is_slow = self.budget.is_some() || !matches!(self.origin, Origin::Live(_));
        loop {
            let (before, patience) = (self.sent.load(Relaxed), if is_slow { STALL_TIMEOUT } else { FAREWELL_TIMEOUT });
            let is_done = wait_until(patience, || self.connections().is_empty());
            let is_heard = || self.connections().iter().any(|connection| connection.is_viewer());
            let is_copying = matches!(&self.origin, Origin::Whole(_, stop) if !stop.load(Relaxed)) && is_heard();
            if is_done || !(is_copying || is_slow && self.sent.load(Relaxed) > before) {
                let sent = format!("sent {} to viewers on {}", report::size(self.sent.load(Relaxed)), self.address);
                return Closing { lines: vec![sent], failed: false, has_written: self.sent.load(Relaxed) > 0 };
            }
        }
    }
}
