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

const LOADER_NAMES: [&str; 2] = ["ld-linux", "ld-2."];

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
    /// The return address in the innermost of them, which tells one look-up from another.
    pub site: usize,
    /// The return address in the outermost of them, which tells what was called.
    pub entry: usize,
}

/// The libraries that are not the program's. None of them is ever unloaded.
struct Libraries {
    driver: Vec<Object>,
    thread_starts: Vec<Range<usize>>,
    loader: Vec<Range<usize>>,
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
            loader: Vec::new(),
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
            } else if object.is_named_like(&LOADER_NAMES) {
                libraries.loader.push(object.addresses);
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
    fn new() -> Option<Self> {
        Some(Walk {
            libraries: LIBRARIES.get()?,
            place: Place::default(),
            is_at_thread_start: false,
        })
    }

    /// Takes the next return address, and says whether the walk should go on.
    fn visit(&mut self, address: usize) -> bool {
        let libraries = self.libraries;
        let is_in_driver = libraries
            .driver
            .iter()
            .any(|library| library.addresses.contains(&address));
        let is_in_cupti = lies_in(&libraries.cupti, address);
        if is_in_driver {
            if self.place.depth == 0 {
                self.place.site = address;
            }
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
    let Some(mut walk) = Walk::new() else {
        return Place::default();
    };
    walk_own_stack(&mut |address| walk.visit(address));
    Place {
        is_in_program: !walk.is_at_thread_start,
        ..walk.place
    }
}

/// Whether the calling thread runs the constructor of a library, and so holds the loader's lock.
pub fn is_this_thread_loading() -> bool {
    let loader = LIBRARIES
        .get()
        .map_or(&[][..], |libraries| &libraries.loader);
    let mut is_loading = false;
    walk_own_stack(&mut |address| {
        is_loading = lies_in(loader, address);
        !is_loading
    });
    is_loading
}

type Visit<'a> = &'a mut dyn FnMut(usize) -> bool;

/// Gives `visit` each return address from the innermost outwards, for as long as it asks for more.
fn walk_own_stack(mut visit: Visit<'_>) {
    type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(callback: Callback, argument: *mut c_void) -> c_int;
        fn _Unwind_GetIP(context: *mut c_void) -> usize;
    }
    unsafe extern "C" fn callback(context: *mut c_void, visit: *mut c_void) -> c_int {
        const CONTINUE: c_int = 0;
        const END_OF_STACK: c_int = 5;
        // SAFETY: the unwinder passes its own context.
        let address = unsafe { _Unwind_GetIP(context) };
        // SAFETY: the argument is the closure below, which nothing else borrows meanwhile.
        let visit = unsafe { &mut *visit.cast::<Visit<'_>>() };
        // The last entry of a whole stack has no address.
        if address != 0 && visit(address) {
            CONTINUE
        } else {
            END_OF_STACK
        }
    }

    // SAFETY: the callback gets the closure that it expects.
    unsafe { _Unwind_Backtrace(callback, (&raw mut visit).cast()) };
}

/// Whose thread it is that sleeps in the driver or in CUPTI.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sleeper {
    OfProgram,
    /// Its stack shows no code of the program's, as far as it could be followed.
    Unknown,
}

/// Says whether a thread with this stack, innermost first, sleeps in the driver or in CUPTI.
pub fn sleeper_in_driver(addresses: &[usize]) -> Option<Sleeper> {
    let mut walk = Walk::new()?;
    let has_met_program = !addresses.iter().all(|&address| walk.visit(address));
    if walk.place.depth == 0 && !walk.place.is_in_cupti {
        None
    } else if has_met_program {
        Some(Sleeper::OfProgram)
    } else {
        Some(Sleeper::Unknown)
    }
}
