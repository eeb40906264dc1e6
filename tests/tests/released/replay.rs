//! The bytes that a released probe sent, played to the real sampler over a real socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use harness::{Machine, Release, assert_has, monotonic_ns, wait_for, wait_until};
use wire::block::{Block, RowBlock, Unpacker};
use wire::frame::Body;
use wire::probe::{CUDA_STARTED, CudaStarted};
use wire::{Batch, Content, Frame, ProcessId, Record};

use crate::assert_steps_are_recorded;

/// The test's end of a sampler's call to a probe on standby, after the greeting.
pub struct Connection {
    socket: BufReader<UnixStream>,
    /// The frames of the release's stream that follow its greeting, as they are between two zeros.
    unsent: Vec<Vec<u8>>,
}

impl Connection {
    /// Waits for the call of the machine's sampler, and greets it as the release's probe did.
    pub fn accept(machine: &Machine, release: &Release) -> Self {
        let stream = std::fs::read(release.stream()).unwrap();
        let frames = stream
            .split(|&byte| byte == 0)
            .filter(|frame| !frame.is_empty());
        let mut unsent: Vec<Vec<u8>> = frames.map(Vec::from).collect();

        let address = machine.path("run/standby/released.probe");
        let listener = wait_for("the standby folder", || UnixListener::bind(&address).ok());
        listener.set_nonblocking(true).unwrap();
        let mut socket = wait_for("the sampler's call", || listener.accept().ok()).0;
        std::fs::remove_file(address).unwrap();

        socket.write_all(&delimited(&unsent.remove(0))).unwrap();
        Connection {
            socket: BufReader::new(socket),
            unsent,
        }
    }

    /// Reads the sampler's next command, which must be of this kind, and returns its body.
    #[track_caller]
    pub fn receive(&mut self, kind: u32) -> Vec<u8> {
        self.socket
            .get_ref()
            .set_read_timeout(Some(harness::TIMEOUT))
            .unwrap();
        let mut encoded = Vec::new();
        while encoded.is_empty() {
            self.socket.read_until(0, &mut encoded).unwrap();
            assert_eq!(encoded.pop(), Some(0), "the sampler hung up");
        }
        let frame = Frame::parse(&mut encoded).unwrap();
        assert_eq!(frame.kind, kind);
        frame.body.to_vec()
    }

    /// Sends the rest of the stream as if the program had begun just now, and hangs up.
    fn play(mut self) {
        let mut original = Shift::between(0, 0);
        original.apply(&self.unsent);
        let mut shift = Shift::between(original.earliest_ns, monotonic_ns());
        let stream = shift.apply(&self.unsent);

        // A sampler believes no time that lies in the future.
        wait_until("the stream's last moment", || {
            monotonic_ns() > shift.latest_ns
        });
        self.socket.get_mut().write_all(&stream).unwrap();
    }
}

fn delimited(frame: &[u8]) -> Vec<u8> {
    [&[0], frame, &[0]].concat()
}

fn framed(body: &impl Body) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::frame::append(0, 0, body, &mut bytes).unwrap();
    bytes
}

/// Moves the times of a stream, which are those of the monotonic clock on the machine that made it.
/// A frame without times keeps its bytes.
struct Shift {
    offset_ns: u64,
    /// The first and the last of the times that have been moved, after the move.
    earliest_ns: u64,
    latest_ns: u64,
}

impl Shift {
    fn between(from_ns: u64, to_ns: u64) -> Self {
        Shift {
            offset_ns: to_ns.wrapping_sub(from_ns),
            earliest_ns: u64::MAX,
            latest_ns: 0,
        }
    }

    fn apply(&mut self, frames: &[Vec<u8>]) -> Vec<u8> {
        let mut stream = Vec::new();
        for encoded in frames {
            let moved = self.move_frame(&Frame::parse(&mut encoded.clone()).unwrap());
            stream.extend(moved.unwrap_or_else(|| delimited(encoded)));
        }
        stream
    }

    /// The frame with its times moved, or `None` if it has none.
    fn move_frame(&mut self, frame: &Frame<'_>) -> Option<Vec<u8>> {
        if frame.kind == CUDA_STARTED {
            let mut started: CudaStarted = frame.read("CudaStarted").unwrap();
            self.move_time(&mut started.since_ns);
            self.move_time(&mut started.traced_ns);
            return Some(framed(&started));
        }
        match Content::parse(frame).unwrap() {
            Content::Block(block) => Some(self.move_block(&block)),
            Content::Record(Record::Checkpoint(mut checkpoint)) => {
                self.move_time(&mut checkpoint.complete_ns);
                Some(framed(&checkpoint))
            }
            Content::Record(Record::ProcessEnd(mut end)) => {
                self.move_time(&mut end.time_ns);
                Some(framed(&end))
            }
            Content::Record(record) => {
                assert_eq!(
                    record.latest_time(),
                    0,
                    "the times of {record:?} are not moved"
                );
                None
            }
            Content::Unknown => None,
        }
    }

    fn move_block(&mut self, block: &Block<'_>) -> Vec<u8> {
        let mut batch = Batch::default();
        Unpacker::default().unpack(block, &mut batch).unwrap();
        let mut rows = RowBlock::<4096, 1024>::new(ProcessId::NODE);
        for mut event in batch.events.iter().copied() {
            self.move_time(&mut event.start);
            self.move_time(&mut event.end);
            let has_room = match batch.label(&event) {
                Some(label) => rows.push_labelled(&event, &label.domain, &label.text),
                None => rows.push(&event),
            };
            assert!(has_room);
        }
        framed(&rows)
    }

    fn move_time(&mut self, time_ns: &mut u64) {
        *time_ns = time_ns.wrapping_add(self.offset_ns);
        self.earliest_ns = self.earliest_ns.min(*time_ns);
        self.latest_ns = self.latest_ns.max(*time_ns);
    }
}

#[test]
fn all_that_a_released_probe_sent_is_recorded() {
    for release in Release::all() {
        let machine = Machine::default();
        let sampler = machine.start_sampler("");
        let mut connection = Connection::accept(&machine, &release);
        connection.receive(crate::commands::START);
        connection.play();

        machine.wait_for_trace("trace.bin", |trace| {
            !recordings::records_of!(trace, ProcessEnd).is_empty()
        });
        assert_has(&sampler.terminate(), "nothing lost");
        assert_steps_are_recorded(&machine);
    }
}
