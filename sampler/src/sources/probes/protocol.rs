//! The sampler's end of the probe protocol, which [`wire::probe`] defines.

use std::io;
use std::os::unix::net::UnixStream;

use rustix::net::SendFlags;
use wire::frame::Body;
use wire::probe::{self, Busy, CudaStarted, Hello, JournalSent, TracingResumed};
use wire::{Content, Error, Frame, FrameWriter};

/// The size of the largest command, a `Start` with the most counters and GPUs, and the longest
/// pattern and path.
const MAX_COMMAND_BYTES: usize = 32 << 10;

/// What a frame from a probe holds.
pub enum ProbeMessage<'a> {
    Hello(Hello),
    Busy(Busy),
    CudaStarted(CudaStarted),
    JournalSent(JournalSent),
    TracingResumed(TracingResumed),
    /// Whatever a trace could hold too.
    Content(Content<'a>),
}

impl<'a> ProbeMessage<'a> {
    pub fn parse(frame: &Frame<'a>) -> Result<Self, Error> {
        match frame.kind {
            probe::HELLO => frame.read("Hello").map(ProbeMessage::Hello),
            probe::BUSY => frame.read("Busy").map(ProbeMessage::Busy),
            probe::CUDA_STARTED => frame.read("CudaStarted").map(ProbeMessage::CudaStarted),
            probe::JOURNAL_SENT => frame.read("JournalSent").map(ProbeMessage::JournalSent),
            probe::TRACING_RESUMED => frame
                .read("TracingResumed")
                .map(ProbeMessage::TracingResumed),
            _other_kind => Content::parse(frame).map(ProbeMessage::Content),
        }
    }
}

/// Sends a command to a probe. Commands are a few small frames, for which a socket always has room.
// The frame is built on the stack, which must not stay that large in a connection's own function.
#[inline(never)]
pub fn send(socket: &UnixStream, command: &impl Body) {
    let mut writer = FrameWriter::<_, MAX_COMMAND_BYTES>::new(CommandSocket(socket), 0);
    let _ = writer.write(command);
}

/// A probe's socket, as a writer that never waits and raises no SIGPIPE.
struct CommandSocket<'a>(&'a UnixStream);

impl embedded_io::ErrorType for CommandSocket<'_> {
    type Error = io::Error;
}

impl embedded_io::Write for CommandSocket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(
            self.0,
            bytes,
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        )?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use wire::counters::{CounterRequest, CounterTrigger, MAX_COUNTERS, Policy};
    use wire::probe::{KeptTime, Start};

    use super::*;

    #[test]
    fn the_largest_command_arrives_as_one_frame() {
        let request = CounterRequest {
            name: "n".repeat(200),
            unless: Some(MAX_COUNTERS),
            ..CounterRequest::default()
        };
        let counters = Policy {
            requests: vec![request; MAX_COUNTERS],
            kernels: "k".repeat(2000),
            budget_permille: 1000,
        };
        let start = Start {
            cupti: "/".repeat(4096),
            compute_capabilities: vec![[u32::MAX; 2]; 1024],
            sampler: "s".repeat(32),
            counters,
            counter_triggers: vec![CounterTrigger::default(); 4 * MAX_COUNTERS],
            kept_time: KeptTime::NvtxRanges("r".repeat(KeptTime::MAX_PATTERN_BYTES)),
            ..Start::default()
        };
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        send(&ours, &start);
        drop(ours);

        let mut received = Vec::new();
        theirs.read_to_end(&mut received).unwrap();
        let mut expected = Vec::new();
        wire::frame::append(0, 0, &start, &mut expected).unwrap();
        assert!(
            received == expected,
            "{} of {} bytes",
            received.len(),
            expected.len()
        );
    }
}
