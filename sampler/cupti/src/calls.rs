//! The functions of CUDA's driver and runtime by CUPTI's numbers, and choosing whose calls are recorded.
#![allow(unsafe_code)]

use std::ffi::c_char;

use crate::library::{call, text};
use crate::records::kind;
use crate::{Cupti, Release};

pub(crate) const DRIVER_DOMAIN: u32 = 1;
const RUNTIME_DOMAIN: u32 = 2;
/// Above every function's callback id. The driver has about 800.
pub(crate) const CALLBACK_IDS: u32 = 2048;

/// CUPTI counts its reasons to hook a function, and each switching off takes one away. A function that is off but still
/// hooked costs about 0.2 µs a call, and PyTorch calls these thousands of times a step. The rest stay hooked, as CUPTI
/// may have reasons of its own for them.
const GETTERS: [&str; 8] =
    ["GetDevice", "DeviceGet", "CtxGet", "StreamGet", "GetAttribute", "GetState", "LastError", "IsCapturing"];
const TIMES_TO_UNHOOK: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Driver,
    Runtime,
    /// A launch that the driver makes outside any public call. It has no callback id.
    InternalLaunch,
}

/// For each API by callback id; empty where there is no such function.
pub struct Calls([Vec<String>; 2]);

impl Calls {
    pub(crate) fn new(cupti: &Cupti) -> Self {
        let names = |domain| (0..CALLBACK_IDS).map(move |id| name(cupti, domain, id));
        Calls([names(DRIVER_DOMAIN).collect(), names(RUNTIME_DOMAIN).map(|name| as_written(&name)).collect()])
    }

    /// Empty if there is no such function.
    pub fn name(&self, api: Api, callback: u32) -> &str {
        self.0.get(api as usize).and_then(|names| names.get(callback as usize)).map_or("", String::as_str)
    }

    /// Records the driver calls whose names `wanted` accepts. This is the cheapest way, but it works only for a CUPTI
    /// that was there when CUDA started.
    pub(crate) fn select(&self, cupti: &Cupti, wanted: fn(&str) -> bool) {
        if !can_select(cupti) || !self.ids(Api::Driver, wanted).all(|id| switch(cupti, Api::Driver, id, true)) {
            self.enable_whole(cupti, Api::Driver, wanted);
        }
    }

    /// Records all of `api`, and then leaves out the calls that are not `wanted` if this CUPTI can.
    pub(crate) fn enable_whole(&self, cupti: &Cupti, api: Api, wanted: fn(&str) -> bool) {
        let kind = if api == Api::Driver { kind::DRIVER } else { kind::RUNTIME };
        let _ = cupti.enable(kind);
        if can_select(cupti) {
            for id in self.ids(api, |name| !wanted(name)) {
                let is_getter = GETTERS.iter().any(|part| self.name(api, id).contains(part));
                for _ in 0..if is_getter { TIMES_TO_UNHOOK } else { 1 } {
                    switch(cupti, api, id, false);
                }
            }
        }
    }

    fn ids(&self, api: Api, accepts: impl Fn(&str) -> bool) -> impl Iterator<Item = u32> {
        let calls = (0..).zip(&self.0[api as usize]);
        calls.filter(move |(_, name)| !name.is_empty() && accepts(name)).map(|(id, _)| id)
    }
}

fn can_select(cupti: &Cupti) -> bool {
    cupti.release >= Release(12, 5)
}

/// Says whether CUPTI agreed.
fn switch(cupti: &Cupti, api: Api, id: u32, is_on: bool) -> bool {
    // SAFETY: the types are those of cupti_activity.h.
    unsafe {
        match api {
            Api::Driver => call!(cupti, cuptiActivityEnableDriverApi(id => u32, is_on.into() => u8)).is_ok(),
            Api::Runtime => call!(cupti, cuptiActivityEnableRuntimeApi(id => u32, is_on.into() => u8)).is_ok(),
            Api::InternalLaunch => false,
        }
    }
}

fn name(cupti: &Cupti, domain: u32, id: u32) -> String {
    let mut name = std::ptr::null();
    // SAFETY: the types are those of cupti_callbacks.h. On success `name` is a static string.
    unsafe {
        let found = call!(cupti, cuptiGetCallbackName(domain => u32, id => u32, &mut name => *mut *const c_char));
        found.map(|()| text(name)).unwrap_or_default()
    }
}

/// CUPTI's `__cudaLaunchKernel_v13000` is the program's `cudaLaunchKernel`.
fn as_written(name: &str) -> String {
    let name = name.trim_start_matches('_');
    name.rsplit_once("_v").filter(|(_, release)| release.parse::<u32>().is_ok()).map_or(name, |it| it.0).to_owned()
}
