//! One request and one reply, each a frame. After the reply to `Attach`, the socket carries the
//! recording.

use std::io::{self, BufRead, ErrorKind, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wire::frame::{self, Body, Frame};

/// The file name of a control socket is the sampler's name with this added.
pub const SOCKET_SUFFIX: &str = ".ctl.sock";

const MAX_MESSAGE_BYTES: u64 = 256 << 10;

/// What a client asks for.
#[derive(Clone, Copy)]
pub enum Verb {
    Status = 1,
    Stop = 2,
    Mark = 3,
    Snapshot = 4,
    Attach = 5,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Request {
    /// The verb as a number, so that a sampler of another release can say that it does not know it.
    verb: u32,
    /// The text of a mark, or the budget of a stream.
    pub text: String,
}

impl Request {
    pub fn new(verb: Verb, text: &str) -> Self {
        Request {
            verb: verb as u32,
            text: text.to_owned(),
        }
    }

    /// The verb, if this release knows it.
    pub fn verb(&self) -> Option<Verb> {
        let known = [
            Verb::Status,
            Verb::Stop,
            Verb::Mark,
            Verb::Snapshot,
            Verb::Attach,
        ];
        known.into_iter().find(|&verb| verb as u32 == self.verb)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reply {
    pub failed: bool,
    pub lines: Vec<String>,
}

impl Reply {
    pub fn success(lines: Vec<String>) -> Self {
        Reply {
            failed: false,
            lines,
        }
    }

    pub fn failure(text: &str) -> Self {
        Reply {
            failed: true,
            lines: vec![text.to_owned()],
        }
    }
}

impl Body for Request {
    fn kind(&self) -> u32 {
        110
    }
}

impl Body for Reply {
    fn kind(&self) -> u32 {
        111
    }
}

pub fn write(mut socket: impl Write, message: &impl Body) -> io::Result<()> {
    let mut bytes = Vec::new();
    frame::append(0, 0, message, &mut bytes).map_err(io::Error::other)?;
    socket.write_all(&bytes)
}

/// Reads one message, and takes nothing from `socket` beyond it.
pub fn read<T: Body + Default + DeserializeOwned>(socket: impl BufRead) -> io::Result<T> {
    let mut socket = socket.take(MAX_MESSAGE_BYTES);
    let mut bytes = Vec::new();
    socket.skip_until(0)?;
    socket.read_until(0, &mut bytes)?;
    if bytes.pop() != Some(0) {
        return Err(ErrorKind::UnexpectedEof.into());
    }

    let frame = Frame::parse(&mut bytes)
        .ok()
        .filter(|frame| frame.kind == T::default().kind());
    frame
        .and_then(|frame| frame.read("message").ok())
        .ok_or(ErrorKind::InvalidData.into())
}
