//! How CUPTI fills buffers and when it gives them back.

use std::ffi::c_void;

use crate::layout::{self, GPU_END_OFFSET, Release};
use activity::Activity;

/// The client's function that lends a buffer: its address, its length, and the most records that it
/// may hold.
pub type Request = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);

/// The client's function that takes a buffer back: a context, a stream, its address, its length,
/// and the bytes used.
pub type Complete = extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

#[derive(Clone, Copy)]
pub struct Callbacks {
    pub request: Request,
    pub complete: Complete,
}

/// Memory that the client has lent for records.
struct Buffer {
    bytes: &'static mut [u8],
    used: usize,
    /// The thread that writes to it, or `None` once it is full.
    writer: Option<u32>,
    unfinished: Vec<UnfinishedRecord>,
}

/// A record of work that has not ended. Its kind reads as 0 in the buffer until a flush finds it
/// finished.
struct UnfinishedRecord {
    offset: usize,
    kind: u32,
    /// When the work ends, on the monotonic clock.
    end: u64,
}

/// All the buffers that CUPTI holds.
#[derive(Default)]
pub struct Buffers {
    pub callbacks: Option<Callbacks>,
    /// Whether a record has been delivered unfinished.
    pub was_forced: bool,
    held: Vec<Buffer>,
}

impl Buffers {
    /// Writes the activity's record. `times` are its start and end on the client's clock.
    pub fn record(&mut self, release: &Release, activity: &Activity, times: [u64; 2]) {
        let Some(callbacks) = self.callbacks else {
            return;
        };
        let kind = layout::record_kind(activity);
        let size = release.size(kind);
        // From 13.0 each thread has a buffer of its own.
        let writer = if release.version >= 130_000 {
            activity::thread_id()
        } else {
            0
        };
        let buffer = self.buffer_with_room(writer, size, callbacks.request);
        release.write(
            activity,
            times,
            &mut buffer.bytes[buffer.used..buffer.used + size],
        );
        if activity.end > activity::now() {
            buffer.unfinished.push(UnfinishedRecord {
                offset: buffer.used,
                kind,
                end: activity.end,
            });
            buffer.set_kind(buffer.used, 0);
        }
        buffer.used += size;
    }

    /// The writer's buffer, or a new one if that has fewer than `size` bytes left.
    fn buffer_with_room(&mut self, writer: u32, size: usize, request: Request) -> &mut Buffer {
        if let Some(index) = self
            .held
            .iter()
            .position(|buffer| buffer.writer == Some(writer))
        {
            if self.held[index].used + size <= self.held[index].bytes.len() {
                return &mut self.held[index];
            }
            self.held[index].writer = None;
            self.deliver(|buffer| buffer.writer.is_none() && buffer.is_finished());
        }
        let mut address = std::ptr::null_mut();
        let mut length = 0;
        request(&mut address, &mut length, &mut 0);
        // SAFETY: the client lends us this memory until we deliver it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(address, length) };
        self.held.push(Buffer {
            bytes,
            used: 0,
            writer: Some(writer),
            unfinished: Vec::new(),
        });
        self.held.last_mut().expect("one was just added")
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Gives back each buffer whose records are all finished, and with `force` the others too.
    pub fn flush(&mut self, force: bool) {
        self.deliver(|buffer| force || buffer.is_finished());
    }

    fn deliver(&mut self, is_due: impl Fn(&Buffer) -> bool) {
        let Some(Callbacks { complete, .. }) = self.callbacks else {
            return;
        };
        for buffer in &mut self.held {
            buffer.finish_ended_records();
        }
        for mut buffer in self.held.extract_if(.., |buffer| is_due(buffer)) {
            for record in std::mem::take(&mut buffer.unfinished) {
                self.was_forced = true;
                buffer.set_kind(record.offset, record.kind);
                buffer.bytes[record.offset + GPU_END_OFFSET..][..8].fill(0);
            }
            complete(
                std::ptr::null_mut(),
                0,
                buffer.bytes.as_mut_ptr(),
                buffer.bytes.len(),
                buffer.used,
            );
        }
    }

    /// Replaces the client's callbacks and tells it nothing, as `torch.profiler` does.
    pub fn take_over(&mut self) {
        extern "C" fn request(address: &mut *mut u8, length: &mut usize, _: &mut usize) {
            let words = vec![0u64; 1 << 17].leak();
            *length = size_of_val(words);
            *address = words.as_mut_ptr().cast();
        }
        extern "C" fn complete(_: *mut c_void, _: u32, _: *mut u8, _: usize, _: usize) {}
        self.callbacks = Some(Callbacks { request, complete });
    }
}

impl Buffer {
    fn is_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    fn finish_ended_records(&mut self) {
        let ended: Vec<_> = self
            .unfinished
            .extract_if(.., |record| record.end <= activity::now())
            .collect();
        for record in ended {
            self.set_kind(record.offset, record.kind);
        }
    }

    fn set_kind(&mut self, offset: usize, kind: u32) {
        self.bytes[offset..][..4].copy_from_slice(&kind.to_ne_bytes());
    }
}
