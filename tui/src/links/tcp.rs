//! `tcp://HOST:PORT`.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use link::noise::{NOT_AUTHENTIC, Opener};
use link::{DEFAULT_PORT, DENIED, FULL, HELLO, KEY_NEEDED, Key};
use wire::Splitter;

use super::{Arrival, Link, LinkOptions, READ_TIMEOUT, Setback, SourceHandle};

/// From the first packet to the first frame.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// A sampler sends something at least once a second, so this much silence is a connection that has died.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(6);

const HELLO_PERIOD: Duration = Duration::from_secs(1);

pub struct Tcp {
    address: String,
    key: Option<Key>,
    connection: Connection,
}

struct Connection {
    socket: TcpStream,
    opener: Option<Opener>,
    /// Read while connecting.
    unread: Vec<u8>,
    heard: Instant,
    greeted: Instant,
}

impl Tcp {
    pub fn connect(url: &str, options: &LinkOptions) -> Result<Self> {
        let address = url.trim_start_matches("tcp://").trim_end_matches('/');
        let (host, port) = quantity::host_and_port(address, DEFAULT_PORT).map_err(|why| anyhow!("{url}: {why}"))?;
        let address = format!("{host}:{port}");
        let key = options.key.as_deref().map(Key::read).transpose()?;
        let connection = Connection::open(&address, key.as_ref());
        let explain = |(Setback::ForNow(why) | Setback::Refused(why) | Setback::ForGood(why))| anyhow!(why);
        Ok(Tcp { connection: connection.map_err(explain)?, address, key })
    }
}

impl Link for Tcp {
    fn read(&mut self, _: &SourceHandle) -> Arrival {
        match self.connection.read() {
            Ok(bytes) if bytes.is_empty() && self.connection.heard.elapsed() > SILENCE_TIMEOUT => {
                Arrival::Broken(format!("{} has gone silent", self.address))
            }
            Ok(bytes) => Arrival::Bytes(bytes),
            Err(error) => Arrival::Broken(format!("the connection to {} broke ({error})", self.address)),
        }
    }

    fn reconnect(&mut self) -> Result<(), Setback> {
        self.connection = Connection::open(&self.address, self.key.as_ref())?;
        Ok(())
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// Looking a name up has no time limit of its own, and one address that is dead must not hide another.
fn reach(address: &str) -> io::Result<TcpStream> {
    let (address, (report, outcomes)) = (address.to_owned(), mpsc::channel());
    std::thread::spawn(move || match address.to_socket_addrs() {
        Ok(found) => found.take(8).for_each(|found: SocketAddr| {
            let report = report.clone();
            std::thread::spawn(move || report.send(TcpStream::connect_timeout(&found, CONNECT_TIMEOUT)));
        }),
        Err(error) => drop(report.send(Err(io::Error::new(ErrorKind::NotFound, error)))),
    });
    let (deadline, mut failure) = (Instant::now() + CONNECT_TIMEOUT, None);
    while let Ok(outcome) = outcomes.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        match outcome {
            Ok(socket) => return Ok(socket),
            Err(error) => {
                failure = failure.filter(|it: &io::Error| it.kind() == ErrorKind::ConnectionRefused).or(Some(error))
            }
        }
    }
    Err(failure.unwrap_or(ErrorKind::TimedOut.into()))
}

/// Every read ends by the deadline, however slowly the other end sends.
struct Until<'a>(&'a TcpStream, Instant);

impl Read for Until<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
        self.0.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        self.0.read(bytes)
    }
}

impl Write for Until<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection {
    fn open(address: &str, key: Option<&Key>) -> Result<Self, Setback> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let socket = reach(address).map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => Setback::Refused(format!(
                "{address} refused the connection. Is `sampler --listen` running there? It serves only its own \
                 machine unless given an address and --key; gptui ssh://HOST needs neither"
            )),
            ErrorKind::NotFound => Setback::ForNow(format!("cannot find {address} ({error}). Write tcp://HOST:PORT")),
            _ => Setback::ForNow(format!(
                "{address} does not answer ({error}). Check the address and any firewall, or use gptui ssh://HOST"
            )),
        })?;
        let _ = (socket.set_nodelay(true), socket.set_write_timeout(Some(READ_TIMEOUT)));
        let (opener, unread) = greet(&mut Until(&socket, deadline), address, key)?;
        let _ = socket.set_read_timeout(Some(READ_TIMEOUT));
        let now = Instant::now();
        let mut connection = Connection { socket, opener, unread, heard: now, greeted: now };
        let _ = connection.socket.write_all(HELLO);
        Ok(connection)
    }

    fn read(&mut self) -> io::Result<Vec<u8>> {
        if !self.unread.is_empty() {
            return Ok(std::mem::take(&mut self.unread));
        }
        if self.greeted.elapsed() >= HELLO_PERIOD {
            // If this fails, so will reading, but only after all that has arrived.
            let _ = self.socket.write_all(HELLO);
            self.greeted = Instant::now();
        }
        let mut bytes = vec![0; 256 << 10];
        match self.socket.read(&mut bytes) {
            Ok(0) => return Err(io::Error::other("closed by the other end")),
            Ok(length) => bytes.truncate(length),
            Err(error) if is_timeout(&error) => return Ok(Vec::new()),
            Err(error) => return Err(error),
        }
        self.heard = Instant::now();
        match &mut self.opener {
            Some(opener) => opener.open(&bytes),
            None => Ok(bytes),
        }
    }
}

/// Finds out what is at the other end. Returns the bytes of the stream that this took.
fn greet(socket: &mut Until<'_>, address: &str, key: Option<&Key>) -> Result<(Option<Opener>, Vec<u8>), Setback> {
    let check = "Check the port that `sampler --listen` printed";
    let foreign = |bytes: &[u8]| {
        let line = bytes.split(|&byte| byte == b'\r' || byte == b'\n').next().unwrap_or(&[]);
        let said = line[..line.len().min(40)].escape_ascii();
        let advice =
            if line.starts_with(b"SSH-") { "For an ssh server, write ssh:// in place of tcp://" } else { check };
        Setback::ForNow(format!("{address} is not a sampler: it said \"{said}\". {advice}"))
    };
    let mut first = Vec::new();
    let read = Read::take(&mut *socket, KEY_NEEDED.len() as u64).read_to_end(&mut first);
    match (&first[..], key) {
        ([], _) if read.as_ref().is_err_and(is_timeout) => Err(Setback::ForNow(format!(
            "{address} accepted the connection but says nothing, so it is another service or a suspended sampler. {check}"
        ))),
        ([], _) => Err(Setback::ForNow(format!("{address} hung up at once, as a tunnel to nothing does. {check}"))),
        (said, _) if said == FULL => Err(Setback::ForNow(format!("{address} has all the viewers it takes. Close one"))),
        (said, _) if said == DENIED => Err(Setback::ForGood(format!(
            "{address} admits only the user who runs its sampler, and root. Watch as that user, or start the sampler \
             with --key FILE and give gptui the same"
        ))),
        (said, None) if said == KEY_NEEDED => Err(Setback::ForGood(format!(
            "{address} needs a key. Copy the sampler's key file here, and add --key FILE"
        ))),
        (said, Some(key)) if said == KEY_NEEDED => match Opener::connect(socket, key) {
            Ok(opener) => Ok((Some(opener), Vec::new())),
            Err(error) if matches!(error.kind(), NOT_AUTHENTIC | ErrorKind::UnexpectedEof) => {
                Err(Setback::ForGood(format!("{address} has another key. Copy the file that its --key names")))
            }
            Err(error) => Err(Setback::ForNow(format!("the handshake with {address} failed ({error}). {check}"))),
        },
        ([0, ..], Some(_)) => Err(Setback::ForGood(format!(
            "{address} uses no key, so nothing proves that it is your sampler. Start that with --key, or leave --key out"
        ))),
        ([0, ..], None) => {
            first_frame(socket, &mut first).then_some((None, first.clone())).ok_or_else(|| foreign(&first))
        }
        (said, _) => {
            let (mut more, mut hurried) = ([0; 28], Until(socket.0, Instant::now() + READ_TIMEOUT));
            let length = hurried.read(&mut more).unwrap_or(0);
            Err(foreign(&[said, &more[..length]].concat()))
        }
    }
}

/// Reads on until `bytes` holds a good frame.
fn first_frame(socket: &mut Until<'_>, bytes: &mut Vec<u8>) -> bool {
    let (mut splitter, mut seen, mut more) = (Splitter::default(), 0, [0; 4096]);
    while bytes.len() < wire::limits::FRAME_BYTES {
        let mut fresh = &bytes[std::mem::replace(&mut seen, bytes.len())..];
        while let Some(piece) = splitter.next_piece(&mut fresh) {
            if piece.frame.is_ok() {
                return true;
            }
        }
        let Ok(length @ 1..) = socket.read(&mut more) else { break };
        bytes.extend_from_slice(&more[..length]);
    }
    false
}
