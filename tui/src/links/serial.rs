//! A serial line that is only listened to. It may carry anything before a recording and between its
//! frames.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use wire::limits::FRAME_BYTES;
use wire::{Content, Frame, Record};

use super::connection::{Arrival, Link, READ_TIMEOUT, ReconnectError};
use super::handle::SourceHandle;
use super::port::Port;

/// With no frame for this long, the user is told what the line is doing.
const DIAGNOSIS_DELAY: Duration = Duration::from_secs(3);

/// What a good frame holds, as far as a serial line needs to know.
pub struct ParsedFrame {
    /// The frame's record. It is `None` for a block of events.
    pub record: Option<Record>,
}

impl ParsedFrame {
    /// Reads the bytes between two zeros, and gives `None` if they are no frame.
    pub fn parse(piece: &[u8]) -> Option<Self> {
        let mut piece = piece.to_vec();
        wire::console::restore(&mut piece);
        let frame = Frame::parse(&mut piece).ok()?;
        match Content::parse(&frame) {
            Ok(Content::Record(record)) => Some(ParsedFrame {
                record: Some(record),
            }),
            _ => Some(ParsedFrame { record: None }),
        }
    }

    /// Whether this is the last frame of a recording.
    pub fn is_end(&self) -> bool {
        matches!(self.record, Some(Record::End(_)))
    }
}

/// Whether a byte is ASCII that a console prints, or one of the controls that it uses.
pub fn is_text(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\x07'..=b'\r' | b'\x1b')
}

/// A link over a serial port.
pub struct Serial {
    path: PathBuf,
    baud: u32,
    /// The open port, or `None` while it is unplugged.
    port: Option<Port>,
    /// What has come since the last zero.
    piece: Vec<u8>,
    /// Whether a recording's first good frame has come.
    has_begun: bool,
    last_frame: Instant,
    /// How many bytes since the last good frame were text.
    text_bytes: usize,
    /// How many bytes since the last good frame were not text.
    other_bytes: usize,
}

impl Serial {
    pub fn open(path: &Path, baud: u32) -> Result<Self> {
        Ok(Serial {
            path: path.into(),
            baud,
            port: Some(Port::open(path, baud)?),
            piece: Vec::new(),
            has_begun: false,
            last_frame: Instant::now(),
            text_bytes: 0,
            other_bytes: 0,
        })
    }

    /// Passes on whole pieces, from a recording's first good frame on. The end of an earlier one
    /// starts nothing.
    fn whole_pieces(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut passed = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == 0) {
            self.piece.extend_from_slice(part);
            let text_bytes = part.iter().filter(|&&byte| is_text(byte)).count();
            self.text_bytes += text_bytes;
            self.other_bytes += part.len() - text_bytes;
            if let [piece @ .., 0] = &self.piece[..] {
                if let Some(frame) = ParsedFrame::parse(piece) {
                    self.last_frame = Instant::now();
                    self.text_bytes = 0;
                    self.other_bytes = 0;
                    self.has_begun |= !frame.is_end();
                }
                if self.has_begun && !piece.is_empty() {
                    passed.push(0);
                    passed.extend_from_slice(&self.piece);
                }
                self.piece.clear();
            } else if self.piece.len() > FRAME_BYTES {
                self.piece.clear();
            }
        }
        passed
    }

    /// Whether nearly all that came since the last good frame could be one frame that has not ended
    /// yet.
    fn may_be_in_frame(&self) -> bool {
        self.has_begun
            && self.other_bytes > 0
            && self.piece.len() + 64 > self.text_bytes + self.other_bytes
    }

    /// Says why no frame arrives, and what to do.
    fn diagnosis(&self) -> String {
        let port = self.path.display();
        if self.text_bytes == 0 && self.other_bytes == 0 {
            format!(
                "nothing arrives on {port}. Is `sampler --serial` running, and its TX wired to \
                 this RX?"
            )
        } else if self.other_bytes * 10 < self.text_bytes {
            format!(
                "only text arrives on {port}. Start `sampler --serial` there; if this is its \
                 login, add --console"
            )
        } else {
            format!(
                "only noise arrives on {port}: {} is probably the wrong baud rate. Give the \
                 sampler's with --baud",
                self.baud
            )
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
        let passed = self.whole_pieces(&bytes);
        // A long frame of a file that is sent whole takes its time.
        let is_receiving = !bytes.is_empty() && self.may_be_in_frame();
        if self.last_frame.elapsed() < DIAGNOSIS_DELAY || is_receiving {
            return Arrival::Bytes(passed);
        }
        handle.set_trouble(Some(self.diagnosis()));
        Arrival::Bytes(Vec::new())
    }

    fn reconnect(&mut self) -> Result<(), ReconnectError> {
        let port = Port::open(&self.path, self.baud)
            .map_err(|error| ReconnectError::Temporary(error.to_string()))?;
        self.port = Some(port);
        self.last_frame = Instant::now();
        Ok(())
    }
}
