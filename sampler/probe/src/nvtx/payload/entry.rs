//! One entry of a schema: how many bytes it takes, and whether it is the event's message.

use std::ffi::c_char;

/// `nvtxPayloadSchemaEntry_t`, which is an entry as the program describes it.
#[repr(C)]
pub struct SchemaEntry {
    flags: u64,
    r#type: u64,
    name: *const c_char,
    description: *const c_char,
    array_or_union_detail: usize,
    offset: usize,
    semantics: usize,
    reserved: usize,
}

mod entry_flag {
    pub const POINTER: u64 = 1 << 1;
    pub const OFFSET_FROM_BASE: u64 = 1 << 2;
    pub const OFFSET_FROM_HERE: u64 = 1 << 3;
    pub const ARRAY_FIXED_SIZE: u64 = 1 << 4;
    pub const ARRAY_ZERO_TERMINATED: u64 = 2 << 4;
    pub const ARRAY_LENGTH_INDEX: u64 = 3 << 4;
    pub const ARRAY_LENGTH_PAYLOAD_INDEX: u64 = 4 << 4;
    pub const DEEP_COPY: u64 = 1 << 8;
    pub const EVENT_MESSAGE: u64 = 1 << 10;
}

mod entry_type {
    pub const SHORT: u64 = 3;
    pub const INT: u64 = 5;
    pub const LONG: u64 = 7;
    pub const LONGLONG: u64 = 9;
    pub const INT8: u64 = 11;
    pub const INT16: u64 = 13;
    pub const INT32: u64 = 15;
    pub const INT64: u64 = 17;
    pub const BYTE: u64 = 32;
    pub const INT128: u64 = 33;
    pub const UINT128: u64 = 34;
    pub const FLOAT16: u64 = 42;
    pub const FLOAT32: u64 = 43;
    pub const FLOAT64: u64 = 44;
    pub const FLOAT128: u64 = 45;
    pub const BF16: u64 = 50;
    pub const TF32: u64 = 52;
    pub const RANGE_ID: u64 = 67;
    pub const CATEGORY: u64 = 68;
    pub const COLOR_ARGB: u64 = 69;
    pub const SCOPE_ID: u64 = 70;
    pub const PID_UINT32: u64 = 71;
    pub const PID_UINT64: u64 = 72;
    pub const TID_UINT32: u64 = 73;
    pub const TID_UINT64: u64 = 74;
    pub const CSTRING: u64 = 75;
    pub const CSTRING_UTF8: u64 = 76;
    pub const CSTRING_UTF16: u64 = 77;
    pub const CSTRING_UTF32: u64 = 78;
    pub const NVTX_REGISTERED_STRING_HANDLE: u64 = 80;
}

/// The sizes of C's own types, which NVTX numbers from 1. They are the same on x86-64 and aarch64.
const C_TYPE_BYTES: [usize; 27] = [
    1, 1, 2, 2, 4, 4, 8, 8, 8, 8, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 16, 8, 8, 4, 1, 2, 4,
];

/// The size and alignment of a type, in bytes. Neither is 0.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub size: usize,
    pub alignment: usize,
}

impl Layout {
    pub const POINTER: Layout = Layout::of_number(size_of::<usize>());

    /// The layout of a number, which is aligned to its size.
    pub const fn of_number(size: usize) -> Self {
        Layout {
            size,
            alignment: size,
        }
    }

    /// The layout of one of NVTX's own types.
    fn of_predefined(entry_type: u64) -> Option<Self> {
        use entry_type::*;
        let size = match entry_type {
            BYTE | CSTRING | CSTRING_UTF8 => 1,
            FLOAT16 | BF16 | CSTRING_UTF16 => 2,
            FLOAT32 | TF32 | CATEGORY | COLOR_ARGB | PID_UINT32 | TID_UINT32 | CSTRING_UTF32 => 4,
            FLOAT64
            | RANGE_ID
            | SCOPE_ID
            | PID_UINT64
            | TID_UINT64
            | NVTX_REGISTERED_STRING_HANDLE => 8,
            INT128 | UINT128 | FLOAT128 => 16,
            _ => *C_TYPE_BYTES.get((entry_type as usize).checked_sub(1)?)?,
        };
        Some(Layout::of_number(size))
    }
}

/// How many elements an entry has. The elements of a string are its code units.
#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    Fixed(usize),
    /// The elements end with one that is zero.
    UpToZero,
    /// The count is the value of the entry with this index.
    InEntry(usize),
    Unknown,
}

/// What an entry's value is, as far as that matters here.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    String,
    RegisteredString,
    SignedInteger,
    Other,
}

/// What is kept of a schema's entry: enough to pass over it, or to read it as a message.
#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    /// Where the entry begins in a payload, or `None` if it follows the entry before it.
    pub offset: Option<usize>,
    /// What an entry without an offset is aligned to, if that is known.
    pub alignment: Option<usize>,
    pub element_size: Option<usize>,
    pub count: Count,
    /// Whether the payload holds only the address of the elements.
    pub is_pointer: bool,
    pub content: Content,
    pub is_message: bool,
}

impl Entry {
    /// Interprets the program's description. `packing` is the largest alignment in the schema, and
    /// `registered` gives the layouts of other schemas and of enums.
    pub fn new(
        given: &SchemaEntry,
        is_first: bool,
        packing: usize,
        registered: impl Fn(u64) -> Option<Layout>,
    ) -> Self {
        use entry_flag::*;
        use entry_type::*;
        let content = match given.r#type {
            CSTRING..=CSTRING_UTF32 => Content::String,
            NVTX_REGISTERED_STRING_HANDLE => Content::RegisteredString,
            SHORT | INT | LONG | LONGLONG | INT8 | INT16 | INT32 | INT64 => Content::SignedInteger,
            _ => Content::Other,
        };
        // The kinds of array are numbers in three bits, not flags.
        let array = given.flags & (ARRAY_LENGTH_INDEX | ARRAY_LENGTH_PAYLOAD_INDEX);
        let detail = given.array_or_union_detail;
        // A string for which no length of any kind is given is a `char *`.
        let is_plain_string = content == Content::String && array == 0 && detail == 0;
        let count = match array {
            _ if is_plain_string => Count::UpToZero,
            0 if content != Content::String => Count::Fixed(1),
            0 | ARRAY_FIXED_SIZE => Count::Fixed(detail),
            ARRAY_ZERO_TERMINATED => Count::UpToZero,
            ARRAY_LENGTH_INDEX => Count::InEntry(detail),
            _ => Count::Unknown,
        };
        // NVTX does not say how wide an offset is, so such an entry counts as one of an unknown
        // type.
        let is_offset = given.flags & (OFFSET_FROM_BASE | OFFSET_FROM_HERE) != 0;
        let is_pointer =
            !is_offset && (is_plain_string || given.flags & (POINTER | DEEP_COPY) != 0);
        let element = Layout::of_predefined(given.r#type)
            .or_else(|| registered(given.r#type))
            .filter(|_| !is_offset);
        let in_payload = if is_pointer {
            Some(Layout::POINTER)
        } else {
            element
        };
        let has_offset = is_first || given.offset != 0;
        let is_text = matches!(content, Content::String | Content::RegisteredString);
        Entry {
            offset: if has_offset { Some(given.offset) } else { None },
            alignment: in_payload.map(|layout| layout.alignment.min(packing)),
            element_size: element.map(|layout| layout.size),
            count,
            is_pointer,
            content,
            is_message: is_text && given.flags & EVENT_MESSAGE != 0,
        }
    }
}
