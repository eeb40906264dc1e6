//! The calling thread's stack.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

use native::{Modules, OwnStacks};
use wire::stack::{EntryKind, MAX_ENTRIES, SharedStack};

use crate::library::{BUILDS, Built, Library, OPTIMIZED, address_of, alone, names_in_fixture};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Reader {
    modules: Modules,
    stacks: OwnStacks,
}

impl Reader {
    fn new(modules: Modules) -> Self {
        modules.refresh();
        Reader {
            modules,
            stacks: OwnStacks::default(),
        }
    }

    fn for_each_glibc() -> [Self; 2] {
        [Modules::default(), Modules::as_with_old_glibc()].map(Reader::new)
    }

    fn read(&mut self) -> Option<SharedStack> {
        self.stacks.read(&self.modules).cloned()
    }

    /// Reads below a function of the library, and holds the stack against GCC's unwinder.
    fn read_whole(&mut self, library: &Library, name: &CStr, number: usize) -> SharedStack {
        let (stack, calls) = library.call(name, number, || (self.read(), calls_by_gcc()));
        let stack = stack.unwrap();
        let addresses: Vec<_> = stack.iter().map(address_of).collect();
        assert_eq!(addresses, calls[..addresses.len()]);
        assert!(stack.last().unwrap().file.ends_with("libfixture.so"));
        stack
    }
}

/// The addresses of the calls on this thread's stack, outermost first.
fn calls_by_gcc() -> Vec<usize> {
    let mut returns = [std::ptr::null_mut(); 256];
    // SAFETY: there is room for that many addresses.
    let count = unsafe { libc::backtrace(returns.as_mut_ptr(), returns.len() as c_int) };
    let returns = returns[..count as usize].iter().rev();
    returns.map(|address| address.addr() - 1).collect()
}

#[test]
fn stacks_equal_those_of_gcc_however_the_code_was_built() {
    let _alone = alone();
    for flags in BUILDS {
        let built = Built::with(flags);
        let library = built.load();
        for mut reader in Reader::for_each_glibc() {
            for bytes in [0, 1000, 0, 64, 1000] {
                let stack = reader.read_whole(&library, c"realigned", bytes);
                assert_eq!(
                    names_in_fixture(&stack),
                    ["realigned", "with_alloca", "leaf"]
                );
                assert_eq!(stack.last().unwrap().function.len(), 40);
            }
        }
    }
}

#[test]
fn many_stacks_at_one_stack_pointer_are_told_apart_and_found_again_without_allocating() {
    let _alone = alone();
    let built = Built::with(OPTIMIZED);
    let library = built.load();
    for mut reader in Reader::for_each_glibc() {
        let mut seen = HashSet::new();
        // An unrolled loop would call from two places.
        for round in 0..std::hint::black_box(2) {
            for path in 128..256 {
                let (stack, allocations, calls) = library.call(c"branch", path, || {
                    let before = ALLOCATIONS.get();
                    (
                        reader.read().unwrap(),
                        ALLOCATIONS.get() - before,
                        calls_by_gcc(),
                    )
                });
                assert!(
                    stack
                        .iter()
                        .map(address_of)
                        .eq(calls[..stack.len()].iter().copied())
                );
                assert_eq!(allocations == 0, round == 1);
                assert_eq!(seen.insert(stack.as_ptr()), round == 0);
            }
        }
    }
}

#[test]
fn reads_from_different_places_in_the_probe_give_one_allocation() {
    #[inline(never)]
    fn read_deeper(reader: &mut Reader) -> Option<SharedStack> {
        std::hint::black_box(reader.read())
    }
    let _alone = alone();
    let built = Built::with(OPTIMIZED);
    let library = built.load();
    let mut reader = Reader::new(Modules::default());
    let [first, second] = library.call(c"enter_a", 0, || [reader.read(), read_deeper(&mut reader)]);
    assert!(Arc::ptr_eq(&first.unwrap(), &second.unwrap()));
}

#[test]
fn memory_stays_bounded_under_ever_new_stacks() {
    let _alone = alone();
    let built = Built::with(OPTIMIZED);
    let library = built.load();
    let mut reader = Reader::new(Modules::default());
    let before = LIVE_BYTES.get();
    for path in 0..5000 {
        library.call(c"branch", 1 << 60 | path, || reader.read().unwrap());
        assert!(LIVE_BYTES.get() - before < 6 << 20);
    }
    reader.read_whole(&library, c"branch", 1 << 60);
}

#[test]
fn a_deep_stack_loses_its_middle() {
    let _alone = alone();
    let built = Built::with(OPTIMIZED);
    let library = built.load();
    let mut reader = Reader::new(Modules::default());
    let depths = [0, 1000];
    let [shallow, deep] =
        depths.map(|depth| library.call(c"recurse", depth, || reader.read().unwrap()));
    let omitted = deep.iter().find(|entry| entry.kind == EntryKind::OMITTED);
    assert_eq!(deep.len(), MAX_ENTRIES);
    assert_eq!(
        MAX_ENTRIES - 1 + omitted.unwrap().line as usize,
        shallow.len() + 1000
    );
    assert_eq!(deep[0], shallow[0]);
}

#[test]
fn a_stack_ends_at_code_without_tables_although_it_has_frame_pointers() {
    let _alone = alone();
    let built = Built::with("-O0 -fno-asynchronous-unwind-tables -fno-unwind-tables");
    let library = built.load();
    let mut reader = Reader::new(Modules::default());
    let stack = library.call(c"enter_a", 0, || reader.read().unwrap());
    assert_eq!(stack.len(), 1);
    assert_eq!(names_in_fixture(&stack), ["leaf"]);
}

/// Reads below one library, and then below another that has taken its place.
fn assert_successor_is_told_apart(mut reader: Reader, first: &Built, second: &Built) -> [usize; 2] {
    let mut bases = Vec::new();
    // All reads come from one place, so that they have the same stack pointer and callers.
    for (built, name, refreshes, is_known) in [
        (first, c"enter_a", true, true),
        (second, c"enter_b", false, false),
        (second, c"enter_b", true, true),
        (first, c"enter_a", false, false),
    ] {
        let library = built.load();
        bases.push(library.base());
        if refreshes {
            reader.modules.refresh();
        }
        let stack = library.call(name, 0, || reader.read());
        if is_known {
            assert_eq!(
                names_in_fixture(&stack.unwrap()),
                [name.to_str().unwrap(), "leaf"]
            );
        } else {
            assert_eq!(stack, None);
        }
    }
    [bases[0], bases[1]]
}

#[test]
fn a_library_in_the_place_of_another_never_gets_its_entries() {
    let _alone = alone();
    let first = Built::with(OPTIMIZED);
    for flags in ["-O0", "-O2 -DPADDING=9000"] {
        let second = Built::with(&format!("{flags} -DENTRY=enter_b"));
        for reader in Reader::for_each_glibc() {
            assert_successor_is_told_apart(reader, &first, &second);
        }
    }
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "qemu does not reuse addresses")]
fn not_even_if_its_code_and_addresses_are_the_same() {
    // SAFETY: the name is a C string.
    if unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr()) }.is_null() {
        assert!(std::env::var_os("CI").is_none(), "CI needs glibc 2.35");
        return eprintln!("skipped: this needs glibc 2.35");
    }
    let _alone = alone();
    for flags in ["-O2", "-O2 -Wl,--build-id=none"] {
        let first = Built::with(flags);
        let second = Built::with(&format!("{flags} -DENTRY=enter_b"));
        // Another thread's mappings can take the place now and then.
        let has_met = (0..20).any(|_| {
            let reader = Reader::new(Modules::default());
            let [old, new] = assert_successor_is_told_apart(reader, &first, &second);
            old == new
        });
        assert!(has_met, "the libraries were never loaded at one address");
    }
}

#[test]
fn a_coroutine_is_read_up_to_the_end_of_its_stack() {
    const STACK_BYTES: usize = 256 << 10;
    let _alone = alone();
    let built = Built::with(OPTIMIZED);
    let library = built.load();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new. Its upper half stays protected.
    let memory = unsafe {
        let start = libc::mmap(
            std::ptr::null_mut(),
            2 * STACK_BYTES,
            libc::PROT_NONE,
            flags,
            -1,
            0,
        );
        libc::mprotect(start, STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        start.expose_provenance()
    };
    for mut reader in Reader::for_each_glibc() {
        let mut read = || library.call(c"switch_stacks", memory, || reader.read().unwrap());
        let stack = read();
        assert_eq!(
            names_in_fixture(&stack),
            ["coroutine", "realigned", "with_alloca", "leaf"]
        );
        assert!(Arc::ptr_eq(&stack, &read()));
        reader.read_whole(&library, c"enter_a", 0);
    }
}

#[test]
fn reading_does_not_wait_for_a_thread_that_holds_the_loader() {
    unsafe extern "C" fn hold(_: *mut libc::dl_phdr_info, _: usize, barrier: *mut c_void) -> c_int {
        // SAFETY: the argument is the barrier below.
        let barrier = unsafe { &*barrier.cast::<Barrier>() };
        barrier.wait();
        barrier.wait();
        1
    }
    let _alone = alone();
    let built = Built::with(OPTIMIZED);
    let library = built.load();
    for mut reader in Reader::for_each_glibc() {
        let barrier = Barrier::new(2);
        let stack = std::thread::scope(|scope| {
            // SAFETY: the callback gets the barrier that it expects.
            scope.spawn(|| unsafe {
                libc::dl_iterate_phdr(Some(hold), (&raw const barrier).cast_mut().cast())
            });
            barrier.wait();
            let stack = library.call(c"enter_a", 0, || reader.read());
            barrier.wait();
            stack
        });
        assert_eq!(names_in_fixture(&stack.unwrap()), ["enter_a", "leaf"]);
    }
}

#[test]
fn threads_get_their_own_library_while_all_load_and_unload_theirs() {
    let _alone = alone();
    let builds = ["-O2", "-O0", "-O1 -DPADDING=9000"].map(Built::with);
    for Reader { modules, .. } in Reader::for_each_glibc() {
        let churn = |built: &Built| {
            let mut stacks = OwnStacks::default();
            let mut whole_stacks = 0;
            for round in 0..300 {
                let library = built.load();
                if round % 3 == 0 {
                    modules.refresh();
                }
                if let Some(stack) = library.call(c"enter_a", 0, || stacks.read(&modules).cloned())
                {
                    assert_eq!(Some(&*stack.last().unwrap().file), built.path().to_str());
                    assert_eq!(names_in_fixture(&stack), ["enter_a", "leaf"]);
                    whole_stacks += 1;
                }
            }
            assert!(whole_stacks > 0);
        };
        std::thread::scope(|scope| {
            for built in &builds {
                scope.spawn(|| churn(built));
            }
        });
    }
}

#[test]
fn a_child_that_is_forked_during_refreshes_can_use_the_loader() {
    unsafe extern "C" fn stop(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        1
    }
    let _alone = alone();
    let Reader { modules, .. } = Reader::new(Modules::default());
    let is_done = AtomicBool::new(false);
    let has_hung = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                modules.refresh();
            }
        });
        // SAFETY: the child only takes the loader's lock, under an alarm, and exits.
        let has_hung = (0..100).any(|_| unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(20);
                libc::dl_iterate_phdr(Some(stop), std::ptr::null_mut());
                libc::_exit(0);
            }
            let mut status = 0;
            libc::waitpid(child, &mut status, 0);
            status != 0
        });
        is_done.store(true, Relaxed);
        has_hung
    });
    assert!(!has_hung);
}
