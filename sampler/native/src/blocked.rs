//! Reads the stack of another thread, which is blocked in a system call.

use wire::stack::SharedStack;

use crate::entries::KnownStacks;
use crate::memory::{Process, StackCopy};
use crate::module::Image;
use crate::modules::Modules;
use crate::unwinder::{Fp, Frame, Thread, Unwinder, Walk};

/// How much memory the remembered stacks may take, before they are all forgotten.
const MAX_BYTES: usize = 2 << 20;

/// Reads the stacks of blocked threads. The kernel does all the reading, also of the libraries,
/// since the thread may wake and unload them.
#[derive(Default)]
pub struct BlockedStacks {
    unwinder: Unwinder,
    stack: StackCopy,
    known: KnownStacks,
}

impl BlockedStacks {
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

    fn walk(&mut self, modules: &Modules, pid: u32, sp: usize, pc: usize) -> Option<Walk> {
        if modules.update(&mut self.unwinder.table) || self.known.bytes > MAX_BYTES {
            self.unwinder.forget_rules();
            self.known = KnownStacks::default();
        }
        self.stack.forget();
        let frame = Frame {
            address: pc.checked_sub(1)?,
            sp,
            fp: Fp::Unknown,
        };
        let mut thread = BlockedThread {
            process: Process::WithId(pid),
            stack: &mut self.stack,
        };
        Some(self.unwinder.walk(frame, &mut thread))
    }
}

struct BlockedThread<'a> {
    process: Process,
    stack: &'a mut StackCopy,
}

impl Thread for BlockedThread<'_> {
    fn stack_word(&mut self, address: usize) -> Option<usize> {
        self.stack.word(self.process, address)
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
