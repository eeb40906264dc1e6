//! Walks a stack from its innermost function outwards.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::module::Image;
use crate::modules::Table;
use crate::rule::{self, CallerFp, Cfa, Rule};

/// How many calls are followed. A deeper stack lacks its outermost ones.
const MAX_CALLS: usize = 4096;

const MAX_RULES: usize = 3500;

/// On aarch64, the bits above these may hold a return address's signature.
const ADDRESS_MASK: usize = if cfg!(target_arch = "aarch64") {
    (1 << 48) - 1
} else {
    usize::MAX
};

/// The thread whose stack is walked.
pub trait Thread {
    fn stack_word(&mut self, address: usize) -> Option<usize>;

    /// Whether the object is still the one that is loaded at the address of a call.
    fn is_loaded(&mut self, image: &Image, address: usize) -> bool;

    /// Fills `bytes` from an object that has been found loaded in this walk.
    fn copy(&mut self, image: &Image, address: usize, bytes: &mut [u8]) -> Option<()>;

    /// Works out the frame pointer of a function, when no callee has stored it.
    fn recover_fp(&mut self, _image: &Image, _frame: &Frame, _rule: &Rule) -> Option<usize> {
        None
    }
}

/// The frame pointer's register. Most code uses it for ordinary values, so it is read from the
/// stack only when a rule needs it. Otherwise no two walks would depend on the same words.
#[derive(Clone, Copy)]
pub enum Fp {
    Unknown,
    StoredAt(usize),
}

/// The registers of one function on the stack.
#[derive(Clone, Copy)]
pub struct Frame {
    /// The address of the last byte of the instruction that it is in.
    pub address: usize,
    pub sp: usize,
    pub fp: Fp,
}

/// A function on a stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Call {
    pub address: usize,
    /// The index of its module in the table.
    pub module: usize,
}

/// What a walk has found, from the innermost function outwards.
#[derive(Default)]
pub struct Walk {
    pub calls: Vec<Call>,
    /// The first call in each module.
    pub first_calls: Vec<Call>,
}

#[derive(Default)]
pub struct Unwinder {
    pub table: Arc<Table>,
    /// The rule for each address, which holds as long as its module in the table is loaded.
    rules: FxHashMap<usize, Option<Rule>>,
}

impl Unwinder {
    /// Must follow a change of the table.
    pub fn forget_rules(&mut self) {
        self.rules.clear();
    }

    pub fn walk(&mut self, mut frame: Frame, thread: &mut dyn Thread) -> Walk {
        let mut walk = Walk::default();
        while walk.calls.len() < MAX_CALLS
            && let Some(caller) = self.visit(&frame, thread, &mut walk)
        {
            frame = caller;
        }
        walk
    }

    /// Adds a function to the walk, and gives its caller.
    fn visit(&mut self, frame: &Frame, thread: &mut dyn Thread, walk: &mut Walk) -> Option<Frame> {
        let call = Call {
            address: frame.address,
            module: self.table.index_at(frame.address)?,
        };
        let image = &self.table.modules[call.module].image;
        if !walk
            .first_calls
            .iter()
            .any(|first| first.module == call.module)
        {
            if !image.has_bytes(call.address, 1) || !thread.is_loaded(image, call.address) {
                return None;
            }
            walk.first_calls.push(call);
        }
        walk.calls.push(call);

        if self.rules.len() >= MAX_RULES {
            self.rules.clear();
        }
        let rule = self.rules.entry(call.address).or_insert_with(|| {
            let mut copy = |address, bytes: &mut [u8]| thread.copy(image, address, bytes);
            rule::find(image.eh_frame_hdr?, call.address, &mut copy)
        });
        caller_of(frame, rule.as_ref()?, image, thread)
    }
}

fn caller_of(frame: &Frame, rule: &Rule, image: &Image, thread: &mut dyn Thread) -> Option<Frame> {
    let mut from_fp = |offset| {
        let fp = match frame.fp {
            Fp::StoredAt(address) => thread.stack_word(address),
            Fp::Unknown => thread.recover_fp(image, frame, rule),
        };
        fp?.checked_add_signed(offset)
    };
    let stored_fp = match rule.caller_fp {
        CallerFp::StoredAtFp(offset) => from_fp(offset),
        CallerFp::Unchanged | CallerFp::StoredAtCfa(_) | CallerFp::Lost => None,
    };
    let cfa = match rule.cfa {
        Cfa::FromSp(offset) => frame.sp.checked_add_signed(offset)?,
        Cfa::FromFp(offset) => from_fp(offset)?,
        Cfa::StoredAtFp(offset) => {
            let address = from_fp(offset)?;
            thread.stack_word(address)?
        }
    };
    if cfa <= frame.sp {
        return None;
    }

    let fp = match rule.caller_fp {
        CallerFp::Unchanged => frame.fp,
        CallerFp::StoredAtCfa(offset) => Fp::StoredAt(cfa.checked_add_signed(offset)?),
        CallerFp::StoredAtFp(_) | CallerFp::Lost => stored_fp.map_or(Fp::Unknown, Fp::StoredAt),
    };
    let return_address = thread.stack_word(cfa.checked_add_signed(rule.return_address)?)?;
    Some(Frame {
        address: (return_address & ADDRESS_MASK).checked_sub(1)?,
        sp: cfa,
        fp,
    })
}
