//! Notices kernels whose durations cannot be true, because their stream ran others meanwhile.

use rustc_hash::FxHashMap;
use wire::{DeviceId, Event, Kind, ProcessId};

/// A dependent launch may end before the kernel that it follows, but this many do not.
const MIN_COVERED: u64 = 3;

/// Streams after this many are not watched.
const MAX_STREAMS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StreamKey {
    process: ProcessId,
    device: DeviceId,
    stream: u32,
}

/// The kernel of a stream that ends last so far.
#[derive(Clone, Copy)]
struct Cover {
    kernel: Event,
    /// How many later kernels of the stream lie within it.
    covered: u64,
}

/// Watches each stream's kernels.
#[derive(Default)]
pub struct OverlongKernels {
    streams: FxHashMap<StreamKey, Cover>,
    count: u64,
    longest: Option<Cover>,
}

impl OverlongKernels {
    /// Takes events in order of start.
    pub fn add(&mut self, process: ProcessId, event: &Event) {
        // The nodes of a graph run side by side, whatever stream they are listed under.
        if event.kind != Kind::Kernel || event.value != 0 {
            return;
        }
        let key = StreamKey {
            process,
            device: event.device,
            stream: event.lane,
        };
        let has_room = self.streams.len() < MAX_STREAMS;
        match self.streams.get_mut(&key) {
            Some(cover) if event.end < cover.kernel.end => {
                if event.correlation != cover.kernel.correlation {
                    cover.covered += 1;
                    let cover = *cover;
                    self.note(cover);
                }
            }
            None if !has_room => {}
            _ => {
                let cover = Cover {
                    kernel: *event,
                    covered: 0,
                };
                self.streams.insert(key, cover);
            }
        }
    }

    fn note(&mut self, cover: Cover) {
        self.count += u64::from(cover.covered == MIN_COVERED);
        let longest_ns = self.longest.map_or(0, |longest| longest.kernel.duration());
        if cover.covered >= MIN_COVERED && cover.kernel.duration() >= longest_ns {
            self.longest = Some(cover);
        }
    }

    /// What to tell the user, if there was such a kernel.
    pub fn warning(&self) -> Option<String> {
        let Cover { kernel, covered } = self.longest?;
        Some(format!(
            "A kernel of {:.6} s at {:.6} s covers {covered} later kernels of its own stream, so \
                its duration is probably wrong, and with it the busy time. Such kernels in the \
                file: {}.",
            kernel.duration() as f64 / 1e9,
            kernel.start as f64 / 1e9,
            self.count,
        ))
    }
}
