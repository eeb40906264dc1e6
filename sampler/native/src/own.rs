//! Reads the calling thread's stack.
#![allow(unsafe_code)]

use std::arch::asm;
use std::mem::MaybeUninit;
use std::ops::Range;

use wire::stack::SharedStack;

use crate::entries::KnownStacks;
use crate::finder::Finder;
use crate::memory::{Process, StackCopy};
use crate::memos::{Memos, Word};
use crate::module::Image;
use crate::modules::{Modules, Table};
use crate::unwinder::{Call, Fp, Frame, Thread, Unwinder};

/// How much memory a thread's remembered stacks may take, before they are all forgotten.
const MAX_BYTES: usize = 4 << 20;

/// How much of a stack is taken to be the thread's. With no limit on its size, glibc counts all the
/// free addresses below the main thread's stack, which other mappings may come to use.
const MAX_STACK_BYTES: usize = 64 << 20;

/// Reads one thread's stack, and unwinds it only when it is not one that it has seen before.
#[derive(Default)]
pub struct OwnStacks {
    unwinder: Unwinder,
    memory: StackMemory,
    memos: Memos<Outcome>,
    known: KnownStacks,
}

/// What a walk has led to.
struct Outcome {
    stack: Option<SharedStack>,
    /// One for each library on the stack that could be unloaded, from the innermost outwards.
    witnesses: Box<[Witness]>,
}

/// A call by which to tell that its library has not been replaced with another at the same address.
struct Witness {
    call: Call,
    code: Code,
}

/// The instructions around a call. They are aligned, and so lie in the call's page.
type Code = [usize; 8];

impl Witness {
    /// # Safety
    /// The call must be on the calling thread's stack.
    #[inline]
    unsafe fn code_around(call: Call) -> Code {
        let start = call.address - call.address % size_of::<Code>();
        // SAFETY: the thread will return to that page, so it is mapped.
        unsafe { (start as *const Code).read() }
    }

    /// Before glibc 2.35, only the code can be compared without a lock or a system call. A library
    /// that has the same code at the same addresses passes for the old one until the next refresh.
    ///
    /// # Safety
    /// The call must be on the calling thread's stack.
    #[inline]
    unsafe fn holds(&self, table: &Table) -> bool {
        let image = &table.modules[self.call.module].image;
        // SAFETY: passed on from the caller.
        unsafe {
            match table.finder {
                Some(finder) => image.is_found_at(self.call.address, finder),
                None => Self::code_around(self.call) == self.code,
            }
        }
    }
}

impl OwnStacks {
    /// The calling thread's stack, without its innermost entries in the probe, CUPTI and the driver.
    /// The same entries give the same allocation, until the modules change or memory runs short.
    #[inline(never)]
    pub fn read(&mut self, modules: &Modules) -> Option<&SharedStack> {
        let mut fp = 0;
        let frame = own_frame(&mut fp);
        if modules.update(&mut self.unwinder.table) {
            self.unwinder.forget_rules();
            self.forget_stacks();
        }
        self.memory.start_at(frame.sp);
        let index = self.recall(frame.sp).or_else(|| self.unwind(frame));
        // The walk reads this function's frame, which must therefore last until here.
        std::hint::black_box(&fp);
        self.memos.result(index?).stack.as_ref()
    }

    #[inline]
    fn recall(&mut self, sp: usize) -> Option<usize> {
        let index = self.memos.find(sp, |address| self.memory.word(address))?;
        let mut witnesses = self.memos.result(index).witnesses.iter();
        // SAFETY: the stack has the same return addresses as then. They are still those of calls,
        // as long as the libraries further in are the same, and those are checked first.
        let is_valid = witnesses.all(|witness| unsafe { witness.holds(&self.unwinder.table) });
        is_valid.then_some(index)
    }

    #[cold]
    #[inline(never)]
    fn unwind(&mut self, frame: Frame) -> Option<usize> {
        if self.memos.bytes + self.known.bytes > MAX_BYTES {
            self.forget_stacks();
        }
        let mut thread = CallingThread {
            memory: &mut self.memory,
            finder: self.unwinder.table.finder,
            words: Vec::new(),
        };
        let walk = self.unwinder.walk(frame, &mut thread);
        let words = thread.words;

        let table = &self.unwinder.table;
        let calls = walk.calls.iter();
        let tracing_calls = calls.take_while(|call| table.modules[call.module].is_tracing);
        let first_calls = walk.first_calls.iter();
        let in_libraries = first_calls.filter(|call| !table.modules[call.module].is_permanent);
        let witnesses = in_libraries.map(|&call| Witness {
            call,
            // SAFETY: the walk has just found the call on this thread's stack.
            code: unsafe { Witness::code_around(call) },
        });
        let outcome = Outcome {
            stack: self
                .known
                .stack_of(&walk.calls[tracing_calls.count()..], table),
            witnesses: witnesses.collect(),
        };
        self.known.bytes += size_of_val(&*outcome.witnesses);

        let added = self
            .memos
            .add(frame.sp, &words, outcome)
            .or_else(|outcome| {
                self.memos = Memos::default();
                self.memos.add(frame.sp, &words, outcome)
            });
        added.ok()
    }

    fn forget_stacks(&mut self) {
        self.memos = Memos::default();
        self.known = KnownStacks::default();
    }
}

/// The registers of the function into which this is inlined. The frame pointer is stored in `fp`,
/// so that a walk reads it as it does any other word of the stack.
#[inline(always)]
fn own_frame(fp: &mut usize) -> Frame {
    let fp: *mut usize = fp;
    let address;
    let sp;
    // SAFETY: this reads registers, and writes only to `fp`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov [{fp}], rbp", "mov {sp}, rsp", "lea {address}, [rip - 1]",
            fp = in(reg) fp, sp = out(reg) sp, address = out(reg) address,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "str x29, [{fp}]", "mov {sp}, sp", "adr {address}, .",
            fp = in(reg) fp, sp = out(reg) sp, address = out(reg) address,
        );
    }
    Frame {
        address,
        sp,
        fp: Fp::StoredAt(fp.expose_provenance()),
    }
}

/// The memory of the stack that the thread runs on.
#[derive(Default)]
struct StackMemory {
    /// The thread that last read, and the bounds of its stack.
    thread: libc::pthread_t,
    bounds: Range<usize>,
    /// The part that is in use. It is `None` on a coroutine's stack, whose bounds nobody tells us.
    own_part: Option<Range<usize>>,
    copy: StackCopy,
}

impl StackMemory {
    #[inline]
    fn start_at(&mut self, sp: usize) {
        // SAFETY: the function has no conditions.
        let thread = unsafe { libc::pthread_self() };
        if thread != self.thread {
            self.thread = thread;
            self.bounds = bounds_of_stack(thread).unwrap_or_default();
        }
        self.own_part = self.bounds.contains(&sp).then_some(sp..self.bounds.end);
        self.copy.forget();
    }

    #[inline]
    fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(size_of::<usize>()) {
            return None;
        }
        match &self.own_part {
            Some(part) if part.contains(&address) => {
                // SAFETY: the word is aligned, and lies in the used part of this thread's stack.
                Some(unsafe { (address as *const usize).read_volatile() })
            }
            Some(_) => None,
            None => self.copy.word(Process::Own, address),
        }
    }
}

#[cold]
fn bounds_of_stack(thread: libc::pthread_t) -> Option<Range<usize>> {
    let mut attributes = MaybeUninit::uninit();
    let mut start = std::ptr::null_mut();
    let mut length = 0;
    // SAFETY: the thread is the calling one, and the attributes are used only once they are filled.
    unsafe {
        if libc::pthread_getattr_np(thread, attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut length);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let end = start.addr() + length;
    Some(end - length.min(MAX_STACK_BYTES)..end)
}

/// The calling thread during a walk, with the words that have been read.
struct CallingThread<'a> {
    memory: &'a mut StackMemory,
    finder: Option<Finder>,
    words: Vec<Word>,
}

impl Thread for CallingThread<'_> {
    fn stack_word(&mut self, address: usize) -> Option<usize> {
        let value = self.memory.word(address)?;
        self.words.push(Word { address, value });
        Some(value)
    }

    fn is_loaded(&mut self, image: &Image, address: usize) -> bool {
        match self.finder {
            // SAFETY: the walk has found the call on this thread's stack.
            Some(finder) => unsafe { image.is_found_at(address, finder) },
            None => image.is_program() || image.is_loaded_in(Process::Own),
        }
    }

    fn copy(&mut self, image: &Image, address: usize, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: the object is loaded, and stays so because this thread will return into it.
        bytes.copy_from_slice(unsafe { image.bytes(address, bytes.len()) }?);
        Some(())
    }
}
