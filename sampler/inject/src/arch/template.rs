//! Finds the stub that the assembler has put among this program's constants.
#![allow(unsafe_code)]

/// The stub as it was assembled.
pub struct Template {
    pub bytes: &'static [u8],
    /// The offsets of the borrowed thread's first instruction, and of the one after the handover.
    pub entry: usize,
    pub handover: usize,
}

unsafe extern "C" {
    static gptui_stub_start: u8;
    static gptui_stub_entry: u8;
    static gptui_stub_handover: u8;
    static gptui_stub_end: u8;
}

pub fn template() -> Template {
    let start = &raw const gptui_stub_start;
    let length = (&raw const gptui_stub_end).addr() - start.addr();
    Template {
        // SAFETY: both symbols lie in one read-only section, with the stub between them.
        bytes: unsafe { std::slice::from_raw_parts(start, length) },
        entry: (&raw const gptui_stub_entry).addr() - start.addr(),
        handover: (&raw const gptui_stub_handover).addr() - start.addr(),
    }
}
