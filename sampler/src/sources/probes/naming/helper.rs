//! The helper that reads a process's programs and libraries, and the sampler's end of its socket.
//!
//! Those files are untrusted and may be huge. In a process of its own, reading them can take on the
//! rights of their user, and can crash, hang or run out of memory without harm to the recording.

use std::ffi::CStr;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};
use symbols::{Object, Resolver};
use wire::Splitter;
use wire::frame::{self, Body};
use wire::stack::Entry;

use crate::system::file_view::{self, FileView, User};
use crate::system::helper::{self, Helper};
use crate::system::{program, wait};

const NAME: &CStr = c"stack-namer";

/// Debug information is freed when no address has been asked for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_MEMORY_BYTES: u64 = 2 << 30;

const READ_BYTES: usize = 16 << 10;

/// Both ends are the same program, so the messages need not be able to grow.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// This comes first, and only once.
    Start { user: User, reads_lines: bool },
    /// The addresses are sorted.
    Name {
        path: String,
        build_id: String,
        addresses: Vec<u32>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// The entries for the next address that was asked for.
    Entries(Vec<Entry<String>>),
    Note(String),
}

impl Body for Request {
    fn kind(&self) -> u32 {
        113
    }
}

impl Body for Answer {
    fn kind(&self) -> u32 {
        114
    }
}

fn encode(message: &impl Body) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    frame::append(0, 0, message, &mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// The messages that these bytes complete.
fn decode<T: for<'a> Deserialize<'a>>(
    splitter: &mut Splitter,
    mut bytes: &[u8],
) -> io::Result<Vec<T>> {
    let mut messages = Vec::new();
    while let Some(piece) = splitter.next_piece(&mut bytes) {
        let message = piece
            .frame
            .ok()
            .and_then(|frame| frame.read("message").ok());
        messages.push(message.ok_or(io::ErrorKind::InvalidData)?);
    }
    Ok(messages)
}

/// The sampler's handle on the helper. After an error, it is of no further use.
pub struct NamingHelper {
    helper: Helper,
    splitter: Splitter,
}

impl NamingHelper {
    pub fn start(view: &FileView, reads_lines: bool) -> io::Result<Self> {
        let root = view.root()?;
        // The root takes the place of standard error, which a helper has no other use for.
        let helper = Helper::start(NAME, |helper| helper.stderr(root).process_group(0))?;
        let helper = NamingHelper {
            helper,
            splitter: Splitter::default(),
        };
        helper.send(&Request::Start {
            user: view.user.clone(),
            reads_lines,
        })?;
        Ok(helper)
    }

    /// Sends without waiting, so the caller must keep its open requests few enough for a socket.
    pub fn send(&self, request: &Request) -> io::Result<()> {
        let bytes = encode(request)?;
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        if rustix::net::send(&self.helper.socket, &bytes, flags)? < bytes.len() {
            return Err(io::ErrorKind::WriteZero.into());
        }
        Ok(())
    }

    /// Takes some of what has arrived, or gives `None` if nothing has.
    pub fn receive(&mut self) -> io::Result<Option<Vec<Answer>>> {
        let mut buffer = vec![0; READ_BYTES];
        match rustix::net::recv(&self.helper.socket, &mut buffer[..], RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok((length, _)) => decode(&mut self.splitter, &buffer[..length]).map(Some),
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn wait_for_answer(&self, timeout: Duration) {
        wait::until_readable([self.helper.socket.as_fd()], timeout);
    }
}

/// Runs the helper, if this process was started as it, and says whether it was.
pub fn run_if_asked() -> bool {
    let Some(socket) = helper::started_as(NAME) else {
        return false;
    };
    program::disable_core_file();
    let limit = Rlimit {
        current: Some(MAX_MEMORY_BYTES),
        maximum: Some(MAX_MEMORY_BYTES),
    };
    let _ = rustix::process::setrlimit(Resource::Data, limit);
    // If the machine runs out of memory, this process should go, and not the traced program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = serve(&socket);
    true
}

fn serve(mut socket: &UnixStream) -> io::Result<()> {
    let mut resolver = None;
    let mut splitter = Splitter::default();
    let mut buffer = vec![0; READ_BYTES];
    loop {
        if !wait::until_readable([socket.as_fd()], IDLE_TIMEOUT) {
            resolver.iter_mut().for_each(Resolver::forget);
        }
        let length @ 1.. = socket.read(&mut buffer)? else {
            return Ok(());
        };
        for request in decode(&mut splitter, &buffer[..length])? {
            match request {
                Request::Start { user, reads_lines } => {
                    user.take_on()?;
                    resolver = Some(Resolver::new(reads_lines));
                }
                Request::Name {
                    path,
                    build_id,
                    addresses,
                } => {
                    let resolver = resolver.as_mut().ok_or(io::ErrorKind::InvalidData)?;
                    answer(socket, resolver, &Object { path, build_id }, &addresses)?;
                }
            }
        }
    }
}

fn answer(
    mut socket: &UnixStream,
    resolver: &mut Resolver,
    object: &Object,
    addresses: &[u32],
) -> io::Result<()> {
    let open = |path: &Path| file_view::open_regular(io::stderr(), path);
    let resolution = resolver.resolve(&open, object, addresses);
    let mut bytes = Vec::new();
    if let Some(problem) = resolution.problem {
        bytes = encode(&Answer::Note(format!("{} {problem}", object.path)))?;
    }
    for entries in resolution.entries {
        bytes.extend(encode(&Answer::Entries(entries))?);
    }
    socket.write_all(&bytes)
}
