//! Finds in an object's `.eh_frame` how to get from a function to its caller.
//!
//! The tables are searched where they lie. Only the two records of one function are copied.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow,
};

#[cfg(target_arch = "x86_64")]
mod machine {
    use gimli::{Register, Vendor, X86_64};
    pub const SP: Register = X86_64::RSP;
    pub const FP: Register = X86_64::RBP;
    pub const VENDOR: Vendor = Vendor::Default;
}

#[cfg(target_arch = "aarch64")]
mod machine {
    use gimli::{AArch64, Register, Vendor};
    pub const SP: Register = AArch64::SP;
    pub const FP: Register = AArch64::X29;
    pub const VENDOR: Vendor = Vendor::AArch64;
}

const MAX_RECORD_BYTES: usize = 1 << 20;

/// How to find the canonical frame address (CFA), which is the caller's stack pointer.
#[derive(Clone, Copy, PartialEq)]
pub enum Cfa {
    FromSp(isize),
    FromFp(isize),
    /// It is stored at this offset from the frame pointer, in a function that realigns its stack.
    StoredAtFp(isize),
}

/// Where the caller's frame pointer is.
#[derive(Clone, Copy)]
pub enum CallerFp {
    Unchanged,
    StoredAtCfa(isize),
    StoredAtFp(isize),
    Lost,
}

/// How to get to the caller from one address.
#[derive(Clone, Copy)]
pub struct Rule {
    pub cfa: Cfa,
    pub caller_fp: CallerFp,
    /// The return address is stored at this offset from the CFA.
    pub return_address: isize,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub prologue: Prologue,
}

/// What the tables tell about how the function has set up its frame.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub struct Prologue {
    /// The first address at which the CFA was found as it is now.
    pub cfa_since: usize,
    /// The lowest offset from the CFA at which a register is stored.
    pub lowest_saved: isize,
}

/// Fills a buffer from an address of the object's, if that can be read.
pub type Copier<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> Option<()>;

type Section<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;
type Row = UnwindTableRow<usize, SmallStorage>;

/// gimli's own storage takes tens of kilobytes of the stack, which a coroutine may not have.
struct SmallStorage;

impl UnwindContextStorage<usize> for SmallStorage {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [Row; 4];
}

/// The rule for an address. There is none in a thread's outermost function, in a signal's frame,
/// and in code that the tables do not cover.
pub fn find(eh_frame_hdr: usize, address: usize, copy: Copier<'_>) -> Option<Rule> {
    let fde_address = search(eh_frame_hdr, address, copy)?;
    let fde = read_record(fde_address, copy)?;
    let cie_distance = u32::from_ne_bytes(*fde.get(4..)?.first_chunk()?);
    let mut records = read_record((fde_address + 4).checked_sub(cie_distance as usize)?, copy)?;

    // The two make a small section, which is placed so that the function's record keeps its address.
    let fde_offset = records.len();
    records.extend(fde);
    records[fde_offset + 4..][..4].copy_from_slice(&(fde_offset as u32 + 4).to_ne_bytes());
    let bases = BaseAddresses::default().set_eh_frame(fde_address.checked_sub(fde_offset)? as u64);
    let mut section = EhFrame::new(&records, NativeEndian);
    section.set_vendor(machine::VENDOR);

    let fde = section.fde_from_offset(&bases, EhFrameOffset(fde_offset), EhFrame::cie_from_offset);
    let fde = fde.ok().filter(|fde| fde.contains(address as u64))?;
    let mut context = UnwindContext::<usize, SmallStorage>::new_in();
    let mut rows = fde.rows(&section, &bases, &mut context).ok()?;
    let mut first_rows = Vec::<(CfaRule<usize>, u64)>::new();
    loop {
        let row = rows.next_row().ok()??;
        let earlier = first_rows.iter().find(|(cfa, _)| cfa == row.cfa());
        let cfa_since = earlier.map_or(row.start_address(), |&(_, start)| start);
        if row.contains(address as u64) {
            return translate(row, &section, fde.cie(), cfa_since as usize);
        }
        if earlier.is_none() {
            first_rows.push((row.cfa().clone(), cfa_since));
        }
    }
}

/// Searches the sorted table in `.eh_frame_hdr` for the last function that starts at or before
/// `address`, and gives the address of its record.
fn search(header: usize, address: usize, copy: Copier<'_>) -> Option<usize> {
    /// The version and the encodings that every linker writes. They make all fields 32 bits wide.
    const USUAL_FORM: i32 = i32::from_ne_bytes([1, 0x1b, 0x03, 0x3b]);
    const COUNT_OFFSET: usize = 8;
    const TABLE_OFFSET: usize = 12;
    const ROW_BYTES: usize = 8;

    let mut field = |offset| {
        let mut bytes = [0; 4];
        copy(header + offset, &mut bytes)?;
        Some(i32::from_ne_bytes(bytes))
    };
    if field(0)? != USUAL_FORM {
        return None;
    }
    let mut low = 0;
    let mut high = usize::try_from(field(COUNT_OFFSET)?).ok()?;
    while low < high {
        let middle = low.midpoint(high);
        let start = header.checked_add_signed(field(TABLE_OFFSET + middle * ROW_BYTES)? as isize)?;
        if start <= address {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    header.checked_add_signed(field(TABLE_OFFSET + low.checked_sub(1)? * ROW_BYTES + 4)? as isize)
}

/// Copies a record, which starts with the length of its rest.
fn read_record(address: usize, copy: Copier<'_>) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    copy(address, &mut length)?;
    let length = u32::from_ne_bytes(length) as usize + length.len();
    if length > MAX_RECORD_BYTES {
        return None;
    }
    let mut record = vec![0; length];
    copy(address, &mut record)?;
    Some(record)
}

fn translate(
    row: &Row,
    section: &Section<'_>,
    cie: &gimli::CommonInformationEntry<EndianSlice<'_, NativeEndian>>,
    cfa_since: usize,
) -> Option<Rule> {
    let RegisterRule::Offset(return_address) = row.register(cie.return_address_register())? else {
        return None;
    };
    let parse = |expression| FpExpression::parse(expression, section, cie.encoding());
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => match register {
            machine::SP => Cfa::FromSp(offset as isize),
            machine::FP => Cfa::FromFp(offset as isize),
            _ => return None,
        },
        CfaRule::Expression(expression) => match parse(expression)? {
            FpExpression::Sum(offset) => Cfa::FromFp(offset),
            FpExpression::WordAt(offset) => Cfa::StoredAtFp(offset),
        },
    };
    let caller_fp = match row.register(machine::FP) {
        None | Some(RegisterRule::SameValue) => CallerFp::Unchanged,
        Some(RegisterRule::Offset(offset)) => CallerFp::StoredAtCfa(offset as isize),
        Some(RegisterRule::Expression(expression)) => match parse(expression) {
            Some(FpExpression::Sum(offset)) => CallerFp::StoredAtFp(offset),
            Some(FpExpression::WordAt(_)) | None => CallerFp::Lost,
        },
        Some(_) => CallerFp::Lost,
    };
    let offsets = row.registers().filter_map(|(_, rule)| match *rule {
        RegisterRule::Offset(offset) => Some(offset as isize),
        _ => None,
    });
    Some(Rule {
        cfa,
        caller_fp,
        return_address: return_address as isize,
        prologue: Prologue {
            cfa_since,
            lowest_saved: offsets.min()?,
        },
    })
}

/// The two expressions that compilers write, with their offsets from the frame pointer.
enum FpExpression {
    Sum(isize),
    WordAt(isize),
}

impl FpExpression {
    fn parse(
        expression: UnwindExpression<usize>,
        section: &Section<'_>,
        encoding: gimli::Encoding,
    ) -> Option<Self> {
        let mut bytes = expression.get(section).ok()?.0;
        let Ok(Operation::RegisterOffset {
            register: machine::FP,
            offset,
            ..
        }) = Operation::parse(&mut bytes, encoding)
        else {
            return None;
        };
        match *bytes.slice() {
            [] => Some(FpExpression::Sum(offset as isize)),
            [code] if code == gimli::DW_OP_deref.0 => Some(FpExpression::WordAt(offset as isize)),
            _ => None,
        }
    }
}
