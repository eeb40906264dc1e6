//! Takes frames apart and puts them together, so that any contents get a valid checksum.

use serde::ser::{Serialize, SerializeTuple, Serializer};
use wire::Splitter;
use wire::block::{self, Summary};
use wire::frame::{self, Body};

/// A made-up trace with every kind of frame.
pub const GOLDEN_TRACE: &[u8] = include_bytes!("../../golden/version1.bin");

/// The codec of a column that is not compressed.
const PLAIN: u8 = 0;

/// A frame's kind and body, without its envelope and checksum.
#[derive(Clone)]
pub struct RawFrame {
    pub kind: u32,
    pub body: Vec<u8>,
}

impl RawFrame {
    pub fn of(body: &impl Body) -> Self {
        RawFrame {
            kind: body.kind(),
            body: postcard::to_stdvec(body).unwrap(),
        }
    }

    pub fn is_block(&self) -> bool {
        self.kind == block::KIND
    }

    /// The frame as a parser gets it.
    pub fn as_frame(&self) -> wire::Frame<'_> {
        wire::Frame {
            kind: self.kind,
            recording: 0,
            sequence: 0,
            body: &self.body,
        }
    }
}

/// The body's bytes are written as they are, with no length before them.
impl Serialize for RawFrame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.body.len())?;
        for byte in &self.body {
            tuple.serialize_element(byte)?;
        }
        tuple.end()
    }
}

impl Body for RawFrame {
    fn kind(&self) -> u32 {
        self.kind
    }
}

/// The valid frames of a stream.
pub fn unseal(mut stream: &[u8]) -> Vec<RawFrame> {
    let mut splitter = Splitter::default();
    let mut frames = Vec::new();
    while let Some(piece) = splitter.next_piece(&mut stream) {
        if let Ok(frame) = piece.frame {
            frames.push(RawFrame {
                kind: frame.kind,
                body: frame.body.to_vec(),
            });
        }
    }
    frames
}

/// A stream of these frames. It panics if one is past the format's limit on size.
pub fn seal(frames: &[RawFrame]) -> Vec<u8> {
    let mut stream = Vec::new();
    for (sequence, frame) in (0..).zip(frames) {
        frame::append(1, sequence, frame, &mut stream).unwrap();
    }
    stream
}

pub fn golden_frames() -> Vec<RawFrame> {
    unseal(GOLDEN_TRACE)
}

/// The frames of small recordings, which between them have each kind of record and of event.
pub(crate) fn seed_recordings() -> Vec<Vec<RawFrame>> {
    vec![
        golden_frames(),
        unseal(include_bytes!("../../golden/0.2.0.bin")),
        unseal(include_bytes!("../../golden/memory.bin")),
        unseal(include_bytes!("../../golden/stacks.bin")),
        unseal(include_bytes!("../../golden/stream-events.bin")),
        crate::stacks::frames(),
    ]
}

/// A block with its compression undone, which would otherwise catch nearly every change.
pub struct PlainBlock {
    summary: Summary,
    pub columns: Vec<PlainColumn>,
}

pub struct PlainColumn {
    tag: u8,
    pub bytes: Vec<u8>,
}

/// A column as it stands in a block.
#[derive(serde::Serialize, serde::Deserialize)]
struct PackedColumn<'a> {
    tag: u8,
    codec: u8,
    /// The length of the bytes before they were compressed.
    length: usize,
    bytes: &'a [u8],
}

impl PlainBlock {
    /// Takes a valid block apart.
    pub fn of(block: &RawFrame) -> Self {
        let (summary, mut packed): (Summary, &[u8]) = postcard::from_bytes(&block.body).unwrap();
        let mut columns = Vec::new();
        while let Ok((column, rest)) = postcard::take_from_bytes::<PackedColumn>(packed) {
            let bytes = match column.codec {
                PLAIN => column.bytes.to_vec(),
                _ => zstd::bulk::decompress(column.bytes, column.length).unwrap(),
            };
            columns.push(PlainColumn {
                tag: column.tag,
                bytes,
            });
            packed = rest;
        }
        PlainBlock { summary, columns }
    }

    pub fn to_frame(&self) -> RawFrame {
        let mut packed = Vec::new();
        for PlainColumn { tag, bytes } in &self.columns {
            let column = PackedColumn {
                tag: *tag,
                codec: PLAIN,
                length: bytes.len(),
                bytes,
            };
            packed.extend(postcard::to_stdvec(&column).unwrap());
        }
        RawFrame {
            kind: block::KIND,
            body: postcard::to_stdvec(&(self.summary, packed)).unwrap(),
        }
    }
}
