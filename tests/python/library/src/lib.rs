//! Lets the tests' Python programs call the readers of `sampler/python`, through `readers.py`.
//!
//! A text that is returned lasts until the thread's next call.
#![allow(unsafe_code)]

mod shutdown;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock};

use python::{BackwardCaller, Interpreter, OwnStacks, PythonThread, ThreadReader};
use wire::stack::SharedStack;

static INTERPRETER: LazyLock<Interpreter> = LazyLock::new(|| {
    let found = Interpreter::find().expect("the interpreter can be read");
    found.expect("this runs in Python")
});

thread_local! {
    static ANSWER: RefCell<CString> = RefCell::default();
    static OWN: RefCell<OwnStacks> = RefCell::default();
    static READERS: RefCell<HashMap<u32, ThreadReader>> = RefCell::default();
    /// The text of each stack, by its address. The stack is kept so that no other gets that address.
    static TEXTS: RefCell<HashMap<usize, (SharedStack, CString)>> = RefCell::default();
}

fn answer(text: String) -> *const c_char {
    ANSWER.set(CString::new(text).expect("names have no zero byte"));
    ANSWER.with_borrow(|text| text.as_ptr())
}

fn address_of(stack: &SharedStack) -> usize {
    Arc::as_ptr(stack).addr()
}

/// The stack's address, and then the function, file and line of each entry, with tabs between.
fn describe(stack: Option<&SharedStack>) -> String {
    let Some(stack) = stack else {
        return "0".into();
    };
    let mut text = address_of(stack).to_string();
    for entry in stack.iter() {
        text += &format!("\t{}\t{}\t{}", entry.function, entry.file, entry.line);
    }
    text
}

/// The interpreter's layout, or the reason why it is refused.
#[unsafe(no_mangle)]
pub extern "C" fn find() -> *const c_char {
    answer(match Interpreter::find() {
        Ok(interpreter) => format!("{interpreter:?}"),
        Err(refusal) => refusal.to_string(),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn own_stack() -> *const c_char {
    let Some(stack) = OWN.with_borrow_mut(|own| own.read(&INTERPRETER).cloned()) else {
        return answer(describe(None));
    };
    TEXTS.with_borrow_mut(|texts| {
        let (_, text) = texts.entry(address_of(&stack)).or_insert_with(|| {
            let text = CString::new(describe(Some(&stack))).expect("names have no zero byte");
            (stack, text)
        });
        text.as_ptr()
    })
}

/// Whether a thread that Python has never seen is given a stack.
#[unsafe(no_mangle)]
pub extern "C" fn has_native_thread_a_stack() -> bool {
    let thread = std::thread::spawn(|| OwnStacks::default().read(&INTERPRETER).is_some());
    thread.join().expect("the read does not panic")
}

/// A line for each thread of `pid`, for each of `count` reads.
#[unsafe(no_mangle)]
pub extern "C" fn threads(pid: u32, count: u32) -> *const c_char {
    READERS.with_borrow_mut(|readers| {
        let reader = readers.entry(pid).or_insert_with(|| ThreadReader::new(pid));
        let found: Vec<_> = (0..count).flat_map(|_| reader.read(&INTERPRETER)).collect();
        answer(found.iter().map(describe_thread).collect())
    })
}

fn describe_thread(thread: &PythonThread) -> String {
    let stack = describe(thread.stack.as_ref());
    let holds_gil = thread.holds_gil;
    let is_collecting = thread.is_collecting;
    format!("{} {holds_gil} {is_collecting} {stack}\n", thread.thread)
}

#[unsafe(no_mangle)]
pub extern "C" fn is_gil_futex(address: usize) -> bool {
    INTERPRETER.is_gil_futex(address)
}

/// Waits while a lasting thread with no Python frames, like PyTorch's, looks for its caller.
#[unsafe(no_mangle)]
pub extern "C" fn backward_caller() -> *const c_char {
    static REQUESTS: LazyLock<Sender<Sender<String>>> = LazyLock::new(|| {
        let (requests, received) = channel::<Sender<String>>();
        std::thread::spawn(move || {
            let mut caller = BackwardCaller::default();
            for reply in received {
                let first = describe(caller.read(&INTERPRETER));
                let second = describe(caller.read(&INTERPRETER));
                assert_eq!(first, second);
                reply.send(first).expect("the caller waits");
            }
        });
        requests
    });
    let (reply, replies) = channel();
    REQUESTS.send(reply).expect("the thread lives");
    answer(replies.recv().expect("the thread answers"))
}
