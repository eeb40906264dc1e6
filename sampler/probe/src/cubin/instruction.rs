//! The few fields of a GPU's instruction that say what it waits for.
//!
//! NVIDIA does not publish the encoding. These fields were found by comparing code for compute
//! capabilities 7.5 to 12.0 with what `nvdisasm` prints for it, and are the same in all of them.

use wire::stalls::{Operation, StallReason};

pub const INSTRUCTION_BYTES: usize = 16;

/// How many instructions may lie between a barrier and the one at which its warps are found.
const BARRIER_REACH: usize = 4;

/// The most bytes that any instruction moves for one thread, except those that say so.
const USUAL_MAX_BYTES: u8 = 16;

/// The opcode of a copy from global to shared memory, whose width is not decoded.
const COPY_TO_SHARED: u16 = 0x1ae;

/// The opcodes of texture fetches.
const TEXTURE_FETCHES: std::ops::RangeInclusive<u16> = 0x160..=0x16f;

/// An instruction that takes an unknown time holds a scoreboard until it is done, and a later one
/// names the scoreboards that it waits for. Each set has a bit for each of the six.
pub struct Instruction {
    pub operation: Operation,
    /// The bytes that a load or a store moves for one thread.
    pub bytes: u8,
    /// Whether its result comes through L1's queue for global, local and texture memory.
    is_long: bool,
    held: u8,
    awaited: u8,
}

impl Instruction {
    pub fn decode_all(code: &[u8]) -> Vec<Self> {
        let (words, _) = code.as_chunks::<INSTRUCTION_BYTES>();
        let words = words.iter().map(|&bytes| u128::from_le_bytes(bytes));
        words.map(Instruction::decode).collect()
    }

    fn decode(word: u128) -> Self {
        let field = |first_bit: u32, bits: u32| (word >> first_bit) as u16 & ((1 << bits) - 1);
        let opcode = field(0, 9);
        let operation = operation_of(opcode);
        let bytes = match field(73, 3) {
            _ if opcode == COPY_TO_SHARED => USUAL_MAX_BYTES,
            0 | 1 => 1,
            2 | 3 => 2,
            4 => 4,
            5 => 8,
            6 => USUAL_MAX_BYTES,
            _ => 2 * USUAL_MAX_BYTES,
        };
        // One scoreboard stands for the result and one for the operands. The number 7 is none.
        let held = 1 << field(110, 3) | 1 << field(113, 3);
        Instruction {
            operation,
            bytes,
            is_long: is_long(operation) || TEXTURE_FETCHES.contains(&opcode),
            held,
            awaited: field(116, 6) as u8,
        }
    }

    /// How far before this one the instruction can be that a warp waits for.
    pub fn reach(&self, reason: StallReason) -> usize {
        match reason {
            StallReason::LONG_SCOREBOARD | StallReason::SHORT_SCOREBOARD | StallReason::DRAIN => {
                usize::MAX
            }
            StallReason::BARRIER => BARRIER_REACH,
            _ => 0,
        }
    }

    /// Whether a warp that is stalled at this instruction can be waiting for the `other`.
    pub fn can_await(&self, other: &Instruction, reason: StallReason) -> bool {
        let shares_scoreboard = self.awaited & other.held != 0;
        match reason {
            StallReason::LONG_SCOREBOARD => shares_scoreboard && other.is_long,
            StallReason::SHORT_SCOREBOARD => shares_scoreboard && !other.is_long,
            StallReason::BARRIER => other.operation == Operation::BARRIER,
            // A warp that has ended waits until its writes are out.
            StallReason::DRAIN => {
                matches!(
                    other.operation,
                    Operation::GLOBAL_STORE | Operation::GLOBAL_ATOMIC
                )
            }
            _ => false,
        }
    }
}

/// An access through a pointer that may lead to any kind of memory counts as global.
fn operation_of(opcode: u16) -> Operation {
    match opcode {
        // LD, LDG.
        0x180 | 0x181 | COPY_TO_SHARED => Operation::GLOBAL_LOAD,
        // ST, STG.
        0x185 | 0x186 => Operation::GLOBAL_STORE,
        // The forms of ATOM, ATOMG and RED.
        0x18a | 0x18b | 0x18e | 0x1a2 | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9 => Operation::GLOBAL_ATOMIC,
        // LDS, LDSM.
        0x184 | 0x03b => Operation::SHARED_LOAD,
        0x188 => Operation::SHARED_STORE,
        0x18c | 0x18d => Operation::SHARED_ATOMIC,
        0x183 => Operation::LOCAL_LOAD,
        0x187 => Operation::LOCAL_STORE,
        // DMUL, DADD, DSETP, DFMA.
        0x028..=0x02b => Operation::DOUBLE,
        0x110 => Operation::DOUBLE_CONVERSION,
        0x11d => Operation::BARRIER,
        _ => Operation::OTHER,
    }
}

fn is_long(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::GLOBAL_LOAD
            | Operation::GLOBAL_STORE
            | Operation::GLOBAL_ATOMIC
            | Operation::LOCAL_LOAD
            | Operation::LOCAL_STORE
    )
}
