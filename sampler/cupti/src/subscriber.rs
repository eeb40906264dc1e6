//! CUPTI's one place for a subscriber to its callbacks.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;

use crate::error::Error;
use crate::library::{Cupti, call};

/// A subscriber's function. It is given the subscriber's data, a domain, a callback id, and what
/// CUPTI has to say in that domain.
pub(crate) type Callback<T> = unsafe extern "C" fn(*const T, u32, u32, *const c_void);

/// A claim on the place. Dropping it frees the place for another.
pub(crate) struct Subscriber<'a> {
    cupti: &'a Cupti,
    handle: usize,
}

impl<'a> Subscriber<'a> {
    /// `data` must live for ever, because a callback may still be running when this is dropped.
    pub fn new<T>(
        cupti: &'a Cupti,
        callback: Callback<T>,
        data: &'static T,
    ) -> Result<Self, Error> {
        let mut handle = null_mut();
        // SAFETY: the types are those of cupti_callbacks.h, and the callback and its data live for
        // ever.
        unsafe {
            call!(cupti, cuptiSubscribe(
                &mut handle => *mut *mut c_void,
                callback => Callback<T>,
                data => *const T
            ))
        }?;
        Ok(Subscriber {
            cupti,
            handle: handle as usize,
        })
    }

    pub fn enable(&self, domain: u32, id: u32) -> Result<(), Error> {
        // SAFETY: the types are those of cupti_callbacks.h, and the handle is alive.
        unsafe {
            call!(self.cupti, cuptiEnableCallback(
                1 => u32,
                self.handle => usize,
                domain => u32,
                id => u32
            ))
        }
    }
}

impl Drop for Subscriber<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        let _ = unsafe { call!(self.cupti, cuptiUnsubscribe(self.handle => usize)) };
    }
}
