//! Writes frames to any byte sink without allocating.

use crate::Error;
use crate::frame::{self, Body};

/// Numbers frames and writes them to `W`. `N` bounds the size of one frame.
///
/// ```
/// use wire::block::RowBlock;
/// use wire::record::{Header, Metric};
/// use wire::{Event, FrameWriter, MetricId, ProcessId};
///
/// let mut line = [0u8; 256];
/// let mut writer = FrameWriter::<_, 128>::new(&mut line[..], 0x1234_5678);
/// writer.write(&Header { host: "rover", ..Header::new() })?;
/// writer.write(&Metric { id: MetricId(1), name: "battery.voltage", unit: "V", decimals: 3, ..Metric::default() })?;
/// let mut rows = RowBlock::<64>::new(ProcessId::NODE);
/// assert!(rows.push(&Event::sample(MetricId(1), 5_000_000, 11_870)));
/// writer.write(&rows)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FrameWriter<W, const N: usize> {
    sink: W,
    recording: u32,
    sequence: u64,
    buffer: [u8; N],
}

/// Why a [`FrameWriter`] could not write a frame.
#[derive(Debug, thiserror::Error)]
pub enum WriteError<E: embedded_io::Error> {
    #[error(transparent)]
    Format(#[from] Error),
    #[error("the frame could not be sent: {0}")]
    Sink(E),
}

impl<W: embedded_io::Write, const N: usize> FrameWriter<W, N> {
    pub fn new(sink: W, recording: u32) -> Self {
        FrameWriter {
            sink,
            recording,
            sequence: 0,
            buffer: [0; N],
        }
    }

    /// Writes one frame. One that fails still uses up its sequence number, so readers see that it
    /// is missing.
    pub fn write(&mut self, body: &impl Body) -> Result<(), WriteError<W::Error>> {
        let sequence = self.sequence;
        self.sequence += 1;
        let length = frame::write(self.recording, sequence, body, &mut self.buffer)?;
        self.sink
            .write_all(&self.buffer[..length])
            .map_err(WriteError::Sink)
    }
}
