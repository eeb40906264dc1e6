//! The function by which CUPTI reads our clock, which tells the probe of each recorded call.
//!
//! CUPTI reads the clock on the calling thread as a call begins, as it ends, and sometimes between.
//! It does not say which it is. But each of these readings is made by a function of its own. So the
//! time carries a [`Tag`] for that function in its lowest bits, and a call's record shows the tags
//! of its start and its end.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::ffi::c_int;
use std::sync::OnceLock;

use crate::clock::{from_monotonic, monotonic_by_wall_clock_ns, monotonic_ns};

/// How many tags there are. A time is moved on by less than this many nanoseconds.
const TAGS: u64 = 16;

/// The most stack that CUPTI's innermost function is taken to use.
const MAX_FRAME_BYTES: usize = 256;

/// Stands for a function of CUPTI's that reads the clock. Several may have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u8);

impl Tag {
    /// The tag of every reading whose function could not be found.
    pub const UNKNOWN: Tag = Tag(0);

    /// The tag of a time in a record, on the monotonic clock.
    pub fn of_time(time_ns: u64) -> Self {
        Tag((time_ns % TAGS) as u8)
    }

    /// Its bit in a set of tags.
    #[inline]
    pub fn bit(self) -> u16 {
        1 << self.0
    }

    /// Only the address within its page counts, which is the same in every process.
    fn of_address(address: usize) -> Self {
        let offset = (address % 4096) as u64;
        Tag((1 + offset % (TAGS - 1)) as u8)
    }

    /// The first time from `time_ns` on that has this tag.
    fn put_on(self, time_ns: u64) -> u64 {
        time_ns + u64::from(self.0).wrapping_sub(time_ns) % TAGS
    }
}

/// Is told whenever CUPTI reads the clock.
pub trait Observer: Sync {
    /// It must not panic, or call CUDA. If it needs the time, it calls `now` as its last step and
    /// gives the result, which is then never later than the time in the record.
    fn clock_is_read(&'static self, tag: Tag, now: fn() -> u64) -> Option<u64>;
}

static OBSERVER: OnceLock<&'static dyn Observer> = OnceLock::new();

/// Has `observer` told from now on. Only the first call in a process counts.
pub fn observe(observer: &'static dyn Observer) {
    OBSERVER.get_or_init(|| observer);
}

/// The clock that CUPTI is given. It passes its caller's frame pointer and stack pointer on.
// SAFETY: both bodies only set the two arguments, and jump to a function that returns the result.
#[unsafe(naked)]
pub(crate) extern "C" fn timestamp() -> u64 {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("endbr64", "mov rdi, rbp", "mov rsi, rsp", "jmp {}", sym read_clock);
    // The hint marks the target of an indirect call, where branches are protected.
    #[cfg(target_arch = "aarch64")]
    naked_asm!("hint #34", "mov x0, x29", "mov x1, sp", "b {}", sym read_clock);
}

extern "C" fn read_clock(frame_pointer: usize, stack_pointer: usize) -> u64 {
    let Some(observer) = OBSERVER.get() else {
        return from_monotonic(monotonic_ns());
    };
    let tag = tag_of_reader(frame_pointer, stack_pointer);
    let time_ns = observer
        .clock_is_read(tag, monotonic_ns)
        .unwrap_or_else(monotonic_ns);
    from_monotonic(tag.put_on(time_ns))
}

/// Stands in for `clock_gettime` in a CUPTI that cannot be given a clock. Its times get no tags.
///
/// # Safety
/// `time` must be valid for a write.
pub unsafe extern "C" fn read_system_clock(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> c_int {
    if clock == libc::CLOCK_REALTIME
        && let Some(observer) = OBSERVER.get()
    {
        observer.clock_is_read(Tag::UNKNOWN, monotonic_by_wall_clock_ns);
    }
    // SAFETY: this is the call that CUPTI made.
    unsafe { libc::clock_gettime(clock, time) }
}

/// All readings come through one small function of CUPTI's. Its return address, which lies beside
/// its saved frame pointer, tells them apart.
#[inline]
fn tag_of_reader(frame_pointer: usize, stack_pointer: usize) -> Tag {
    let is_on_stack = frame_pointer.wrapping_sub(stack_pointer) <= MAX_FRAME_BYTES
        && frame_pointer.is_multiple_of(size_of::<usize>());
    if !is_on_stack {
        return Tag::UNKNOWN;
    }
    // SAFETY: the word is aligned, and so near above the stack pointer that it is still on the stack
    // of a thread which is deep inside CUPTI.
    Tag::of_address(unsafe { (frame_pointer as *const usize).add(1).read_volatile() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_moves_a_time_on_by_less_than_16_ns_and_can_be_read_back() {
        for address in 0x7f00_0000_0ff0..0x7f00_0000_1010 {
            let tag = Tag::of_address(address);
            assert_ne!(tag, Tag::UNKNOWN);
            for time_ns in 1000..1040 {
                let tagged_ns = tag.put_on(time_ns);
                assert!((time_ns..time_ns + 16).contains(&tagged_ns));
                assert_eq!(Tag::of_time(tagged_ns), tag);
            }
        }
    }
}
