//! Finds out from a connection's first bytes whether a sampler is at the other end, and whether it
//! has our key.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use link::noise::{NOT_AUTHENTIC, Opener};
use link::{DENIED, FULL, KEY_NEEDED, Key};
use wire::Splitter;

use crate::links::connection::READ_TIMEOUT;
use crate::links::connection::ReconnectError::{self, Permanent, Temporary};

const CHECK_PORT: &str = "Check the port that `sampler --listen` printed";

/// How much of another service's greeting is shown to the user.
const MAX_QUOTED_BYTES: usize = 40;

/// What a successful handshake leaves for reading the stream.
pub struct Handshake {
    /// Decrypts the stream, if a key is used.
    pub opener: Option<Opener>,
    /// The bytes of the stream that were read meanwhile.
    pub unread: Vec<u8>,
}

/// Reads the other end's greeting and answers it, all by `deadline`. `address` is for messages.
pub fn perform(
    socket: &TcpStream,
    deadline: Instant,
    address: &str,
    key: Option<&Key>,
) -> Result<Handshake, ReconnectError> {
    let mut socket = DeadlineSocket { socket, deadline };
    let mut greeting = Vec::new();
    let outcome = Read::take(&mut socket, KEY_NEEDED.len() as u64).read_to_end(&mut greeting);
    if greeting.is_empty() && outcome.as_ref().is_err_and(is_timeout) {
        return Err(Temporary(format!(
            "{address} accepted the connection but says nothing, so it is another service or a \
             suspended sampler. {CHECK_PORT}"
        )));
    }
    if greeting.is_empty() {
        return Err(Temporary(format!(
            "{address} hung up at once, as a tunnel to nothing does. {CHECK_PORT}"
        )));
    }
    if greeting == FULL {
        return Err(Temporary(format!(
            "{address} has all the viewers it takes. Close one"
        )));
    }
    if greeting == DENIED {
        return Err(Permanent(format!(
            "{address} admits only the user who runs its sampler, and root. Watch as that user, \
             or start the sampler with --key FILE and give gptui the same"
        )));
    }
    if greeting == KEY_NEEDED {
        return authenticate(&mut socket, address, key);
    }
    // A stream begins with the zero before its first frame.
    if greeting[0] != 0 {
        socket.deadline = Instant::now() + READ_TIMEOUT;
        let mut more = [0; MAX_QUOTED_BYTES];
        let length = socket.read(&mut more).unwrap_or(0);
        greeting.extend_from_slice(&more[..length]);
        return Err(not_a_sampler(address, &greeting));
    }
    if key.is_some() {
        return Err(Permanent(format!(
            "{address} uses no key, so nothing proves that it is your sampler. Start that with \
             --key, or leave --key out"
        )));
    }
    if !read_first_frame(&mut socket, &mut greeting) {
        return Err(not_a_sampler(address, &greeting));
    }
    Ok(Handshake {
        opener: None,
        unread: greeting,
    })
}

/// Answers a sampler that asks for its key.
fn authenticate(
    socket: &mut DeadlineSocket<'_>,
    address: &str,
    key: Option<&Key>,
) -> Result<Handshake, ReconnectError> {
    let Some(key) = key else {
        return Err(Permanent(format!(
            "{address} needs a key. Copy the sampler's key file here, and add --key FILE"
        )));
    };
    match Opener::connect(socket, key) {
        Ok(opener) => Ok(Handshake {
            opener: Some(opener),
            unread: Vec::new(),
        }),
        Err(error) if matches!(error.kind(), NOT_AUTHENTIC | ErrorKind::UnexpectedEof) => {
            Err(Permanent(format!(
                "{address} has another key. Copy the file that its --key names"
            )))
        }
        Err(error) => Err(Temporary(format!(
            "the handshake with {address} failed ({error}). {CHECK_PORT}"
        ))),
    }
}

/// The error for another service, which quotes the first line that it sent.
fn not_a_sampler(address: &str, bytes: &[u8]) -> ReconnectError {
    let line = bytes
        .split(|&byte| byte == b'\r' || byte == b'\n')
        .next()
        .unwrap_or(&[]);
    let said = line[..line.len().min(MAX_QUOTED_BYTES)].escape_ascii();
    let advice = if line.starts_with(b"SSH-") {
        "For an ssh server, write ssh:// in place of tcp://"
    } else {
        CHECK_PORT
    };
    Temporary(format!(
        "{address} is not a sampler: it said \"{said}\". {advice}"
    ))
}

/// Reads on until `bytes` holds a good frame, and returns whether one came.
fn read_first_frame(socket: &mut DeadlineSocket<'_>, bytes: &mut Vec<u8>) -> bool {
    let mut splitter = Splitter::default();
    let mut seen = 0;
    let mut more = [0; 4096];
    while bytes.len() < wire::limits::FRAME_BYTES {
        let mut fresh = &bytes[seen..];
        seen = bytes.len();
        while let Some(piece) = splitter.next_piece(&mut fresh) {
            if piece.frame.is_ok() {
                return true;
            }
        }
        let Ok(length @ 1..) = socket.read(&mut more) else {
            break;
        };
        bytes.extend_from_slice(&more[..length]);
    }
    false
}

/// Whether an error only means that a read found nothing in time.
pub fn is_timeout(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
    )
}

/// A socket on which every read ends by one deadline, however slowly the other end sends.
struct DeadlineSocket<'a> {
    socket: &'a TcpStream,
    deadline: Instant,
}

impl Read for DeadlineSocket<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let left = self
            .deadline
            .checked_duration_since(Instant::now())
            .ok_or(ErrorKind::TimedOut)?;
        self.socket
            .set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        self.socket.read(bytes)
    }
}

impl Write for DeadlineSocket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
