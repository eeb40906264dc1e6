//! Remembers where the last walk of a thread's frames went, as the next will go much the same way.
//!
//! By the next launch, those places have left the processor's first cache. A walk would wait for them
//! one after another, so they are all asked for before it begins.
#![allow(unsafe_code)]

use std::arch::asm;

const MAX_PLACES: usize = 128;

pub struct Trail {
    count: usize,
    places: [usize; MAX_PLACES],
}

impl Default for Trail {
    fn default() -> Self {
        Trail {
            count: 0,
            places: [0; MAX_PLACES],
        }
    }
}

impl Trail {
    /// Has the places of the last walk fetched, and forgets them.
    #[inline]
    pub fn begin_walk(&mut self) {
        for &place in self.places.iter().take(self.count) {
            prefetch(place);
        }
        self.count = 0;
    }

    #[inline]
    pub fn note(&mut self, address: usize) {
        if let Some(place) = self.places.get_mut(self.count) {
            *place = address;
            self.count += 1;
        }
    }
}

#[inline]
fn prefetch(address: usize) {
    // SAFETY: a prefetch changes nothing, and does not fault at any address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}
