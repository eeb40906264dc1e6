//! The functions of CUDA's driver and runtime by CUPTI's numbers, and the choice of those whose
//! calls are recorded.
#![allow(unsafe_code)]

use std::ffi::c_char;

use crate::library::{Cupti, call, text};
use crate::version::Release;

pub(crate) const DRIVER_DOMAIN: u32 = 1;
const RUNTIME_DOMAIN: u32 = 2;

/// A number above every function's callback id. The driver has about 800.
pub(crate) const CALLBACK_IDS: u32 = 2048;

/// Parts of the names of the functions that are switched off many times.
///
/// CUPTI counts its reasons to hook a function, and each switching off takes one away. A function
/// that is off but still hooked costs about 0.2 µs a call, and PyTorch calls these thousands of
/// times a step. The rest stay hooked, as CUPTI may have reasons of its own for them.
const GETTERS: [&str; 8] = [
    "GetDevice",
    "DeviceGet",
    "CtxGet",
    "StreamGet",
    "GetAttribute",
    "GetState",
    "LastError",
    "IsCapturing",
];
const TIMES_TO_UNHOOK: u32 = 16;

/// The interface that a call belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Driver,
    Runtime,
    /// A launch that the driver makes outside any public call. It has no callback id.
    InternalLaunch,
}

/// The names of CUDA's functions by callback id. A name is empty where there is no such function.
pub struct Calls {
    driver: Vec<String>,
    runtime: Vec<String>,
}

impl Calls {
    pub(crate) fn new(cupti: &Cupti) -> Self {
        let driver = (0..CALLBACK_IDS).map(|id| callback_name(cupti, DRIVER_DOMAIN, id));
        let runtime = (0..CALLBACK_IDS).map(|id| callback_name(cupti, RUNTIME_DOMAIN, id));
        Calls {
            driver: driver.collect(),
            runtime: runtime.map(|name| as_written(&name).to_owned()).collect(),
        }
    }

    /// The name of a function, which is empty if there is no such function.
    pub fn name(&self, api: Api, callback: u32) -> &str {
        self.names(api)
            .get(callback as usize)
            .map_or("", String::as_str)
    }

    /// Records the driver calls whose names `is_wanted` accepts, and says whether it could. This is
    /// the cheapest way, but it works only for a CUPTI that was there when CUDA started.
    pub(crate) fn select_driver_calls(&self, cupti: &Cupti, is_wanted: fn(&str) -> bool) -> bool {
        can_select(cupti)
            && self
                .ids(Api::Driver, is_wanted)
                .all(|id| switch(cupti, Api::Driver, id, true))
    }

    /// Leaves out the calls of `api` whose names `is_wanted` rejects, if this CUPTI can.
    pub(crate) fn switch_off_unwanted(&self, cupti: &Cupti, api: Api, is_wanted: fn(&str) -> bool) {
        if !can_select(cupti) {
            return;
        }
        for id in self.ids(api, |name| !is_wanted(name)) {
            let is_getter = GETTERS.iter().any(|part| self.name(api, id).contains(part));
            let times = if is_getter { TIMES_TO_UNHOOK } else { 1 };
            for _ in 0..times {
                switch(cupti, api, id, false);
            }
        }
    }

    /// Takes away CUPTI's reasons to hook the runtime's functions, none of which is recorded.
    pub(crate) fn unhook_runtime(&self, cupti: &Cupti) {
        for id in self.ids(Api::Runtime, |_| true) {
            for _ in 0..TIMES_TO_UNHOOK {
                switch(cupti, Api::Runtime, id, false);
            }
        }
    }

    fn names(&self, api: Api) -> &[String] {
        match api {
            Api::Driver => &self.driver,
            Api::Runtime => &self.runtime,
            Api::InternalLaunch => &[],
        }
    }

    /// The callback ids of the functions whose names `accepts` picks.
    pub fn ids(&self, api: Api, accepts: impl Fn(&str) -> bool) -> impl Iterator<Item = u32> {
        (0..CALLBACK_IDS).filter(move |&id| {
            let name = self.name(api, id);
            !name.is_empty() && accepts(name)
        })
    }
}

fn can_select(cupti: &Cupti) -> bool {
    cupti.release >= Release(12, 5)
}

/// Switches the recording of one function on or off, and says whether CUPTI agreed.
fn switch(cupti: &Cupti, api: Api, id: u32, is_on: bool) -> bool {
    // SAFETY: the types are those of cupti_activity.h.
    unsafe {
        match api {
            Api::Driver => {
                call!(cupti, cuptiActivityEnableDriverApi(id => u32, is_on.into() => u8)).is_ok()
            }
            Api::Runtime => {
                call!(cupti, cuptiActivityEnableRuntimeApi(id => u32, is_on.into() => u8)).is_ok()
            }
            Api::InternalLaunch => false,
        }
    }
}

fn callback_name(cupti: &Cupti, domain: u32, id: u32) -> String {
    let mut name = std::ptr::null();
    // SAFETY: the types are those of cupti_callbacks.h. On success `name` is a static string.
    unsafe {
        let found = call!(cupti, cuptiGetCallbackName(domain => u32, id => u32, &mut name => *mut *const c_char));
        if found.is_ok() {
            text(name)
        } else {
            String::new()
        }
    }
}

/// The name of a runtime function as a program writes it: CUPTI's `__cudaLaunchKernel_v13000` is
/// `cudaLaunchKernel`.
fn as_written(name: &str) -> &str {
    let name = name.trim_start_matches('_');
    match name.rsplit_once("_v") {
        Some((stem, release)) if release.parse::<u32>().is_ok() => stem,
        _ => name,
    }
}
