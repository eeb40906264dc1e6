//! How CUPTI fills buffers and when it gives them back.

use std::ffi::c_void;

use crate::activity::{self, Activity};
use crate::layout::{self, GPU_TIMES, Release};

pub type Request = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type Complete = extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

struct Buffer {
    bytes: &'static mut [u8],
    used: usize,
    /// The thread that writes to it, or `None` once it is full.
    writer: Option<u32>,
    /// The offset, kind and real end of each unfinished record. Its kind is 0 until a flush finds it finished.
    unfinished: Vec<(usize, u32, u64)>,
}

#[derive(Default)]
pub struct Buffers {
    pub callbacks: Option<(Request, Complete)>,
    /// Whether a record has been delivered unfinished.
    pub was_forced: bool,
    held: Vec<Buffer>,
}

impl Buffers {
    pub fn record(&mut self, release: &Release, activity: &Activity, times: [u64; 2]) {
        let Some((request, _)) = self.callbacks else { return };
        let size = release.size(layout::kind(activity));
        // From 13.0 each thread has a buffer of its own.
        let writer = Some(if release.version >= 130_000 { activity::thread_id() } else { 0 });
        if let Some(full) =
            self.held.iter_mut().find(|held| held.writer == writer && held.used + size > held.bytes.len())
        {
            full.writer = None;
            self.deliver(|buffer| buffer.writer.is_none() && buffer.is_finished());
        }
        let index = self.held.iter().position(|held| held.writer == writer).unwrap_or_else(|| {
            let (mut address, mut length) = (std::ptr::null_mut(), 0);
            request(&mut address, &mut length, &mut 0);
            // SAFETY: the client lends us this memory until we deliver it.
            let bytes = unsafe { std::slice::from_raw_parts_mut(address, length) };
            self.held.push(Buffer { bytes, used: 0, writer, unfinished: Vec::new() });
            self.held.len() - 1
        });
        let buffer = &mut self.held[index];
        release.write(activity, times, &mut buffer.bytes[buffer.used..buffer.used + size]);
        if activity.end > activity::now() {
            buffer.unfinished.push((buffer.used, layout::kind(activity), activity.end));
            buffer.set_kind(buffer.used, 0);
        }
        buffer.used += size;
    }

    pub fn flush(&mut self, force: bool) {
        self.deliver(|buffer| force || buffer.is_finished());
    }

    fn deliver(&mut self, is_due: impl Fn(&Buffer) -> bool) {
        let Some((_, complete)) = self.callbacks else { return };
        self.held.iter_mut().for_each(Buffer::settle);
        for mut buffer in self.held.extract_if(.., |buffer| is_due(buffer)) {
            for (offset, kind, _) in std::mem::take(&mut buffer.unfinished) {
                self.was_forced = true;
                buffer.set_kind(offset, kind);
                buffer.bytes[offset + GPU_TIMES + 8..][..8].fill(0);
            }
            complete(std::ptr::null_mut(), 0, buffer.bytes.as_mut_ptr(), buffer.bytes.len(), buffer.used);
        }
    }

    /// As `torch.profiler` does: its own callbacks replace the client's, which is told nothing.
    pub fn take_over(&mut self) {
        extern "C" fn request(address: &mut *mut u8, length: &mut usize, _: &mut usize) {
            (*address, *length) = (vec![0u64; 1 << 17].leak().as_mut_ptr().cast(), 1 << 20);
        }
        extern "C" fn complete(_: *mut c_void, _: u32, _: *mut u8, _: usize, _: usize) {}
        self.callbacks = Some((request, complete));
    }
}

impl Buffer {
    fn is_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    fn settle(&mut self) {
        let finished: Vec<_> = self.unfinished.extract_if(.., |(_, _, end)| *end <= activity::now()).collect();
        finished.into_iter().for_each(|(offset, kind, _)| self.set_kind(offset, kind));
    }

    fn set_kind(&mut self, offset: usize, kind: u32) {
        self.bytes[offset..][..4].copy_from_slice(&kind.to_ne_bytes());
    }
}
