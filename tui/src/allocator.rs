//! Tunes glibc's allocator for the way in which the index uses memory.
#![allow(unsafe_code)]

/// Has every two working threads share an arena.
///
/// By default each thread gets its own. The caches free what other threads have allocated, and an
/// arena's free memory serves no other, which adds over a third to the peak.
pub fn share_arenas() {
    let arenas = trace::max_threads().div_ceil(2);
    // SAFETY: the call takes no pointers, and no other thread runs yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int) };
}
