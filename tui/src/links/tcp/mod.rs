//! The link to `tcp://HOST:PORT`.

mod handshake;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use link::noise::Opener;
use link::{DEFAULT_PORT, HELLO, Key};

use super::connection::{Arrival, Link, READ_TIMEOUT, ReconnectError};
use super::handle::SourceHandle;
use super::options::LinkOptions;
use handshake::{Handshake, is_timeout};

/// The longest time from the first packet to the first frame.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// A sampler sends something at least once a second, so this much silence is a connection that has
/// died.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(6);

/// How often the sampler is told that this connection is a viewer's.
const HELLO_PERIOD: Duration = Duration::from_secs(1);

/// How many of a name's addresses are tried.
const MAX_ADDRESSES: usize = 8;

/// A link to a sampler that listens on a TCP port.
pub struct Tcp {
    address: String,
    key: Option<Key>,
    connection: Connection,
}

impl Tcp {
    pub fn connect(url: &str, options: &LinkOptions) -> Result<Self> {
        // This takes all that `sampler --listen` does, such as a port alone, which no URL may be.
        let address = url.trim_start_matches("tcp://").trim_end_matches('/');
        let (host, port) = quantity::host_and_port(address, DEFAULT_PORT)
            .map_err(|why| anyhow!("{url}: {why}"))?;
        let address = format!("{host}:{port}");
        let key = options.key.as_deref().map(Key::read).transpose()?;
        let connection = Connection::open(&address, key.as_ref())
            .map_err(|error| anyhow!(error.into_message()))?;
        Ok(Tcp {
            address,
            key,
            connection,
        })
    }
}

impl Link for Tcp {
    fn read(&mut self, _: &SourceHandle) -> Arrival {
        match self.connection.read() {
            Ok(bytes)
                if bytes.is_empty() && self.connection.last_heard.elapsed() > SILENCE_TIMEOUT =>
            {
                Arrival::Broken(format!("{} has gone silent", self.address))
            }
            Ok(bytes) => Arrival::Bytes(bytes),
            Err(error) => Arrival::Broken(format!(
                "the connection to {} broke ({error})",
                self.address
            )),
        }
    }

    fn reconnect(&mut self) -> Result<(), ReconnectError> {
        self.connection = Connection::open(&self.address, self.key.as_ref())?;
        Ok(())
    }
}

/// One connection, whose other end has proved to be a sampler.
struct Connection {
    socket: TcpStream,
    /// Decrypts the stream, if a key is used.
    opener: Option<Opener>,
    /// Bytes of the stream that the handshake has read.
    unread: Vec<u8>,
    last_heard: Instant,
    last_hello: Instant,
}

impl Connection {
    fn open(address: &str, key: Option<&Key>) -> Result<Self, ReconnectError> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let mut socket = connect_to_any(address).map_err(|error| explain(address, &error))?;
        let _ = socket.set_nodelay(true);
        let _ = socket.set_write_timeout(Some(READ_TIMEOUT));
        let Handshake { opener, unread } = handshake::perform(&socket, deadline, address, key)?;
        let _ = socket.set_read_timeout(Some(READ_TIMEOUT));
        let _ = socket.write_all(HELLO);
        let now = Instant::now();
        Ok(Connection {
            socket,
            opener,
            unread,
            last_heard: now,
            last_hello: now,
        })
    }

    /// The next bytes of the stream, which are none if nothing came in time.
    fn read(&mut self) -> io::Result<Vec<u8>> {
        if !self.unread.is_empty() {
            return Ok(std::mem::take(&mut self.unread));
        }
        if self.last_hello.elapsed() >= HELLO_PERIOD {
            // If this fails, so will reading, but only after all that has arrived.
            let _ = self.socket.write_all(HELLO);
            self.last_hello = Instant::now();
        }
        let mut bytes = vec![0; 256 << 10];
        match self.socket.read(&mut bytes) {
            Ok(0) => return Err(io::Error::other("closed by the other end")),
            Ok(length) => bytes.truncate(length),
            Err(error) if is_timeout(&error) => return Ok(Vec::new()),
            Err(error) => return Err(error),
        }
        self.last_heard = Instant::now();
        match &mut self.opener {
            Some(opener) => opener.open(&bytes),
            None => Ok(bytes),
        }
    }
}

/// Connects to whichever of a name's addresses answers first.
///
/// It takes threads, because looking a name up has no time limit of its own, and one address that
/// is dead must not hide another.
fn connect_to_any(address: &str) -> io::Result<TcpStream> {
    let (sender, outcomes) = mpsc::channel();
    let address = address.to_owned();
    std::thread::spawn(move || start_attempts(&address, &sender));
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    let mut failure = io::Error::from(ErrorKind::TimedOut);
    while let Ok(outcome) =
        outcomes.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        match outcome {
            Ok(socket) => return Ok(socket),
            // A refusal says the most, since it shows that the machine is there.
            Err(_) if failure.kind() == ErrorKind::ConnectionRefused => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Looks a name up, and starts a thread that connects to each of its addresses.
fn start_attempts(address: &str, outcomes: &Sender<io::Result<TcpStream>>) {
    match address.to_socket_addrs() {
        Ok(candidates) => {
            for candidate in candidates.take(MAX_ADDRESSES) {
                let outcomes = outcomes.clone();
                std::thread::spawn(move || {
                    outcomes.send(TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT))
                });
            }
        }
        Err(error) => {
            let _ = outcomes.send(Err(io::Error::new(ErrorKind::NotFound, error)));
        }
    }
}

/// Says what to do about an error of [`connect_to_any`].
fn explain(address: &str, error: &io::Error) -> ReconnectError {
    match error.kind() {
        ErrorKind::ConnectionRefused => ReconnectError::Refused(format!(
            "{address} refused the connection. Is `sampler --listen` running there? It serves \
             only its own machine unless given an address and --key; gptui ssh://HOST needs \
             neither"
        )),
        ErrorKind::NotFound => ReconnectError::Temporary(format!(
            "cannot find {address} ({error}). Write tcp://HOST:PORT"
        )),
        _ => ReconnectError::Temporary(format!(
            "{address} does not answer ({error}). Check the address and any firewall, or use \
             gptui ssh://HOST"
        )),
    }
}
