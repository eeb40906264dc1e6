//! The stacks of threads that are blocked in a system call.

use std::ffi::CStr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use libc::{SYS_clock_nanosleep, SYS_futex, SYS_nanosleep, SYS_ppoll, c_long};
use native::{Modules, OtherStacks};
use wire::stack::SharedStack;

use crate::library::{BUILDS, Built, Function, Library, OPTIMIZED, Task, alone, names_in_fixture};

struct Registers {
    sp: usize,
    pc: usize,
}

/// Waits until a thread is blocked in one of these calls.
fn registers_of(pid: u32, thread: i32, calls: &[c_long]) -> Registers {
    for _ in 0..30_000 {
        let line = std::fs::read_to_string(format!("/proc/{pid}/task/{thread}/syscall")).unwrap();
        let words: Vec<_> = line.split_whitespace().collect();
        if words[0].parse().is_ok_and(|call| calls.contains(&call))
            && let [.., sp, pc] = words[..]
        {
            let [sp, pc] = [sp, pc].map(|word| usize::from_str_radix(&word[2..], 16).unwrap());
            return Registers { sp, pc };
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    panic!("the thread did not block");
}

fn run(dispatch: Function, callback: Function, argument: usize) {
    let mut task = Task {
        callback,
        argument: argument as *mut _,
        number: 0,
    };
    // SAFETY: both functions take a task.
    unsafe { dispatch((&raw mut task).cast()) };
}

/// A forked child that is blocked in a function of the library.
struct Child {
    pid: i32,
    registers: Registers,
}

impl Child {
    fn blocked_in(library: &Library, name: &CStr, calls: &[c_long]) -> Self {
        let [dispatch, wait] = [c"dispatch", name].map(|name| library.function(name));
        // SAFETY: the child takes no locks, and ends with this thread at the latest.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                run(dispatch, wait, 0);
                libc::_exit(0);
            }
            pid
        };
        assert!(pid > 0);
        let registers = registers_of(pid as u32, pid, calls);
        Child { pid, registers }
    }

    fn read(&self, stacks: &mut OtherStacks, modules: &Modules) -> SharedStack {
        let Registers { sp, pc } = self.registers;
        stacks.read(modules, self.pid as u32, sp, pc).unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: the child is ours, and has not been waited for.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, std::ptr::null_mut(), 0);
        }
    }
}

fn modules() -> Modules {
    let modules = Modules::default();
    modules.refresh();
    modules
}

/// Whether a stack reaches the C library's start of a thread.
fn is_whole(stack: &SharedStack) -> bool {
    stack[0].file.contains("/libc") && !names_in_fixture(stack).is_empty()
}

#[test]
fn a_wait_for_a_mutex_leads_to_its_callers() {
    let _alone = alone();
    for flags in BUILDS {
        let built = Built::with(flags);
        let library = built.load();
        let [dispatch, wait] = [c"dispatch", c"wait_for_mutex"].map(|name| library.function(name));
        let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
        let address = (&raw mut mutex).expose_provenance();
        // SAFETY: the mutex is initialized, and outlives the thread.
        unsafe { libc::pthread_mutex_lock(&raw mut mutex) };
        let (sender, receiver) = mpsc::channel();
        let waiter = std::thread::spawn(move || {
            // SAFETY: the function has no conditions.
            sender.send(unsafe { libc::gettid() }).unwrap();
            run(dispatch, wait, address);
        });

        let pid = std::process::id();
        let thread = receiver.recv().unwrap();
        let Registers { sp, pc } = loop {
            // Sending may have to wait for a lock too.
            let registers = registers_of(pid, thread, &[SYS_futex]);
            let line = std::fs::read_to_string(format!("/proc/{pid}/task/{thread}/syscall"));
            let awaited = format!("{SYS_futex} {address:#x} ");
            let line = line.unwrap();
            if line.starts_with(&awaited) && line.contains(&format!("{:#x}", registers.sp)) {
                break registers;
            }
        };
        let stack = OtherStacks::default()
            .read(&modules(), pid, sp, pc)
            .unwrap();
        // SAFETY: this thread has locked it.
        unsafe { libc::pthread_mutex_unlock(&raw mut mutex) };
        waiter.join().unwrap();

        assert_eq!(
            names_in_fixture(&stack),
            ["dispatch", "wait_for_mutex"],
            "{flags}"
        );
        assert!(is_whole(&stack), "{flags}: {stack:#?}");
    }
}

#[test]
fn waits_in_a_forked_child_lead_to_their_callers() {
    let _alone = alone();
    for flags in BUILDS {
        let built = Built::with(flags);
        let library = built.load();
        let modules = modules();
        let mut stacks = OtherStacks::default();
        for name in [c"wait_for_time", c"wait_for_futex"] {
            let calls = [SYS_nanosleep, SYS_clock_nanosleep, SYS_futex];
            let child = Child::blocked_in(&library, name, &calls);
            let stack = child.read(&mut stacks, &modules);
            assert_eq!(
                names_in_fixture(&stack),
                ["dispatch", name.to_str().unwrap()],
                "{flags}"
            );
            assert!(is_whole(&stack), "{flags}: {stack:#?}");
            assert!(Arc::ptr_eq(&stack, &child.read(&mut stacks, &modules)));
        }
    }
}

#[test]
fn a_frame_of_unknown_size_ends_the_stack_among_old_return_addresses() {
    let _alone = alone();
    for flags in BUILDS {
        let built = Built::with(flags);
        let library = built.load();
        let child = Child::blocked_in(&library, c"wait_below_alloca", &[SYS_ppoll]);
        let stack = child.read(&mut OtherStacks::default(), &modules());
        assert_eq!(names_in_fixture(&stack), ["wait_below_alloca"], "{flags}");
    }
}

#[test]
fn a_child_does_not_get_the_library_that_its_parent_has_since_loaded_there() {
    let _alone = alone();
    let first = Built::with(OPTIMIZED);
    let second = Built::with("-O2 -DENTRY=enter_b");
    let child = Child::blocked_in(&first.load(), c"wait_for_futex", &[SYS_futex]);
    let _library = second.load();
    let stack = child.read(&mut OtherStacks::default(), &modules());
    assert!(
        stack.iter().all(|entry| entry.file.contains("/libc")),
        "{stack:#?}"
    );
}

#[test]
fn registers_that_make_no_sense_give_no_callers() {
    let _alone = alone();
    let modules = modules();
    let mut stacks = OtherStacks::default();
    let pid = std::process::id();
    let pc = (libc::getpid as *const ()).addr() + 1;
    for sp in [0, 3, usize::MAX - 7, usize::MAX] {
        assert_eq!(stacks.read(&modules, pid, sp, pc).unwrap().len(), 1);
        assert_eq!(stacks.read(&modules, pid, sp, sp), None);
    }
}
