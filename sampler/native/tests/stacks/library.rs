//! Builds and loads `fixture.c`.

use std::ffi::{CStr, CString, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;
use wire::stack::{Entry, EntryKind};

pub const OPTIMIZED: &str = "-O2 -fomit-frame-pointer";
pub const BUILDS: [&str; 3] = [OPTIMIZED, "-O2 -fno-omit-frame-pointer", "-O0"];

/// Keeps other tests from loading libraries, which would take addresses and renew the stacks.
pub fn alone() -> MutexGuard<'static, ()> {
    static LOADER: Mutex<()> = Mutex::new(());
    LOADER.lock().unwrap_or_else(PoisonError::into_inner)
}

pub type Function = unsafe extern "C" fn(*mut c_void);

#[repr(C)]
pub struct Task {
    pub callback: Function,
    pub argument: *mut c_void,
    pub number: usize,
}

pub struct Built(TempDir);

impl Built {
    pub fn with(flags: &str) -> Self {
        let built = Built(TempDir::new().unwrap());
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stacks/fixture.c");
        let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        compiler.args(["-shared", "-fPIC", "-pthread", "-Wl,--build-id"]);
        compiler
            .args(flags.split(' '))
            .arg(source)
            .arg("-o")
            .arg(built.path());
        assert!(compiler.status().unwrap().success());
        built
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().canonicalize().unwrap().join("libfixture.so")
    }

    pub fn load(&self) -> Library {
        Library::open(self.path().to_str().unwrap(), 0).unwrap()
    }
}

pub struct Library(*mut c_void);

impl Library {
    fn open(path: &str, flags: i32) -> Option<Self> {
        let path = CString::new(path).unwrap();
        // SAFETY: the library has no constructors, or is loaded already.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | flags) };
        (!handle.is_null()).then(|| Library(handle))
    }

    pub fn base(&self) -> usize {
        // SAFETY: a handle is a `struct link_map`, which starts with the base.
        unsafe { *self.0.cast() }
    }

    pub fn function(&self, name: &CStr) -> Function {
        // SAFETY: all the fixture's functions have this type.
        let function: Option<Function> =
            unsafe { std::mem::transmute(libc::dlsym(self.0, name.as_ptr())) };
        function.unwrap()
    }

    /// Runs `work` below one of the library's functions.
    #[inline(never)]
    pub fn call<T>(&self, name: &CStr, number: usize, mut work: impl FnMut() -> T) -> T {
        unsafe extern "C" fn run(work: *mut c_void) {
            // SAFETY: the argument is the closure below.
            unsafe { (*work.cast::<&mut dyn FnMut()>())() }
        }
        let mut result = None;
        let mut work: &mut dyn FnMut() = &mut || result = Some(work());
        let mut task = Task {
            callback: run,
            argument: (&raw mut work).cast(),
            number,
        };
        // SAFETY: the function takes a task, which outlives the call.
        unsafe { self.function(name)((&raw mut task).cast()) };
        result.unwrap()
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: nothing runs in the library any more.
        unsafe { libc::dlclose(self.0) };
    }
}

/// The address that an entry stands for, by what the loader says of its file.
pub fn address_of(entry: &Entry<Arc<str>>) -> usize {
    assert_eq!(entry.kind, EntryKind::ADDRESS);
    let is_program = *entry.file == *std::env::current_exe().unwrap().to_string_lossy();
    let path = if is_program { "" } else { &entry.file };
    let library = Library::open(path, libc::RTLD_NOLOAD);
    library
        .unwrap_or_else(|| panic!("{path} is not loaded"))
        .base()
        + entry.line as usize
}

/// The names of a stack's functions in the fixture.
pub fn names_in_fixture(stack: &[Entry<Arc<str>>]) -> Vec<String> {
    let entries = stack
        .iter()
        .filter(|entry| entry.file.ends_with("libfixture.so"));
    let names = entries.map(|entry| {
        // SAFETY: all zeros are a valid description, and every function of the fixture has a name.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address_of(entry) as *const c_void, &mut info);
            assert!(!info.dli_sname.is_null(), "{entry:?}");
            CStr::from_ptr(info.dli_sname)
                .to_string_lossy()
                .into_owned()
        }
    });
    names.collect()
}
