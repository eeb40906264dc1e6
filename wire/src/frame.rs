//! The envelope around every record and block.
//!
//! ```text
//! 00  COBS( kind: varint | recording: 4 bytes | sequence: varint | body | CRC-32C: 4 bytes )  00
//! ```

use cobs::CobsEncoder;
use crc::{CRC_32_ISCSI, Crc, Digest, Table};
use serde::{Deserialize, Serialize};

use crate::{Error, body, limits};

/// The checksum of frames, CRC-32C.
pub static CRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);

pub(crate) const CHECKSUM_BYTES: usize = 4;

/// The fields before a frame's body.
#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub kind: u32,
    pub recording: [u8; 4],
    pub sequence: u64,
}

impl Envelope {
    const MAX_BYTES: usize = 5 + 4 + 10;
}

/// Something that travels as a frame's body.
pub trait Body: Serialize {
    /// The number that tells readers what the body is.
    fn kind(&self) -> u32;
}

/// A frame whose checksum matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: u32,
    /// The recording's id, which is random and the same in every stream of one recording.
    pub recording: u32,
    /// The frame's number among those of one encoder, from 0.
    pub sequence: u64,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Decodes in place the bytes found between two zeros.
    pub fn parse(encoded: &'a mut [u8]) -> Result<Self, Error> {
        let decoded = decode_cobs(encoded).ok_or(Error::Malformed("COBS encoding"))?;
        let (mut covered, checksum) = decoded
            .split_last_chunk::<CHECKSUM_BYTES>()
            .ok_or(Error::Checksum)?;
        if CRC.checksum(covered) != u32::from_le_bytes(*checksum) {
            return Err(Error::Checksum);
        }
        let Envelope {
            kind,
            recording,
            sequence,
        } = body::take(&mut covered, "frame envelope")?;
        Ok(Frame {
            kind,
            recording: u32::from_le_bytes(recording),
            sequence,
            body: covered,
        })
    }

    /// Reads the body as `T` under the growth rules. `what` names it in the error.
    pub fn read<T: Deserialize<'a>>(&self, what: &'static str) -> Result<T, Error> {
        body::parse(self.body, what)
    }
}

/// Decodes COBS in place. The `cobs` crate moves every byte by itself, which costs more than
/// unpacking the events does. Here the result begins one byte in, so that each zero takes the place
/// of a code, and nothing moves until a run of 254 has no zero after it.
fn decode_cobs(bytes: &mut [u8]) -> Option<&[u8]> {
    let mut code = *bytes.first()?;
    let mut read = 1;
    let mut written = 1;
    loop {
        let end = read + usize::from(code.checked_sub(1)?);
        if end > bytes.len() {
            return None;
        }
        if written != read {
            bytes.copy_within(read..end, written);
        }
        written += end - read;

        let Some(&next) = bytes.get(end) else {
            return Some(&bytes[1..written]);
        };
        if code != u8::MAX {
            bytes[written] = 0;
            written += 1;
        }
        code = next;
        read = end + 1;
    }
}

/// The most bytes that [`write`] needs for `body`.
pub fn capacity_for(body: &impl Body) -> usize {
    cobs::max_encoding_length(Envelope::MAX_BYTES + body::size(body) + CHECKSUM_BYTES) + 2
}

/// Writes one frame, both zeros included, at the start of `out`, and returns its length.
pub fn write(
    recording: u32,
    sequence: u64,
    body: &impl Body,
    out: &mut [u8],
) -> Result<usize, Error> {
    const TOO_LARGE: Error = Error::TooLarge("a frame");
    let [first, inside @ .., _] = out else {
        return Err(TOO_LARGE);
    };
    *first = 0;
    let room = inside.len().min(limits::FRAME_BYTES);
    let encoder = FrameEncoder {
        cobs: CobsEncoder::new(&mut inside[..room]),
        digest: CRC.digest(),
    };
    let envelope = Envelope {
        kind: body.kind(),
        recording: recording.to_le_bytes(),
        sequence,
    };
    let length =
        postcard::serialize_with_flavor(&(envelope, body), encoder).map_err(|_| TOO_LARGE)?;
    out[length + 1] = 0;
    Ok(length + 2)
}

/// Appends one frame to `out`. On an error `out` is unchanged.
#[cfg(feature = "std")]
pub fn append(
    recording: u32,
    sequence: u64,
    body: &impl Body,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let start = out.len();
    out.resize(start + capacity_for(body), 0);
    let written = write(recording, sequence, body, &mut out[start..]);
    out.truncate(start + written.unwrap_or(0));
    written.map(drop)
}

/// Checksums and COBS-encodes in one pass, so that a frame needs one buffer.
struct FrameEncoder<'a> {
    cobs: CobsEncoder<'a>,
    digest: Digest<'static, u32, Table<16>>,
}

impl postcard::ser_flavors::Flavor for FrameEncoder<'_> {
    type Output = usize;

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.digest.update(bytes);
        self.cobs
            .push(bytes)
            .map_err(|_| postcard::Error::SerializeBufferFull)
    }

    fn finalize(mut self) -> postcard::Result<usize> {
        self.cobs
            .push(&self.digest.finalize().to_le_bytes())
            .map_err(|_| postcard::Error::SerializeBufferFull)?;
        Ok(self.cobs.finalize())
    }
}

#[cfg(all(test, feature = "std"))]
mod tests {
    use super::*;

    #[test]
    fn decoding_undoes_the_cobs_crate_around_every_full_run() {
        let runs = [0, 1, 253, 254, 255, 508, 509];
        for lengths in runs
            .iter()
            .flat_map(|a| runs.iter().flat_map(move |b| runs.map(|c| [*a, *b, c])))
        {
            let plain = lengths
                .map(|length| {
                    (0..length)
                        .map(|at| (at % 255 + 1) as u8)
                        .collect::<Vec<_>>()
                })
                .join(&0);
            let mut encoded = vec![0; cobs::max_encoding_length(plain.len())];
            let length = cobs::encode(&plain, &mut encoded);
            assert_eq!(
                decode_cobs(&mut encoded[..length]),
                Some(&plain[..]),
                "{lengths:?}"
            );
        }
        assert_eq!(
            [
                decode_cobs(&mut []),
                decode_cobs(&mut [3, 1]),
                decode_cobs(&mut [1, 0])
            ],
            [None; 3]
        );
    }
}
