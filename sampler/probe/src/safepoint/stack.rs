//! Tells from a thread's stack whose thread it is, and how far it has come into the driver.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::elf::{Object, objects};

const DRIVER_NAMES: [&str; 1] = ["libcuda.so"];

/// The libraries in which a thread begins.
const THREAD_START_NAMES: [&str; 3] = ["libc.so", "libc-2.", "libpthread"];

/// The other libraries whose code runs on the threads of the driver and of CUPTI.
const HELPER_NAMES: [&str; 3] = ["libnvidia-", "libnvperf", "libstdc++"];

/// Where a thread is as the driver looks it up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Whether code of the program's is on the stack. Otherwise the thread is the driver's, CUPTI's
    /// or ours, and CUPTI may need it to run.
    pub is_in_program: bool,
    /// Whether it is CUPTI that has called the driver.
    pub is_in_cupti: bool,
    /// How many of the driver's functions are on the stack.
    pub depth: u32,
    /// The return address in the outermost of them, which tells what was called.
    pub entry: usize,
}

/// The libraries that are not the program's. None of them is ever unloaded.
struct Libraries {
    driver: Vec<Object>,
    thread_starts: Vec<Range<usize>>,
    cupti: Vec<Range<usize>>,
    helpers: Vec<Range<usize>>,
}

static LIBRARIES: OnceLock<Libraries> = OnceLock::new();

/// Notes where the libraries lie. It must run before any stack is looked at.
pub fn learn_libraries(cupti: &Path) {
    LIBRARIES.get_or_init(|| {
        let mut libraries = Libraries {
            driver: Vec::new(),
            thread_starts: Vec::new(),
            cupti: Vec::new(),
            helpers: Vec::new(),
        };
        for object in objects() {
            let is_probe = object
                .addresses
                .contains(&(place_of_this_thread as *const ()).addr());
            let is_cupti = object.path.to_bytes() == cupti.as_os_str().as_bytes();
            if object.is_named_like(&DRIVER_NAMES) {
                libraries.driver.push(object);
            } else if object.is_named_like(&THREAD_START_NAMES) {
                libraries.thread_starts.push(object.addresses);
            } else if is_cupti || object.is_named_like(&["libcupti"]) {
                libraries.cupti.push(object.addresses);
            } else if is_probe || object.is_named_like(&HELPER_NAMES) {
                libraries.helpers.push(object.addresses);
            }
        }
        libraries
    });
}

pub fn driver_libraries() -> &'static [Object] {
    LIBRARIES.get().map_or(&[], |libraries| &libraries.driver)
}

/// What has been found so far on a stack, from its innermost function outwards.
struct Walk {
    libraries: &'static Libraries,
    place: Place,
    /// Whether the outermost function so far is one in which threads begin. Otherwise the walk has
    /// met the program's code, or has ended early for lack of unwinding tables.
    is_at_thread_start: bool,
}

impl Walk {
    /// Takes the next return address, and says whether the walk should go on.
    fn visit(&mut self, address: usize) -> bool {
        let libraries = self.libraries;
        let is_in_driver = libraries
            .driver
            .iter()
            .any(|library| library.addresses.contains(&address));
        let is_in_cupti = lies_in(&libraries.cupti, address);
        if is_in_driver {
            self.place.entry = address;
            self.place.depth += 1;
        }
        self.place.is_in_cupti |= is_in_cupti;
        self.is_at_thread_start = lies_in(&libraries.thread_starts, address);
        is_in_driver
            || is_in_cupti
            || self.is_at_thread_start
            || lies_in(&libraries.helpers, address)
    }
}

fn lies_in(libraries: &[Range<usize>], address: usize) -> bool {
    libraries
        .iter()
        .any(|addresses| addresses.contains(&address))
}

/// Walks the calling thread's stack up to the first function of the program's.
pub fn place_of_this_thread() -> Place {
    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, argument: *mut c_void) -> c_int;
        fn _Unwind_GetIP(context: *mut c_void) -> usize;
    }
    unsafe extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
        const CONTINUE: c_int = 0;
        const END_OF_STACK: c_int = 5;
        // SAFETY: the unwinder passes its own context.
        let address = unsafe { _Unwind_GetIP(context) };
        // SAFETY: the argument is the walk below, which nothing else borrows meanwhile.
        let walk = unsafe { &mut *walk.cast::<Walk>() };
        // The last entry of a whole stack has no address.
        if address != 0 && walk.visit(address) {
            CONTINUE
        } else {
            END_OF_STACK
        }
    }

    let Some(libraries) = LIBRARIES.get() else {
        return Place::default();
    };
    let mut walk = Walk {
        libraries,
        place: Place::default(),
        is_at_thread_start: false,
    };
    // SAFETY: the callback gets the walk that it expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    Place {
        is_in_program: !walk.is_at_thread_start,
        ..walk.place
    }
}
