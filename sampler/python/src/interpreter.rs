//! Finds this process's interpreter, and decides whether it can be read.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::sync::atomic::{Ordering, fence};

use crate::layout::{Layout, Place, gil};
use crate::memory::{Direct, Memory, WORD};
use crate::relocation::{ProgramMark, Relocation};
use crate::symbols::Symbols;
use crate::{system, validate};

/// The runtime's pointer to its main interpreter is among this many of its first words. Every
/// release's runtime is larger.
const RUNTIME_HEAD_WORDS: usize = 160;

/// The CPython of this process. It need not be running: it may start later, or have ended.
#[derive(Debug)]
pub struct Interpreter {
    pub(crate) layout: Layout,
    /// The address of `PyCode_Type`.
    pub(crate) code_type: usize,
    /// The offset of Linux's id of a thread from its `pthread_t`.
    pub(crate) tid_in_pthread: Option<usize>,
    own_state: extern "C" fn() -> usize,
    main_state: extern "C" fn() -> usize,
    globals: Globals,
    /// This is set only in the copy that a [`ThreadReader`](crate::ThreadReader) keeps of a process
    /// which is no fork. All addresses are then that process's.
    elsewhere: Option<Elsewhere>,
}

#[derive(Clone, Copy, Debug)]
struct Elsewhere {
    main_state: usize,
    mark: ProgramMark,
}

/// How a release exports its global state.
#[derive(Debug)]
enum Globals {
    /// The addresses of 3.6's variables.
    Separate {
        finalizing: usize,
        gil_holder: usize,
    },
    Runtime {
        address: usize,
        is_finalizing: extern "C" fn() -> c_int,
    },
}

/// Why an interpreter is left alone. It displays as a sentence for the user.
#[derive(Debug)]
pub struct Unreadable {
    version: String,
    reason: &'static str,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Unreadable { version, reason } = self;
        write!(
            formatter,
            "Python stacks are not recorded, because Python {version} is {reason}."
        )
    }
}

impl std::error::Error for Unreadable {}

/// Who took the GIL last, and how often it has gone to another thread. While this stays the same,
/// no thread but `last_holder` has run any Python.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GilTurn {
    pub last_holder: usize,
    switches: usize,
}

/// The GIL at one moment. By default, nothing is known of it.
#[derive(Default)]
pub(crate) struct Gil {
    /// The state of the thread that holds it, or 0.
    pub holder: usize,
    /// 3.6 does not tell.
    pub turn: Option<GilTurn>,
}

impl Interpreter {
    /// Looks for CPython in this process. `Ok(None)` if there is none.
    pub fn find() -> Result<Option<Interpreter>, Unreadable> {
        let Some(symbols) = Symbols::find() else {
            return Ok(None);
        };
        let Some(version) = read_version(&symbols) else {
            return Ok(None);
        };
        match Interpreter::examine(&symbols, &version) {
            Ok(interpreter) => Ok(Some(interpreter)),
            Err(reason) => Err(Unreadable { version, reason }),
        }
    }

    fn examine(symbols: &Symbols, version: &str) -> Result<Interpreter, &'static str> {
        let minor = minor_of(version)
            .filter(|&minor| Layout::of(minor).is_some())
            .ok_or("not one of the releases from 3.6 to 3.14")?;
        if symbols.address(c"_Py_DecRefShared").is_some() {
            return Err("a free-threaded build");
        }
        if symbols.address(c"_Py_NegativeRefcount").is_some() {
            return Err("a debug build");
        }
        Interpreter::new(symbols, minor).ok_or("built in a way that is not known")
    }

    fn new(symbols: &Symbols, minor: u8) -> Option<Interpreter> {
        let main_state = match minor {
            6 => c"PyInterpreterState_Head",
            _ => c"PyInterpreterState_Main",
        };
        Some(Interpreter {
            layout: validate::checked_layout(symbols, minor)?,
            code_type: symbols.address(c"PyCode_Type")?,
            tid_in_pthread: system::tid_in_pthread(),
            // SAFETY: it returns a pointer from thread-local storage, and needs no GIL.
            own_state: unsafe { symbols.getter(c"PyGILState_GetThisThreadState") }?,
            // SAFETY: both return a pointer from a global variable.
            main_state: unsafe { symbols.getter(main_state) }?,
            globals: Globals::find(symbols, minor)?,
            elsewhere: None,
        })
    }

    /// The same interpreter as another process has it, whose `memory` this is. There is none before
    /// that has started, or with 3.6.
    pub(crate) fn in_process(&self, pid: u32, memory: &mut impl Memory) -> Option<Interpreter> {
        let Globals::Runtime {
            address,
            is_finalizing,
        } = self.globals
        else {
            return None;
        };
        let own_main = self.main_state()?;
        // SAFETY: only the start of the runtime is read, which is static.
        let mut own_memory = unsafe { Direct::new() };
        let mut head = (0..RUNTIME_HEAD_WORDS).map(|index| address + index * WORD);
        let pointer = head.find(|&at| own_memory.word(at) == Some(own_main))?;

        let relocation = Relocation::find(pid, self.code_type, memory)?;
        let main_state = memory.word(relocation.apply(pointer))?;
        (main_state != 0).then_some(Interpreter {
            code_type: relocation.apply(self.code_type),
            globals: Globals::Runtime {
                address: relocation.apply(address),
                is_finalizing,
            },
            elsewhere: Some(Elsewhere {
                main_state,
                mark: relocation.mark,
            }),
            ..*self
        })
    }

    /// Whether `memory` is that of the program whose addresses these are, or of a fork of it. After
    /// `exec`, another Python could have other code there.
    pub(crate) fn runs_in(&self, memory: &mut impl Memory) -> bool {
        let mark = match (self.elsewhere, system::program_mark()) {
            (Some(elsewhere), _) => Some(elsewhere.mark),
            (None, 0) => None,
            // SAFETY: the random bytes last as long as the program.
            (None, bytes) => ProgramMark::read(bytes, &mut unsafe { Direct::new() }),
        };
        mark.is_some_and(|mark| memory.word(mark.address) == Some(mark.word))
    }

    /// Whether a thread that is blocked in `futex(address)` waits for the GIL, in this process or a
    /// forked child. With 3.6 the answer is always no.
    pub fn is_gil_futex(&self, address: usize) -> bool {
        let is_within = |start| (start..start + gil::SIZE).contains(&address);
        self.gil_address().is_some_and(is_within)
            && self.own_gil().is_some_and(|gil| gil.turn.is_some())
    }

    /// The address of the calling thread's state.
    #[inline]
    pub(crate) fn own_state(&self) -> Option<usize> {
        Some((self.own_state)()).filter(|&state| state != 0)
    }

    /// The address of the main interpreter's state, while there is one.
    pub(crate) fn main_state(&self) -> Option<usize> {
        if let Some(elsewhere) = self.elsewhere {
            return Some(elsewhere.main_state);
        }
        Some((self.main_state)()).filter(|&state| state != 0)
    }

    /// Whether a shutdown had begun by the time of the reads before this call.
    #[inline]
    pub(crate) fn is_finalizing(&self) -> bool {
        fence(Ordering::Acquire);
        match self.globals {
            Globals::Separate { finalizing, .. } => {
                // SAFETY: this is a static variable.
                unsafe { Direct::new() }.word(finalizing) != Some(0)
            }
            Globals::Runtime { is_finalizing, .. } => is_finalizing() != 0,
        }
    }

    pub(crate) fn address_of(&self, place: Place) -> Option<usize> {
        match (place, &self.globals) {
            (Place::Interpreter(offset), _) => Some(self.main_state()? + offset),
            (Place::Runtime(offset), Globals::Runtime { address, .. }) => Some(address + offset),
            (Place::Runtime(_), Globals::Separate { .. }) => None,
        }
    }

    fn gil_address(&self) -> Option<usize> {
        self.address_of(self.layout.gil?)
    }

    pub(crate) fn read_gil(&self, memory: &mut impl Memory) -> Option<Gil> {
        if let Globals::Separate { gil_holder, .. } = self.globals {
            let holder = memory.word(gil_holder)?;
            return Some(Gil { holder, turn: None });
        }
        let address = self.gil_address()?;
        let last_holder = memory.field(address, gil::LAST_HOLDER)?;
        let locked = memory.field(address, gil::LOCKED)? as i32;
        let switches = memory.field(address, gil::SWITCHES)?;
        // Up to 3.12 nothing confirms the GIL's offset, so what is there must look like one.
        let interval = memory.field(address, gil::SWITCH_INTERVAL)?;
        let is_plausible = (1..=u32::MAX as usize).contains(&interval)
            && matches!(locked, 0 | 1)
            && last_holder != 0
            && last_holder.is_multiple_of(WORD);
        if !is_plausible {
            return Some(Gil::default());
        }
        Some(Gil {
            holder: if locked == 1 { last_holder } else { 0 },
            turn: Some(GilTurn {
                last_holder,
                switches,
            }),
        })
    }

    /// This process's GIL, read without a system call.
    pub(crate) fn own_gil(&self) -> Option<Gil> {
        if self.elsewhere.is_some() {
            return None;
        }
        // SAFETY: the GIL is static in every release. From 3.12 on it lies in the main
        // interpreter's state, which is part of the runtime by then.
        self.read_gil(&mut unsafe { Direct::new() })
    }
}

impl Globals {
    fn find(symbols: &Symbols, minor: u8) -> Option<Globals> {
        if minor == 6 {
            return Some(Globals::Separate {
                finalizing: symbols.address(c"_Py_Finalizing")?,
                gil_holder: symbols.address(c"_PyThreadState_Current")?,
            });
        }
        let is_finalizing = match minor {
            ..=12 => c"_Py_IsFinalizing",
            _ => c"Py_IsFinalizing",
        };
        Some(Globals::Runtime {
            address: symbols.address(c"_PyRuntime")?,
            // SAFETY: it only tests a global variable.
            is_finalizing: unsafe { symbols.getter(is_finalizing) }?,
        })
    }
}

/// The version, such as `3.12.3` or `3.15.0a1`.
fn read_version(symbols: &Symbols) -> Option<String> {
    // SAFETY: it returns a static text, and may be called before the interpreter starts.
    let get_version = unsafe { symbols.getter::<*const c_char>(c"Py_GetVersion") }?;
    // SAFETY: that text is a C string.
    let text = unsafe { CStr::from_ptr(get_version()) }.to_bytes();
    let word = text.iter().take_while(|byte| byte.is_ascii_graphic());
    Some(word.map(|&byte| char::from(byte)).collect())
}

/// The 12 of `3.12.3`. `None` for an alpha or a beta, whose layout is not yet the release's.
fn minor_of(version: &str) -> Option<u8> {
    let (minor, micro) = version.strip_prefix("3.")?.split_once('.')?;
    let is_early = micro.bytes().any(|byte| matches!(byte, b'a' | b'b'));
    minor.parse().ok().filter(|_| !is_early)
}
