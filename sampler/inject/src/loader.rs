//! Has the stub's new thread load a library and call into it.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use crate::contract::{CALL, IDLE, MAILBOX_BYTES, Mailbox, QUIT};
use crate::memory::put_words;
use crate::{Error, Process, Program, search};

/// The longest that a call may take. `dlopen` waits while the program loads libraries of its own.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

const POLL_PERIOD: Duration = Duration::from_millis(1);
const MAX_ERROR_BYTES: usize = 512;

/// What `/proc` calls the file that the stub makes.
const FILE_NAME: &str = "/memfd:libgptui-probe-attached (deleted)";

/// What `dlopen` has returned in the other process.
#[derive(Clone, Copy)]
pub struct Library(u64);

/// A thread of ours in another process. It ends when this is dropped, or soon after we have died.
pub struct Loader<'a> {
    process: &'a Process,
    program: &'a Program,
    mailbox: u64,
}

impl<'a> Loader<'a> {
    /// The most bytes that a function can be given.
    pub const MAX_ARGUMENT_BYTES: usize = MAILBOX_BYTES - size_of::<Mailbox>();

    /// Starts the thread. This is the only step that stops a thread of the program.
    pub fn start(process: &'a Process, program: &'a Program) -> Result<Self, Error> {
        program.glibc_function("dlopen")?;
        let loader = Loader {
            process,
            program,
            mailbox: search::start_thread(process, program)?,
        };
        loader.wait_until_idle()?;
        Ok(loader)
    }

    /// The library with this soname, if the process has loaded one.
    pub fn find(&self, soname: &CStr) -> Result<Option<Library>, Error> {
        let name = self.pass(soname.to_bytes_with_nul())?;
        let handle = self.call_glibc(
            "dlopen",
            [name, (libc::RTLD_LAZY | libc::RTLD_NOLOAD) as u64],
        )?;
        Ok(if handle == 0 {
            None
        } else {
            Some(Library(handle))
        })
    }

    /// Loads a library from memory, so that the process need share no files with us.
    pub fn load(&self, contents: &[u8]) -> Result<Library, Error> {
        let descriptor = self.field(offset_of!(Mailbox, file))? as i64;
        if descriptor < 0 {
            return Err(Error::NoMemoryFile(io::Error::from_raw_os_error(
                -descriptor as i32,
            )));
        }
        self.open_file(descriptor)?.write_all(contents)?;

        // The loader knows a library by its path. With the thread's id in it, this one differs
        // from any by which the program loads a file in memory.
        let tid = self.field(offset_of!(Mailbox, tid))?;
        let path = self.pass(format!("/proc/self/task/{tid}/fd/{descriptor}\0").as_bytes())?;
        match self.call_glibc("dlopen", [path, libc::RTLD_NOW as u64])? {
            0 => Err(self.loader_error()?),
            handle => Ok(Library(handle)),
        }
    }

    /// Calls `int function(const void *bytes, size_t length)` in the library.
    pub fn call(&self, library: Library, function: &CStr, argument: &[u8]) -> Result<i32, Error> {
        let name = self.pass(function.to_bytes_with_nul())?;
        let address = self.call_glibc("dlsym", [library.0, name])?;
        if address == 0 {
            return Err(self.loader_error()?);
        }
        Ok(self.call_at(address, [self.pass(argument)?, argument.len() as u64])? as i32)
    }

    /// Opens the stub's file for writing. The number could have become that of one of the
    /// program's files, so what it leads to is checked before it is really opened.
    fn open_file(&self, descriptor: i64) -> Result<File, Error> {
        let theirs = self.process.path(&format!("fd/{descriptor}"));
        let held = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(theirs)?;
        let ours = format!("/proc/self/fd/{}", held.as_raw_fd());
        if std::fs::read_link(&ours)?.as_os_str() != FILE_NAME || held.metadata()?.len() != 0 {
            return Err(Error::NoMemoryFile(io::Error::from_raw_os_error(
                libc::EBADF,
            )));
        }
        Ok(File::options().write(true).open(ours)?)
    }

    fn loader_error(&self) -> Result<Error, Error> {
        let text = self
            .program
            .memory
            .read_string(self.call_glibc("dlerror", [0, 0])?, MAX_ERROR_BYTES)?;
        Ok(Error::Load(String::from_utf8_lossy(&text).into_owned()))
    }

    /// Puts bytes where the next call can read them, and returns their address.
    fn pass(&self, bytes: &[u8]) -> Result<u64, Error> {
        if bytes.len() > Self::MAX_ARGUMENT_BYTES {
            return Err(Error::Io(io::Error::from_raw_os_error(libc::E2BIG)));
        }
        let address = self.mailbox + size_of::<Mailbox>() as u64;
        self.program.memory.write(address, bytes)?;
        Ok(address)
    }

    fn call_glibc(&self, function: &'static str, arguments: [u64; 2]) -> Result<u64, Error> {
        self.call_at(self.program.glibc_function(function)?, arguments)
    }

    fn call_at(&self, function: u64, arguments: [u64; 2]) -> Result<u64, Error> {
        let mut request = [0; 24];
        put_words(&mut request, 0, &[function, arguments[0], arguments[1]]);
        self.program.memory.write(
            self.mailbox + offset_of!(Mailbox, function) as u64,
            &request,
        )?;
        self.program.memory.write(self.mailbox, &[CALL])?;
        self.wait_until_idle()?;
        self.field(offset_of!(Mailbox, result))
    }

    fn wait_until_idle(&self) -> Result<(), Error> {
        let began = Instant::now();
        while !self.is_idle()? {
            if began.elapsed() > CALL_TIMEOUT {
                return Err(Error::Timeout);
            }
            std::thread::sleep(POLL_PERIOD);
        }
        Ok(())
    }

    fn is_idle(&self) -> Result<bool, Error> {
        Ok(self.field(offset_of!(Mailbox, state))? as u8 == IDLE)
    }

    /// Reads a word of the mailbox. That only fails once the process has ended or called `exec`.
    fn field(&self, offset: usize) -> Result<u64, Error> {
        self.program
            .memory
            .read_number(self.mailbox + offset as u64, 8)
            .map_err(|_| Error::Gone)
    }
}

impl Drop for Loader<'_> {
    fn drop(&mut self) {
        if self.is_idle().unwrap_or(false) {
            let _ = self.program.memory.write(self.mailbox, &[QUIT]);
        }
    }
}
