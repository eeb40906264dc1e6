//! Serves viewers over TCP. Each has a thread and a stream of its own, and nothing that it sends is
//! obeyed.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use link::noise::Sealer;
use link::{DEFAULT_PORT, DENIED, FULL, HELLO, Key};
use parking_lot::Mutex;
use rustix::net::{RecvFlags, recv};

use super::local_user;
use super::options::LinkOptions;
use super::pipe::STALL_TIMEOUT;
use super::stream::Origin;
use crate::hub::Tally;
use crate::sinks::byte_writer::{ByteWriter, Counted, FromStd};
use crate::sinks::{Closing, Sink};
use crate::system::{messages, thread, wait};

const MAX_CONNECTIONS: usize = 16;

/// A connection that has not shown for this long that it is a viewer gives its place up to a new
/// one.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// A viewer that takes nothing for this long is dropped. The viewer can come back.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// At the end of a recording, how long viewers get to take the rest of their streams.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(700);

/// A socket that listens, and accepts nobody yet.
pub struct Listener {
    socket: TcpListener,
    access: Access,
}

/// Who may watch.
enum Access {
    /// Viewers that have this key, with which the stream is encrypted too.
    WithKey(Key),
    /// The sampler's own user and root. Every user of this machine can connect to loopback.
    OwnUser,
    Anyone,
}

impl Listener {
    pub fn bind(address: &str, options: &LinkOptions) -> Result<Self> {
        let access = match &options.key {
            Some(path) => Access::WithKey(Key::read(path)?),
            None if options.insecure => Access::Anyone,
            None => Access::OwnUser,
        };
        let resolved =
            resolve(address).map_err(|mistake| anyhow!("--listen {address}: {mistake}"))?;
        if matches!(access, Access::OwnUser) && !resolved.ip().to_canonical().is_loopback() {
            bail!(
                "--listen {address} would let anyone on the network read the recording. Add --key \
                 FILE (from `sampler keygen FILE`) or --insecure, or use `gptui ssh://HOST`, which \
                 needs no port"
            );
        }

        let socket = match TcpListener::bind(resolved) {
            Ok(socket) => socket,
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                bail!("{resolved} is in use. See `sampler status`, or choose another port")
            }
            Err(error) => bail!(
                "cannot listen on {resolved}: {error}. Use an address of this machine, and a port \
                 from 1024"
            ),
        };

        let bound = socket.local_addr()?;
        let target = if bound.ip().is_unspecified() {
            format!("HOST:{}", bound.port())
        } else {
            bound.to_string()
        };
        let with_key = if options.key.is_some() {
            " --key FILE"
        } else {
            ""
        };
        messages::say(&format!(
            "listening on {bound}; watch with: gptui tcp://{target}{with_key}"
        ));
        Ok(Listener { socket, access })
    }

    pub fn start(self, origin: &Origin, budget: Option<u64>) -> io::Result<Box<dyn Sink>> {
        let server = Arc::new(Server {
            address: self.socket.local_addr()?,
            origin: origin.clone(),
            access: self.access,
            budget,
            connections: Mutex::default(),
            sent_bytes: Arc::default(),
        });
        let accepting = server.clone();
        thread::spawn("listen", move || accepting.accept_forever(&self.socket))?;
        Ok(Box::new(server))
    }
}

fn resolve(address: &str) -> Result<SocketAddr, String> {
    let (host, port) = quantity::host_and_port(address, DEFAULT_PORT)?;
    let host = host.trim_matches(['[', ']']);
    let found = (host, port)
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| {
        format!("write a port such as {DEFAULT_PORT}, or an address of this machine and a port")
    })
}

struct Connection {
    socket: TcpStream,
    /// When the other end last showed that it is a viewer.
    last_greeting: Mutex<Option<Instant>>,
    /// Whether the handshake is over. Until then, what comes in belongs to the handshake.
    is_streaming: AtomicBool,
}

impl Connection {
    fn is_viewer(&self) -> bool {
        self.last_greeting
            .lock()
            .is_some_and(|greeting| greeting.elapsed() < GREETING_TIMEOUT)
    }

    fn note_greeting(&self) {
        *self.last_greeting.lock() = Some(Instant::now());
    }

    /// Takes what has come in, without waiting. Returns `false` once the other end has closed.
    fn read_greetings(&self) -> bool {
        let mut bytes = [0; 4096];
        match recv(&self.socket, &mut bytes, RecvFlags::DONTWAIT) {
            Ok((length, _)) => {
                if bytes[..length].ends_with(HELLO) {
                    self.note_greeting();
                }
                length > 0
            }
            Err(error) => error == rustix::io::Errno::AGAIN,
        }
    }
}

impl Write for &Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_streaming.load(Relaxed) {
            self.read_greetings();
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

struct Server {
    address: SocketAddr,
    origin: Origin,
    access: Access,
    budget: Option<u64>,
    /// The connections, oldest first. Each lives as long as its thread.
    connections: Mutex<Vec<Weak<Connection>>>,
    sent_bytes: Arc<AtomicU64>,
}

impl Server {
    fn accept_forever(self: &Arc<Self>, listener: &TcpListener) {
        for socket in listener.incoming() {
            // The cause may be a lack of descriptors or threads, and trying again at once would not
            // help.
            if socket.and_then(|socket| self.admit(socket)).is_err() {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    fn connections(&self) -> Vec<Arc<Connection>> {
        let mut connections = self.connections.lock();
        connections.retain(|connection| connection.strong_count() > 0);
        connections.iter().filter_map(Weak::upgrade).collect()
    }

    fn viewer_count(&self) -> usize {
        self.connections()
            .iter()
            .filter(|connection| connection.is_viewer())
            .count()
    }

    /// Gives a new connection a thread, or tells it why not.
    fn admit(self: &Arc<Self>, mut socket: TcpStream) -> io::Result<()> {
        if matches!(self.access, Access::OwnUser) && !local_user::is_trusted(&socket) {
            let _ = socket.write_all(DENIED);
            return Ok(());
        }
        if !self.make_room() {
            let _ = socket.write_all(FULL);
            return Ok(());
        }

        let connection = Arc::new(Connection {
            socket,
            last_greeting: Mutex::new(None),
            is_streaming: AtomicBool::new(false),
        });
        self.connections.lock().push(Arc::downgrade(&connection));
        let server = self.clone();
        thread::spawn("viewer", move || server.serve(&connection))?;
        Ok(())
    }

    /// Says whether there is room for one more connection, if need be in place of the oldest that
    /// is no viewer. That one's thread is gone before another starts, so a flood costs only a few
    /// threads.
    fn make_room(&self) -> bool {
        let connections = self.connections();
        if connections.len() < MAX_CONNECTIONS {
            return true;
        }
        let Some(stranger) = connections
            .into_iter()
            .find(|connection| !connection.is_viewer())
        else {
            return false;
        };
        let _ = stranger.socket.shutdown(Shutdown::Both);
        wait::until(GREETING_TIMEOUT, || Arc::strong_count(&stranger) == 1);
        true
    }

    fn serve(&self, connection: &Connection) -> io::Result<()> {
        connection.socket.set_nodelay(true)?;
        connection.socket.set_read_timeout(Some(GREETING_TIMEOUT))?;
        connection.socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        self.send_stream(connection)?;

        // Closing with greetings unread would reset the connection, and the end of the stream could
        // be lost.
        connection.socket.shutdown(Shutdown::Write)?;
        wait::until(WRITE_TIMEOUT, || !connection.read_greetings());
        Ok(())
    }

    fn send_stream(&self, connection: &Connection) -> io::Result<()> {
        let out: Box<dyn ByteWriter> = match &self.access {
            Access::WithKey(key) => {
                let sealer = Sealer::accept(connection, key)?;
                connection.note_greeting();
                Box::new(FromStd(sealer))
            }
            Access::OwnUser | Access::Anyone => Box::new(FromStd(connection)),
        };
        connection.is_streaming.store(true, Relaxed);

        let mut out = Counted {
            out,
            bytes: self.sent_bytes.clone(),
        };
        self.origin.open_from_now().send(&mut out, self.budget)
    }

    /// Waits for the viewers to take the end. Only one that is still taking bytes is waited for at
    /// length, and only while the link is meant to be slow.
    fn drain(&self) {
        let is_slow = self.budget.is_some() || !matches!(self.origin, Origin::Live(_));
        let timeout = if is_slow {
            STALL_TIMEOUT
        } else {
            DRAIN_TIMEOUT
        };
        loop {
            let before = self.sent_bytes.load(Relaxed);
            if wait::until(timeout, || self.connections().is_empty()) {
                return;
            }
            let has_progressed = is_slow && self.sent_bytes.load(Relaxed) > before;
            if !has_progressed && !self.is_copying_to_viewer() {
                return;
            }
        }
    }

    /// Whether a whole file is being sent to a viewer that is still there.
    fn is_copying_to_viewer(&self) -> bool {
        let is_copying =
            matches!(&self.origin, Origin::File { must_stop, .. } if !must_stop.load(Relaxed));
        is_copying && self.viewer_count() > 0
    }
}

impl Sink for Arc<Server> {
    fn describe(&self) -> String {
        let viewers = printable::counted(self.viewer_count() as u64, "viewer");
        format!("link: tcp://{}, {viewers}", self.address)
    }

    fn finish(self: Box<Self>, _: &Tally) -> Closing {
        self.drain();
        let bytes = self.sent_bytes.load(Relaxed);
        let line = format!(
            "sent {} to viewers on {}",
            messages::size(bytes),
            self.address
        );
        Closing {
            lines: vec![line],
            failed: false,
            has_written: bytes > 0,
        }
    }
}
