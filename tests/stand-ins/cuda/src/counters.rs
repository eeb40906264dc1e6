//! The calls that counters need beyond those of the workload.

use std::ffi::c_int;

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetUuid(uuid: &mut [u8; 16]) -> u32 {
    *uuid = [1; 16];
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetDevice(device: &mut c_int) -> u32 {
    *device = 0;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetCurrent(context: &mut usize) -> u32 {
    crate::look_thread_up();
    *context = 1;
    0
}

/// Always answers no, so that tests show whether the capture calls themselves were noticed.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamIsCapturing(_stream: usize, status: &mut u32) -> u32 {
    *status = 0;
    0
}
