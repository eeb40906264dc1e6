//! Reads the stack of another thread: one that is blocked in a system call, or of which the kernel
//! has made an image as it ran.

use wire::stack::SharedStack;

use crate::entries::KnownStacks;
use crate::memory::{Process, StackCopy};
use crate::module::Image;
use crate::modules::Modules;
use crate::unwinder::{Fp, Frame, Thread, Unwinder, Walk};

/// How much memory the remembered stacks may take, before they are all forgotten.
const MAX_BYTES: usize = 2 << 20;

/// The address that stands for the frame pointer's register in a [`StackImage`].
const FP_REGISTER: usize = 0;

/// A thread of this process at one moment.
pub struct StackImage<'a> {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    /// The start of its stack, from `sp` up.
    pub bytes: &'a [u8],
}

impl StackImage<'_> {
    fn word(&self, address: usize) -> Option<usize> {
        if address == FP_REGISTER {
            return Some(self.fp);
        }
        let bytes = self.bytes.get(address.checked_sub(self.sp)?..)?;
        Some(usize::from_ne_bytes(*bytes.first_chunk()?))
    }
}

/// Reads the stacks of other threads. The kernel does all the reading, also of the libraries,
/// since the thread may wake and unload them.
#[derive(Default)]
pub struct OtherStacks {
    unwinder: Unwinder,
    stack: StackCopy,
    known: KnownStacks,
}

impl OtherStacks {
    /// The stack of a thread of this process or of a forked child, from the two registers in
    /// `/proc/PID/task/TID/syscall`. It holds only if the thread has not woken meanwhile.
    ///
    /// On aarch64, it ends at a function whose return address is still in a register.
    pub fn read(
        &mut self,
        modules: &Modules,
        pid: u32,
        sp: usize,
        pc: usize,
    ) -> Option<SharedStack> {
        let walk = self.walk(modules, pid, sp, pc)?;
        self.known.stack_of(&walk.calls, &self.unwinder.table)
    }

    /// Like [`read`](Self::read), but gives an address in each function, the innermost first.
    pub fn addresses(&mut self, modules: &Modules, pid: u32, sp: usize, pc: usize) -> Vec<usize> {
        let walk = self.walk(modules, pid, sp, pc).unwrap_or_default();
        walk.calls.iter().map(|call| call.address).collect()
    }

    /// The stack in an image, as far as that reaches.
    pub fn read_image(&mut self, modules: &Modules, image: &StackImage<'_>) -> Option<SharedStack> {
        self.update(modules);
        let frame = Frame {
            address: image.pc,
            sp: image.sp,
            fp: Fp::StoredAt(FP_REGISTER),
        };
        let mut thread = OtherThread {
            process: Process::WithId(std::process::id()),
            stack: &mut |address| image.word(address),
        };
        let walk = self.unwinder.walk(frame, &mut thread);
        self.known.stack_of(&walk.calls, &self.unwinder.table)
    }

    fn walk(&mut self, modules: &Modules, pid: u32, sp: usize, pc: usize) -> Option<Walk> {
        self.update(modules);
        self.stack.forget();
        let frame = Frame {
            address: pc.checked_sub(1)?,
            sp,
            fp: Fp::Unknown,
        };
        let process = Process::WithId(pid);
        let mut thread = OtherThread {
            process,
            stack: &mut |address| self.stack.word(process, address),
        };
        Some(self.unwinder.walk(frame, &mut thread))
    }

    fn update(&mut self, modules: &Modules) {
        if modules.update(&mut self.unwinder.table) || self.known.bytes > MAX_BYTES {
            self.unwinder.forget_rules();
            self.known = KnownStacks::default();
        }
    }
}

struct OtherThread<'a> {
    process: Process,
    /// Gives the word at an address of its stack.
    stack: &'a mut dyn FnMut(usize) -> Option<usize>,
}

impl Thread for OtherThread<'_> {
    fn stack_word(&mut self, address: usize) -> Option<usize> {
        (self.stack)(address)
    }

    fn is_loaded(&mut self, image: &Image, _address: usize) -> bool {
        image.is_loaded_in(self.process)
    }

    fn copy(&mut self, image: &Image, address: usize, bytes: &mut [u8]) -> Option<()> {
        image.has_bytes(address, bytes.len()).then_some(())?;
        self.process.copy(address, bytes)
    }

    #[cfg(target_arch = "x86_64")]
    fn recover_fp(
        &mut self,
        image: &Image,
        frame: &Frame,
        rule: &crate::rule::Rule,
    ) -> Option<usize> {
        let process = self.process;
        crate::prologue::recover_fp(self, process, image, frame, rule)
    }
}
