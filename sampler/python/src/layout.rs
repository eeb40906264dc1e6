//! Where each release of CPython keeps what we read, as offsets in bytes.
//!
//! They are the same on x86-64 and aarch64. `tests/python/offsets.c` prints them from the headers.

/// The offsets that every release shares.
pub mod object {
    pub const TYPE: usize = 8;
    /// The length of a `str` or of `bytes`.
    pub const LENGTH: usize = 16;
    pub const TEXT_HASH: usize = 24;
    pub const TEXT_STATE: usize = 32;
    pub const BYTES_DATA: usize = 32;
}

/// The offsets in `struct _gil_runtime_state`.
pub mod gil {
    /// In microseconds.
    pub const SWITCH_INTERVAL: usize = 0;
    pub const LAST_HOLDER: usize = 8;
    pub const LOCKED: usize = 16;
    pub const SWITCHES: usize = 24;
    /// Two condition variables and their mutexes come last.
    pub const SIZE: usize =
        32 + 2 * (size_of::<libc::pthread_cond_t>() + size_of::<libc::pthread_mutex_t>());
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub code: CodeLayout,
    pub text: TextLayout,
    pub frame: FrameLayout,
    pub thread: ThreadLayout,
    /// The interpreter's pointer to its first thread state.
    pub threads: usize,
    /// 3.6 keeps this and the next in variables that it does not export.
    pub gil: Option<Place>,
    /// The flag that is set during a garbage collection.
    pub collecting: Option<Place>,
}

/// An offset, and the structure that it lies in.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Runtime(usize),
    Interpreter(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct CodeLayout {
    pub flags: usize,
    pub first_line: usize,
    pub file: usize,
    /// The qualified name from 3.11 on, and the plain one before.
    pub name: usize,
    pub line_table: usize,
    pub line_format: LineFormat,
    /// From 3.11 on, the instructions lie in the code object, and a frame's position is a pointer
    /// to one of them. Before, it is an index.
    pub instructions: Option<usize>,
    /// The index of the first instruction after the prologue.
    pub first_traceable: Option<usize>,
    /// A number that no other code object gets, from 3.12 on.
    pub version: Option<usize>,
}

/// How a code object maps instructions to lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineFormat {
    /// Up to 3.9: pairs of steps to where each line starts.
    Starts,
    /// In 3.10: pairs of a range's length and the step to its line.
    Ranges,
    /// From 3.11 on: entries of varying length, which also hold columns.
    Locations,
}

/// Where the characters of a `str` begin.
#[derive(Clone, Copy, Debug)]
pub struct TextLayout {
    pub ascii: usize,
    pub other: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    pub caller: usize,
    pub code: usize,
    pub position: usize,
    /// From 3.12 on, the interpreter puts frames of its own between the program's.
    pub owner: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadLayout {
    pub next: usize,
    pub interpreter: usize,
    pub pthread: usize,
    /// Linux's id of the thread. 3.11 has one too, but not all its releases renew it after a fork.
    pub tid: Option<usize>,
    /// The pointer to the innermost frame, or in 3.11 and 3.12 to a `_PyCFrame` that has it.
    pub frame: usize,
    pub frame_in_cframe: Option<usize>,
}

impl Layout {
    /// The layout of Python 3.`minor`, written as each release's changes to the one before.
    pub fn of(minor: u8) -> Option<Layout> {
        if !(6..=14).contains(&minor) {
            return None;
        }
        let mut layout = PYTHON_3_6;
        let Layout {
            code,
            text,
            frame,
            thread,
            threads,
            gil,
            collecting,
        } = &mut layout;
        if minor >= 7 {
            frame.position = 104;
            thread.pthread = 176;
            *gil = Some(Place::Runtime(1264));
            *collecting = Some(Place::Runtime(632));
        }
        if minor >= 8 {
            code.flags = 36;
            code.first_line = 40;
            code.file = 104;
            code.name = 112;
            code.line_table = 120;
            *gil = Some(Place::Runtime(1152));
            *collecting = Some(Place::Runtime(544));
        }
        if minor >= 9 {
            *gil = Some(Place::Runtime(352));
            *collecting = Some(Place::Interpreter(816));
        }
        if minor >= 10 {
            code.line_format = LineFormat::Ranges;
            frame.position = 96;
        }
        if minor >= 11 {
            code.flags = 48;
            code.first_line = 72;
            code.file = 112;
            code.name = 128;
            code.line_table = 136;
            code.line_format = LineFormat::Locations;
            code.instructions = Some(184);
            code.first_traceable = Some(168);
            frame.caller = 48;
            frame.position = 56;
            thread.pthread = 152;
            thread.frame = 56;
            thread.frame_in_cframe = Some(8);
            *threads = 16;
            *gil = Some(Place::Runtime(360));
            *collecting = Some(Place::Interpreter(848));
        }
        if minor >= 12 {
            code.first_line = 68;
            code.instructions = Some(192);
            code.first_traceable = Some(176);
            code.version = Some(92);
            text.ascii = 40;
            text.other = 56;
            frame.caller = 8;
            frame.code = 0;
            frame.owner = Some(70);
            thread.pthread = 136;
            thread.tid = Some(144);
            thread.frame_in_cframe = Some(0);
            *threads = 72;
            *gil = Some(Place::Interpreter(1040));
            *collecting = Some(Place::Interpreter(312));
        }
        // From here on the interpreter's state differs between micro releases, so `validate` takes
        // `threads`, `gil` and `collecting` from the offsets that it publishes.
        if minor >= 13 {
            code.instructions = Some(200);
            code.first_traceable = Some(184);
            thread.pthread = 152;
            thread.tid = Some(160);
            thread.frame = 72;
            thread.frame_in_cframe = None;
        }
        if minor >= 14 {
            code.instructions = Some(208);
            code.first_traceable = Some(192);
            frame.owner = Some(74);
        }
        Some(layout)
    }
}

const PYTHON_3_6: Layout = Layout {
    code: CodeLayout {
        flags: 32,
        first_line: 36,
        file: 96,
        name: 104,
        line_table: 112,
        line_format: LineFormat::Starts,
        instructions: None,
        first_traceable: None,
        version: None,
    },
    text: TextLayout {
        ascii: 48,
        other: 72,
    },
    frame: FrameLayout {
        caller: 24,
        code: 32,
        position: 120,
        owner: None,
    },
    thread: ThreadLayout {
        next: 8,
        interpreter: 16,
        pthread: 152,
        tid: None,
        frame: 24,
        frame_in_cframe: None,
    },
    threads: 8,
    gil: None,
    collecting: None,
};
