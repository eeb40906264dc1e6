//! The schemas and enums that the program has registered. NVTX has no way to release one, so they
//! are bounded.
//!
//! They are kept outside the probe of the process, because a forked child goes on using its
//! parent's.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::entry::{Entry, Layout, SchemaEntry};
use crate::nvtx::insert_only::InsertOnlyTable;

/// The most memory that all schemas take.
const MAX_BYTES: usize = 1 << 20;
/// The table has twice as many slots as there can be schemas, so that a search soon ends at an
/// empty one.
const SLOTS: usize = 2 * MAX_BYTES / size_of::<Schema>();

static SCHEMAS: InsertOnlyTable<Schema, SLOTS> = InsertOnlyTable::new();
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);
static NEXT_ID: AtomicU64 = AtomicU64::new(PAYLOAD_SCHEMA_ID_DYNAMIC_START);
static ANY_HAS_MESSAGE: AtomicBool = AtomicBool::new(false);

/// `nvtxPayloadSchemaAttr_t`, as far as it is read. Only the fields in `field_mask` are set.
#[repr(C)]
pub struct SchemaAttributes {
    field_mask: u64,
    name: *const c_char,
    r#type: u64,
    flags: u64,
    entries: *const SchemaEntry,
    num_entries: usize,
    payload_static_size: usize,
    pack_align: usize,
    schema_id: u64,
}

/// `nvtxPayloadEnumAttr_t`, as far as it is read. Only the fields in `field_mask` are set.
#[repr(C)]
pub struct EnumAttributes {
    field_mask: u64,
    name: *const c_char,
    entries: *const c_void,
    num_entries: usize,
    size_of_enum: usize,
    schema_id: u64,
}

impl SchemaAttributes {
    /// Whether all of these fields are set.
    fn has(&self, fields: u64) -> bool {
        self.field_mask & fields == fields
    }
}

impl EnumAttributes {
    /// Whether all of these fields are set.
    fn has(&self, fields: u64) -> bool {
        self.field_mask & fields == fields
    }
}

mod schema_attr_field {
    pub const TYPE: u64 = 1 << 2;
    pub const ENTRIES: u64 = 1 << 4;
    pub const NUM_ENTRIES: u64 = 1 << 5;
    pub const STATIC_SIZE: u64 = 1 << 6;
    pub const ALIGNMENT: u64 = 1 << 7;
    pub const SCHEMA_ID: u64 = 1 << 8;
}

mod enum_attr_field {
    pub const SIZE: u64 = 1 << 4;
    pub const SCHEMA_ID: u64 = 1 << 5;
}

const PAYLOAD_SCHEMA_TYPE_STATIC: u64 = 1;
const PAYLOAD_SCHEMA_TYPE_DYNAMIC: u64 = 2;

/// The lowest id that a program may choose for itself.
const PAYLOAD_SCHEMA_ID_STATIC_START: u64 = 1 << 24;
/// The lowest of the ids that the probe gives out. A program's own are all below it.
const PAYLOAD_SCHEMA_ID_DYNAMIC_START: u64 = 1 << 32;

/// Why a schema or an enum was not registered.
#[derive(Clone, Copy, PartialEq)]
pub enum RegistrationError {
    Invalid,
    TooMany,
}

/// A schema or an enum. They share their ids.
struct Schema {
    domain: &'static str,
    id: u64,
    /// Its layout as an entry of another schema, if that is known.
    layout: Option<Layout>,
    /// Its entries up to the last one that is a message. Most schemas keep none.
    entries: Box<[Entry]>,
    /// Whether two libraries have chosen this id for different things. A payload does not say which
    /// of them it is from.
    is_disputed: AtomicBool,
}

/// Registers a schema, and returns its id.
///
/// # Safety
/// `given` must be what NVTX documents.
pub unsafe fn register_schema(
    domain: &'static str,
    given: &SchemaAttributes,
) -> Result<u64, RegistrationError> {
    use schema_attr_field::*;
    if !given.has(TYPE | ENTRIES | NUM_ENTRIES) || given.entries.is_null() {
        return Err(RegistrationError::Invalid);
    }
    if given.num_entries > MAX_BYTES / size_of::<Entry>() {
        return Err(RegistrationError::TooMany);
    }
    // SAFETY: by the caller's promise there are this many.
    let listed = unsafe { std::slice::from_raw_parts(given.entries, given.num_entries) };
    let packing = if given.has(ALIGNMENT) && given.pack_align != 0 {
        given.pack_align
    } else {
        usize::MAX
    };
    let mut entries = Vec::with_capacity(listed.len());
    for (index, entry) in listed.iter().enumerate() {
        entries.push(Entry::new(entry, index == 0, packing, |id| {
            find_undisputed(domain, id)?.layout
        }));
    }

    let has_size = given.has(STATIC_SIZE)
        && given.payload_static_size != 0
        && given.r#type != PAYLOAD_SCHEMA_TYPE_DYNAMIC;
    let alignment = entries
        .iter()
        .try_fold(1, |largest, entry| Some(entry.alignment?.max(largest)));
    let layout = alignment.filter(|_| has_size).map(|alignment| Layout {
        size: given.payload_static_size,
        alignment,
    });

    // The other types are unions, whose entries do not follow one another.
    let is_struct =
        [PAYLOAD_SCHEMA_TYPE_STATIC, PAYLOAD_SCHEMA_TYPE_DYNAMIC].contains(&given.r#type);
    let last_message = entries
        .iter()
        .rposition(|entry| is_struct && entry.is_message);
    entries.truncate(last_message.map_or(0, |index| index + 1));
    let chosen_id = if given.has(SCHEMA_ID) {
        Some(given.schema_id)
    } else {
        None
    };
    register(domain, chosen_id, layout, entries.into())
}

/// Registers an enum, and returns its id. Only its size is kept, which tells where the entry after
/// one of this type begins.
pub fn register_enum(
    domain: &'static str,
    given: &EnumAttributes,
) -> Result<u64, RegistrationError> {
    use enum_attr_field::*;
    let has_size = given.has(SIZE) && given.size_of_enum != 0;
    let layout = if has_size {
        Some(Layout::of_number(given.size_of_enum))
    } else {
        None
    };
    let chosen_id = if given.has(SCHEMA_ID) {
        Some(given.schema_id)
    } else {
        None
    };
    register(domain, chosen_id, layout, Box::default())
}

fn register(
    domain: &'static str,
    chosen_id: Option<u64>,
    layout: Option<Layout>,
    entries: Box<[Entry]>,
) -> Result<u64, RegistrationError> {
    let id = match chosen_id {
        None | Some(0) => NEXT_ID.fetch_add(1, Relaxed),
        Some(id @ PAYLOAD_SCHEMA_ID_STATIC_START..PAYLOAD_SCHEMA_ID_DYNAMIC_START) => id,
        Some(_) => return Err(RegistrationError::Invalid),
    };
    if let Some(earlier) = find(domain, id) {
        // Two copies of one library register the same things.
        if earlier.layout == layout && earlier.entries == entries {
            return Ok(id);
        }
        earlier.is_disputed.store(true, Relaxed);
        return Err(RegistrationError::Invalid);
    }
    let bytes = size_of::<Schema>() + size_of_val(&*entries);
    if USED_BYTES.fetch_add(bytes, Relaxed) + bytes > MAX_BYTES {
        USED_BYTES.fetch_sub(bytes, Relaxed);
        return Err(RegistrationError::TooMany);
    }
    ANY_HAS_MESSAGE.fetch_or(!entries.is_empty(), Relaxed);
    let schema = Box::leak(Box::new(Schema {
        domain,
        id,
        layout,
        entries,
        is_disputed: AtomicBool::new(false),
    }));
    if SCHEMAS.insert(id, schema) {
        Ok(id)
    } else {
        Err(RegistrationError::TooMany)
    }
}

/// Looks a schema up. Domains are compared by name, since a forked child that creates one again
/// gets another handle.
fn find(domain: &str, id: u64) -> Option<&'static Schema> {
    SCHEMAS.find(id, |schema| schema.id == id && schema.domain == domain)
}

fn find_undisputed(domain: &str, id: u64) -> Option<&'static Schema> {
    find(domain, id).filter(|schema| !schema.is_disputed.load(Relaxed))
}

/// Whether any schema has a message. While none has, no payload needs to be read.
pub fn any_has_message() -> bool {
    ANY_HAS_MESSAGE.load(Relaxed)
}

/// A schema's entries up to its last message, or `None` unless it is known and has one.
pub fn entries_up_to_message(domain: &str, id: u64) -> Option<&'static [Entry]> {
    find_undisputed(domain, id)
        .map(|schema| &*schema.entries)
        .filter(|entries| !entries.is_empty())
}
