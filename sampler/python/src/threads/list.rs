//! The list of an interpreter's threads, and what they share.

use crate::interpreter::{Gil, Interpreter};
use crate::memory::Memory;

/// Older threads than this many are not read. The limit also ends a torn list that loops.
const MAX_THREADS: usize = 2048;

pub struct ThreadList {
    pub threads: Vec<ListedThread>,
    pub gil: Gil,
    pub is_collecting: bool,
}

pub struct ListedThread {
    /// The address of its `PyThreadState`.
    pub state: usize,
    pub tid: u32,
}

impl ThreadList {
    pub fn read(interpreter: &Interpreter, memory: &mut impl Memory) -> Option<ThreadList> {
        if !interpreter.runs_in(memory) {
            return None;
        }
        let layout = &interpreter.layout;
        let main = interpreter.main_state()?;
        let gil = interpreter.read_gil(memory)?;
        let is_collecting = layout.collecting.and_then(|place| {
            let address = interpreter.address_of(place)?;
            Some(memory.narrow_field(0, address)? as i32 == 1)
        });

        let mut threads = Vec::new();
        let mut state = memory.field(main, layout.threads)?;
        for _ in 0..MAX_THREADS {
            // A state that was freed during the read ends the list early.
            if state == 0 || memory.field(state, layout.thread.interpreter) != Some(main) {
                break;
            }
            if let Some(tid) = read_tid(interpreter, memory, state) {
                threads.push(ListedThread { state, tid });
            }
            state = memory.field(state, layout.thread.next).unwrap_or(0);
        }
        Some(ThreadList {
            threads,
            gil,
            is_collecting: is_collecting == Some(true),
        })
    }
}

/// `None` if the thread has ended or has yet to start.
fn read_tid(interpreter: &Interpreter, memory: &mut impl Memory, state: usize) -> Option<u32> {
    let layout = &interpreter.layout.thread;
    let tid = match layout.tid {
        Some(offset) => memory.field(state, offset)?,
        None => {
            let pthread = memory.field(state, layout.pthread)?;
            memory.narrow_field(pthread, interpreter.tid_in_pthread?)?
        }
    };
    Some(tid as u32).filter(|&tid| tid as i32 > 0)
}
