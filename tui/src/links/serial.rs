//! A serial line that is only listened to. It may carry anything before a recording and between its frames.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use wire::{Content, Frame, Record};

use super::port::Port;
use super::{Arrival, Link, READ_TIMEOUT, Setback, SourceHandle};

/// With no frame for this long, the user is told what the line is doing.
const TIMEOUT: Duration = Duration::from_secs(3);

/// No frame that a sampler sends on a serial line is longer.
pub const LONGEST_FRAME_BYTES: usize = wire::limits::FRAME_BYTES;

pub struct Serial {
    path: PathBuf,
    baud: u32,
    port: Option<Port>,
    /// What has come since the last zero.
    piece: Vec<u8>,
    has_begun: bool,
    /// When the last good frame came, and the bytes since then that were text and that were not.
    since: Instant,
    text_bytes: usize,
    other_bytes: usize,
}

/// What the bytes between two zeros are, if they are a frame: `Some(None)` for a block.
pub fn parse(piece: &[u8]) -> Option<Option<Record>> {
    let mut piece = piece.to_vec();
    wire::console::restore(&mut piece);
    let frame = Frame::parse(&mut piece).ok()?;
    Some(if let Ok(Content::Record(record)) = Content::parse(&frame) { Some(record) } else { None })
}

pub fn is_text(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\x07'..=b'\r' | b'\x1b')
}

impl Serial {
    pub fn open(path: &Path, baud: u32) -> Result<Self> {
        let (port, since) = (Some(Port::open(path, baud)?), Instant::now());
        Ok(Serial {
            path: path.into(),
            baud,
            port,
            piece: vec![],
            has_begun: false,
            since,
            text_bytes: 0,
            other_bytes: 0,
        })
    }

    /// Passes on whole pieces, from a recording's first good frame on. The end of an earlier one starts nothing.
    fn sift(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut passed = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == 0) {
            self.piece.extend_from_slice(part);
            let text_bytes = part.iter().filter(|&&byte| is_text(byte)).count();
            (self.text_bytes, self.other_bytes) =
                (self.text_bytes + text_bytes, self.other_bytes + part.len() - text_bytes);
            if let [piece @ .., 0] = &self.piece[..] {
                let content = parse(piece);
                if content.is_some() {
                    (self.since, self.text_bytes, self.other_bytes) = (Instant::now(), 0, 0);
                }
                self.has_begun |= content.is_some_and(|content| !matches!(content, Some(Record::End(_))));
                if self.has_begun && !piece.is_empty() {
                    passed.extend([&[0], piece, &[0]].concat());
                }
                self.piece.clear();
            } else if self.piece.len() > LONGEST_FRAME_BYTES {
                self.piece.clear();
            }
        }
        passed
    }

    fn diagnosis(&self) -> String {
        let (port, baud) = (self.path.display(), self.baud);
        match (self.text_bytes, self.other_bytes) {
            (0, 0) => format!("nothing arrives on {port}. Is `sampler --serial` running, and its TX wired to this RX?"),
            (text, other) if other * 10 < text => format!(
                "only text arrives on {port}. Start `sampler --serial` there; if this is its login, add --console"
            ),
            _ => format!(
                "only noise arrives on {port}: {baud} is probably the wrong baud rate. Give the sampler's with --baud"
            ),
        }
    }
}

impl Link for Serial {
    fn read(&mut self, handle: &SourceHandle) -> Arrival {
        let Some(Ok(bytes)) = self.port.as_mut().map(|port| port.read(READ_TIMEOUT)) else {
            // The system gives an adapter its old name back only if nobody has that open.
            self.port = None;
            return Arrival::Broken(format!("{} was unplugged", self.path.display()));
        };
        let passed = self.sift(&bytes);
        // A long frame of a file that is sent whole takes its time.
        let may_be_in_frame =
            self.has_begun && !bytes.is_empty() && self.piece.len() + 64 > self.text_bytes + self.other_bytes;
        if self.since.elapsed() < TIMEOUT || (may_be_in_frame && self.other_bytes > 0) {
            return Arrival::Bytes(passed);
        }
        handle.set_trouble(Some(self.diagnosis()));
        Arrival::Bytes(Vec::new())
    }

    fn reconnect(&mut self) -> Result<(), Setback> {
        self.port = Some(Port::open(&self.path, self.baud).map_err(|error| Setback::ForNow(error.to_string()))?);
        self.since = Instant::now();
        Ok(())
    }
}
