//! Has the kernel copy the stack of a thread that is running compiled code.
//!
//! It takes a perf event on the thread's CPU time, which is on only until its first sample. That
//! sends no signal and interrupts no system call.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use native::StackImage;
use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::mm::{self, MapFlags, ProtFlags};
use wire::ThreadId;

/// How much of a stack is copied. A deeper one lacks its outermost functions.
const STACK_BYTES: u32 = 24 << 10;

/// The least size of the ring in which a sample arrives.
const RING_BYTES: usize = 32 << 10;

/// How long the thread runs on until its sample is taken.
const DELAY_NS: u64 = 20_000;

/// How long a sample is waited for. None comes from a thread that has lost its CPU, or is in the
/// kernel.
const TIMEOUT: Duration = Duration::from_micros(300);

/// The frame pointer, the stack pointer and the program counter, by perf's numbers. A sample has
/// them in this order.
const REGISTERS: u64 = if cfg!(target_arch = "aarch64") {
    1 << 29 | 1 << 31 | 1 << 32
} else {
    1 << 6 | 1 << 7 | 1 << 8
};

/// Whether a perf event may be asked for. A seccomp filter might kill the process for that, as those
/// of systemd do.
pub fn may_be_tried() -> bool {
    let status = std::fs::read("/proc/thread-self/status").unwrap_or_default();
    let mut lines = status.split(|&byte| byte == b'\n');
    lines.any(|line| line == b"Seccomp:\t0")
}

/// A perf event on one thread of this process, and its ring.
pub struct RunningThread {
    event: OwnedFd,
    /// A page with the ring's positions, followed by the ring.
    mapping: *mut perf_event_mmap_page,
    ring_bytes: usize,
    /// Whether the sample that was last asked for has not come, and so still counts.
    is_sample_owed: bool,
    /// The records that were last taken from the ring.
    records: Vec<u8>,
}

impl RunningThread {
    /// Gives `None` where the kernel does not allow it.
    pub fn open(thread: ThreadId) -> Option<Self> {
        const ANY_CPU: i32 = -1;
        const NO_GROUP: i32 = -1;
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are valid for the call.
        let event = unsafe {
            perf_event_open(&mut attributes(), thread.0 as i32, ANY_CPU, NO_GROUP, flags)
        };
        if event < 0 {
            return None;
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let event = unsafe { OwnedFd::from_raw_fd(event) };

        let page_bytes = rustix::param::page_size();
        let ring_bytes = RING_BYTES.max(page_bytes);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let length = page_bytes + ring_bytes;
        // SAFETY: this makes a new mapping at an address that the kernel chooses.
        let mapping = unsafe { mm::mmap(null_mut(), length, access, MapFlags::SHARED, &event, 0) };
        Some(RunningThread {
            mapping: mapping.ok()?.cast(),
            event,
            ring_bytes,
            is_sample_owed: false,
            records: Vec::new(),
        })
    }

    /// The thread as it is now.
    pub fn sample(&mut self) -> Option<StackImage<'_>> {
        let event = self.event.as_raw_fd();
        // SAFETY: the descriptor is a perf event, and these requests take no pointers.
        unsafe {
            if self.is_sample_owed {
                ioctls::ENABLE(event, 0);
            } else {
                ioctls::REFRESH(event, 1);
            }
        }
        let timeout = Timespec::try_from(TIMEOUT).unwrap_or_default();
        let mut wanted = [PollFd::new(&self.event, PollFlags::IN)];
        let _ = rustix::event::poll(&mut wanted, Some(&timeout));
        // SAFETY: as above.
        unsafe { ioctls::DISABLE(event, 0) };

        self.take_records();
        let image = find_sample(&self.records);
        self.is_sample_owed = image.is_none();
        image
    }

    /// Empties the ring into `records`.
    fn take_records(&mut self) {
        // SAFETY: the first page is mapped, and the kernel uses these two fields as atomics.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*self.mapping).data_head),
                AtomicU64::from_ptr(&raw mut (*self.mapping).data_tail),
            )
        };
        let end = head.load(Ordering::Acquire);
        let start = tail.load(Ordering::Relaxed);
        // SAFETY: the ring follows the first page, and nothing writes to it while the event is off.
        let ring = unsafe {
            let ring = self.mapping.cast::<u8>().add(rustix::param::page_size());
            std::slice::from_raw_parts(ring, self.ring_bytes)
        };
        let (wrapped, first) = ring.split_at(start as usize % self.ring_bytes);
        let length = (end - start) as usize;
        let first_length = length.min(first.len());
        self.records.clear();
        self.records.extend(&first[..first_length]);
        self.records.extend(&wrapped[..length - first_length]);
        tail.store(end, Ordering::Release);
    }
}

impl Drop for RunningThread {
    fn drop(&mut self) {
        let length = rustix::param::page_size() + self.ring_bytes;
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        let _ = unsafe { mm::munmap(self.mapping.cast(), length) };
    }
}

fn attributes() -> perf_event_attr {
    let mut attributes = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: perf::PERF_TYPE_SOFTWARE,
        config: perf::PERF_COUNT_SW_TASK_CLOCK.into(),
        sample_type: (perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER).into(),
        sample_regs_user: REGISTERS,
        sample_stack_user: STACK_BYTES,
        ..perf_event_attr::default()
    };
    attributes.sample_period = DELAY_NS;
    attributes.wakeup_events = 1;
    attributes.set_disabled(1);
    // Without these it would need privileges.
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes
}

/// The first sample among the records. Each begins with its kind, two bytes of flags and its size.
fn find_sample(mut records: &[u8]) -> Option<StackImage<'_>> {
    const HEADER_BYTES: usize = 8;
    loop {
        let kind = u32::from_ne_bytes(*records.first_chunk()?);
        let size = u16::from_ne_bytes(*records.get(6..)?.first_chunk()?);
        let body = records.get(HEADER_BYTES..size.into())?;
        if kind == perf::PERF_RECORD_SAMPLE {
            return parse_sample(body);
        }
        records = &records[size.into()..];
    }
}

/// A sample has the kind of its registers, the registers, the room for the stack with that room's
/// size before it, and how much of the room is filled.
fn parse_sample(body: &[u8]) -> Option<StackImage<'_>> {
    let (words, _) = body.as_chunks();
    let [abi, fp, sp, pc, _room] = words.first_chunk()?.map(usize::from_ne_bytes);
    let (filled, stack) = words[5..].split_last()?;
    if abi != perf::PERF_SAMPLE_REGS_ABI_64 as usize {
        return None;
    }
    let bytes = stack.as_flattened().get(..usize::from_ne_bytes(*filled))?;
    Some(StackImage { pc, sp, fp, bytes })
}
