//! Chooses and loads one CUPTI, and calls its functions.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

use crate::error::{Error, LoadError, Rejected};
use crate::search::{self, Places};
use crate::version::{CUDA_13_WITHOUT_UPDATE, NamedRelease, Needs, Release};

/// A loaded CUPTI. It is never unloaded, since it leaves threads and hooks behind.
pub struct Cupti {
    library: &'static Library,
    pub path: PathBuf,
    /// What `cuptiGetVersion` says, which tells the layout of records.
    pub version: u32,
    /// The oldest release that the library can be from.
    pub release: Release,
}

impl Cupti {
    /// Loads the best library that meets `needs`. The driver must be loaded: without it some
    /// versions crash.
    ///
    /// One that the program has already mapped comes first, since two copies would fight over the
    /// driver. Then comes what the user has `chosen`, or else what `places` hold.
    pub fn load_best(
        chosen: Option<&Path>,
        places: &Places,
        needs: &Needs,
    ) -> Result<Self, LoadError> {
        Self::first_accepted(chosen, places, needs, |cupti, _| Ok(cupti))
    }

    /// Gives `start` the library that [`load_best`](Self::load_best) would load, and the next if
    /// that one fails to start. The inner error is one that no other library would mend.
    pub fn start_best<T>(
        chosen: Option<&Path>,
        places: &Places,
        needs: &Needs,
        mut start: impl FnMut(Cupti) -> Result<T, Error>,
    ) -> Result<Result<T, Error>, LoadError> {
        Self::first_accepted(
            chosen,
            places,
            needs,
            |cupti, is_the_programs| match start(cupti) {
                Err(error) if error.may_be_the_librarys() && !is_the_programs => {
                    Err(format!("does not start ({error})"))
                }
                outcome => Ok(outcome),
            },
        )
    }

    /// Loads one library after another until `accept` takes one. `accept` is also told whether the
    /// program had loaded the library itself.
    fn first_accepted<T>(
        chosen: Option<&Path>,
        places: &Places,
        needs: &Needs,
        mut accept: impl FnMut(Cupti, bool) -> Result<T, String>,
    ) -> Result<T, LoadError> {
        let loaded = local::loader::libraries();
        let mapped = loaded.iter().filter(|path| search::is_cupti(path)).cloned();
        // The disk is searched only if no mapped library will do.
        let on_disk = std::iter::once_with(|| match chosen {
            Some(path) => search::chosen(path),
            None => places.candidates_for(needs.driver, &loaded),
        });

        let mut rejected: Vec<Rejected> = Vec::new();
        for path in mapped.chain(on_disk.flatten()) {
            if rejected.iter().any(|tried| tried.path == path) {
                continue;
            }
            match Self::load(&path, needs).and_then(|cupti| accept(cupti, loaded.contains(&path))) {
                Ok(accepted) => return Ok(accepted),
                Err(reason) => rejected.push(Rejected { path, reason }),
            }
        }
        Err(LoadError {
            rejected,
            driver: needs.driver,
        })
    }

    /// Whether this release has crashes that a profiler cannot wholly avoid, and later ones do not.
    pub fn lacks_crash_fixes(&self) -> bool {
        self.version == CUDA_13_WITHOUT_UPDATE
    }

    /// The release in words, for messages.
    pub fn describe_release(&self) -> String {
        format!(
            "{}{}",
            self.release,
            if self.lacks_crash_fixes() {
                " before Update 1"
            } else {
                ""
            }
        )
    }

    /// Loads the library at `path` if it meets `needs`. The error completes a sentence that begins
    /// with the path.
    fn load(path: &Path, needs: &Needs) -> Result<Self, String> {
        let named = NamedRelease::of(path);
        if let Some(named) = named {
            needs
                .judge(named.major, named.minor)
                .map_err(|why| why.to_string())?;
        }
        // SAFETY: CUPTI's initialisers only set up its own state; it does nothing until it is
        // called.
        let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) };
        let library = library.map_err(|error| format!("cannot be loaded ({error})"))?;
        let mut version = 0;
        // SAFETY: this is the signature of cuptiGetVersion in every release, and the pointer is
        // valid for the call.
        let status = unsafe {
            let get_version =
                library.get::<unsafe extern "C" fn(*mut u32) -> u32>(b"cuptiGetVersion\0");
            get_version.map_err(|_| "is not CUPTI")?(&mut version)
        };
        Error::check("cuptiGetVersion", status)
            .map_err(|error| format!("does not work ({error})"))?;
        let mut release = Release::at_least(version);
        if let Some(named) = named {
            release = release.max(Release(named.major, named.minor.unwrap_or(0)));
        }
        needs
            .judge(release.0, Some(release.1))
            .map_err(|why| why.to_string())?;
        Ok(Cupti {
            library: Box::leak(Box::new(library)),
            path: path.to_owned(),
            version,
            release,
        })
    }

    /// Looks a function up.
    ///
    /// # Safety
    /// `F` must be the function's signature.
    pub(crate) unsafe fn function<F: Copy>(&self, name: &'static CStr) -> Result<F, Error> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for ever.
        let symbol = unsafe { self.library.get::<F>(name.to_bytes_with_nul()) };
        let missing = Error {
            call: name.to_str().unwrap_or_default(),
            code: Error::NOT_IMPLEMENTED,
        };
        symbol.map(|symbol| *symbol).map_err(|_| missing)
    }

    /// An address within the library.
    pub fn address(&self) -> usize {
        // SAFETY: any symbol can be read as an address.
        unsafe { self.function(c"cuptiGetVersion") }.unwrap_or(0)
    }

    /// Turns a kind of activity record on.
    pub(crate) fn enable(&self, kind: u32) -> Result<(), Error> {
        // SAFETY: the type is that of cupti_activity.h.
        unsafe { call!(self, cuptiActivityEnable(kind => u32)) }
    }

    /// Turns a kind of record on, and asks for the records of what exists already.
    pub(crate) fn enable_and_dump(&self, kind: u32) -> Result<(), Error> {
        // SAFETY: the type is that of cupti_activity.h.
        unsafe { call!(self, cuptiActivityEnableAndDump(kind => u32)) }
    }

    /// Has CUPTI take its times from `clock`.
    pub(crate) fn use_clock(&self, clock: extern "C" fn() -> u64) -> Result<(), Error> {
        // SAFETY: the type is that of cupti_activity.h, and a function lives as long as the
        // process.
        unsafe {
            call!(self, cuptiActivityRegisterTimestampCallback(clock => extern "C" fn() -> u64))
        }
    }

    /// Reads CUPTI's clock, which its records are on.
    pub(crate) fn timestamp(&self) -> Option<u64> {
        let mut time = 0;
        // SAFETY: the type is that of cupti_activity.h.
        unsafe { call!(self, cuptiGetTimestamp(&mut time => *mut u64)) }.ok()?;
        Some(time)
    }

    /// Checks a function's result, for `call!`.
    pub(crate) fn check(&self, call: &'static str, code: u32) -> Result<(), Error> {
        Error::check(call, code)
    }
}

/// Copies a C string. A null pointer gives an empty string.
///
/// # Safety
/// `pointer` must be null or a C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches that it is a C string.
    unsafe { CStr::from_ptr(pointer) }
        .to_string_lossy()
        .into_owned()
}

/// `call!(library, function(argument => Type, ...))` looks the function up in CUPTI or the driver,
/// calls it and checks its result. It needs an `unsafe` block, in which the types must be those of
/// NVIDIA's header.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        const BYTES: &[u8] = concat!(stringify!($name), "\0").as_bytes();
        const NAME: &std::ffi::CStr = match std::ffi::CStr::from_bytes_with_nul(BYTES) {
            Ok(name) => name,
            Err(_) => unreachable!(),
        };
        $library
            .function::<unsafe extern "C" fn($($type),*) -> u32>(NAME)
            .and_then(|function| $library.check(stringify!($name), function($($argument),*)))
    }};
}
pub(crate) use call;
