//! Programs that use NVTX's payload extension, well and badly.

use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::time::Duration;

use crate::nvtx::{self, Handle};
use crate::nvtx_extension::{Entry, Extension, Identity, NCCL_VERSION, PAYLOADS, Payload, SLOTS};

const DEFAULT_DOMAIN: Handle = null();

// The flags of an entry.
const POINTER: u64 = 1 << 1;
const ZERO_TERMINATED: u64 = 2 << 4;
const LENGTH_IN_ENTRY: u64 = 3 << 4;
const MESSAGE: u64 = 1 << 10;

// The types of an entry.
const INT8: u64 = 11;
const UINT32: u64 = 16;
const UINT64: u64 = 18;
const STRING: u64 = 75;
const UTF16: u64 = 77;
const UTF32: u64 = 78;
const STRING_HANDLE: u64 = 80;

/// The first id that a program may choose for a schema.
const CHOSEN_ID: u64 = 1 << 24;

static LIBRARY: LazyLock<Extension> = LazyLock::new(|| Extension::load(PAYLOADS, SLOTS));

pub fn run(case: &str) {
    match case {
        "nccl" => as_nccl_does(),
        "calls" => every_call(),
        "layouts" => layouts(),
        "wrong" => wrong_payloads(),
        "libraries" => libraries_that_choose_one_id(),
        "unknown" => unknown_extensions(),
        "flood" => flood(),
        "handle" => mark_by_handle(),
        "is-enabled" => println!("{}", LIBRARY.is_enabled(DEFAULT_DOMAIN)),
        _ => panic!("unknown case {case}"),
    }
}

fn entry(flags: u64, kind: u64, detail: u64) -> Entry {
    Entry {
        flags,
        kind,
        detail,
        ..Entry::default()
    }
}

fn schema(entries: &[Entry]) -> u64 {
    let id = LIBRARY.register(DEFAULT_DOMAIN, 0, entries);
    assert_ne!(id, 0);
    id
}

fn only_a_message() -> Entry {
    entry(MESSAGE | ZERO_TERMINATED, STRING, 0)
}

fn mark(entries: &[Entry], bytes: &[u8]) {
    LIBRARY.mark(DEFAULT_DOMAIN, &[Payload::new(schema(entries), bytes)]);
}

/// Pushes through the core and pops through the extension, with a mark on each side of the pop.
fn as_nccl_does() {
    let nccl = Extension::load(
        Identity {
            compatibility: NCCL_VERSION,
            ..PAYLOADS
        },
        SLOTS,
    );
    let domain = nvtx::create_domain(c"NCCL");
    assert_eq!(
        nccl.register(domain, CHOSEN_ID, &[entry(0, UINT64, 0)]),
        CHOSEN_ID
    );
    let rank = [Payload::new(CHOSEN_ID, &[0; 8])];
    for _ in 0..3 {
        nvtx::push_with_payload(domain, c"ncclCommSplit", &rank[0]);
        std::thread::sleep(Duration::from_millis(10));
        nvtx::mark("before");
        assert_eq!(nccl.pop(domain, &rank), 0);
        nvtx::mark("after");
    }
}

/// One payload of a schema that has only a message.
fn named(schema: u64, text: &'static str) -> [Payload; 1] {
    [Payload::new(schema, text.as_bytes())]
}

fn every_call() {
    let id = schema(&[only_a_message()]);
    assert_eq!(LIBRARY.push(DEFAULT_DOMAIN, &named(id, "pushed\0")), 0);
    assert_eq!(LIBRARY.push(DEFAULT_DOMAIN, &[]), 1);
    assert_eq!(
        LIBRARY.pop(DEFAULT_DOMAIN, &named(id, "named by its pop\0")),
        1
    );
    assert_eq!(LIBRARY.pop(DEFAULT_DOMAIN, &named(id, "not renamed\0")), 0);
    assert!(LIBRARY.pop(DEFAULT_DOMAIN, &[]) < 0);
    nvtx::push_with_payload(
        DEFAULT_DOMAIN,
        c"replaced",
        &named(id, "beside attributes\0")[0],
    );
    nvtx::pop();
    nvtx::end(LIBRARY.start(DEFAULT_DOMAIN, &named(id, "started\0")));
    LIBRARY.end(
        DEFAULT_DOMAIN,
        LIBRARY.start(DEFAULT_DOMAIN, &[]),
        &named(id, "named by its end\0"),
    );
    LIBRARY.mark(
        DEFAULT_DOMAIN,
        &[
            Payload::new(id, b"first\0"),
            Payload::new(id, b"last\0"),
            Payload::new(1, b"x"),
        ],
    );
    for _ in 0..2 {
        LIBRARY.submit(DEFAULT_DOMAIN, &named(id, "deferred\0"));
    }
}

/// Makes a mark for each way in which a payload can hold its message.
fn layouts() {
    mark(&[entry(MESSAGE, STRING, 5)], b"fixed and no further");
    mark(
        &[entry(0, INT8, 0), entry(0, UINT32, 0), only_a_message()],
        b"1...4444aligned\0",
    );
    mark(
        &[entry(ZERO_TERMINATED, STRING, 0), only_a_message()],
        b"one\0behind a string\0",
    );
    mark(
        &[
            entry(0, INT8, 0),
            entry(MESSAGE | LENGTH_IN_ENTRY, STRING, 0),
        ],
        b"\x07counted and no further",
    );
    mark(
        &[
            entry(0, 9999, 0),
            Entry {
                offset: 3,
                ..only_a_message()
            },
        ],
        b"???at its offset\0",
    );
    mark(&[only_a_message(), only_a_message()], b"earlier\0later\0");
    let utf16: Vec<u8> = "utf-16 🚀\0"
        .encode_utf16()
        .flat_map(u16::to_ne_bytes)
        .collect();
    mark(&[entry(MESSAGE | ZERO_TERMINATED, UTF16, 0)], &utf16);
    let utf32: Vec<u8> = "utf-32 测试"
        .chars()
        .flat_map(|character| u32::from(character).to_ne_bytes())
        .collect();
    mark(&[entry(MESSAGE, UTF32, 9)], &utf32);

    const REFERENCED: u64 = 1022;
    let elsewhere = b"..pointed to\0";
    let address = elsewhere[2..].as_ptr().addr().to_ne_bytes();
    let pointer = Payload::new(schema(&[entry(MESSAGE | POINTER, STRING, 0)]), &address);
    LIBRARY.mark(
        DEFAULT_DOMAIN,
        &[pointer, Payload::new(REFERENCED, elsewhere)],
    );
}

/// Makes a mark whose message is a registered string. The schema and the string are registered only
/// once, so a forked child uses its parent's.
fn mark_by_handle() {
    static SCHEMA: LazyLock<u64> = LazyLock::new(|| {
        LIBRARY.register(
            nvtx::create_domain(c"loader"),
            0,
            &[entry(MESSAGE, STRING_HANDLE, 0)],
        )
    });
    static HANDLE: LazyLock<usize> =
        LazyLock::new(|| nvtx::register_string(DEFAULT_DOMAIN, c"by handle").addr());
    LIBRARY.mark(
        nvtx::create_domain(c"loader"),
        &[Payload::new(*SCHEMA, &HANDLE.to_ne_bytes())],
    );
}

/// A copy of `bytes` right before memory that cannot be read, so that a read beyond them ends the
/// program.
fn at_the_edge(bytes: &[u8]) -> &'static [u8] {
    const LARGEST_PAGE: usize = 64 << 10;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new and never removed, and the copy lies in the half that stays
    // readable.
    unsafe {
        let start = libc::mmap(null_mut(), 2 * LARGEST_PAGE, access, kind, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        let edge = start.add(LARGEST_PAGE);
        assert_eq!(libc::mprotect(edge, LARGEST_PAGE, libc::PROT_NONE), 0);
        let copy = std::slice::from_raw_parts_mut(edge.cast::<u8>().sub(bytes.len()), bytes.len());
        copy.copy_from_slice(bytes);
        copy
    }
}

/// Makes marks whose payloads do not fit their schemas, and prints how many there were.
fn wrong_payloads() {
    let unreadable = at_the_edge(b"").as_ptr();
    let address = unreadable.addr().to_ne_bytes();
    let counted = entry(MESSAGE | LENGTH_IN_ENTRY, UTF32, 0);
    let cases: [(&[Entry], &[u8]); 12] = [
        (&[only_a_message()], b"no zero"),
        (&[entry(MESSAGE, STRING, 16)], b"too short"),
        (&[entry(MESSAGE, UTF32, u64::MAX)], b"overflow"),
        (
            &[Entry {
                offset: u64::MAX,
                ..only_a_message()
            }],
            b"text\0",
        ),
        (
            &[entry(0, 9999, 0), only_a_message()],
            b"behind an unknown type\0",
        ),
        (&[entry(0, UINT64, 0), counted], &[0x7f; 16]),
        (
            &[
                entry(0, INT8, 0),
                entry(MESSAGE | LENGTH_IN_ENTRY, STRING, 0),
            ],
            &[0x80; 200],
        ),
        (&[counted], b"its own length"),
        (&[entry(MESSAGE, STRING, 0)], &address),
        (&[entry(MESSAGE, STRING_HANDLE, 0)], &address),
        (&[entry(MESSAGE, STRING_HANDLE, 0)], b"half"),
        (&[entry(MESSAGE, UINT64, 0)], b"a number"),
    ];
    for (entries, bytes) in cases {
        mark(entries, at_the_edge(bytes));
    }
    let schema = schema(&[only_a_message()]);
    let payloads = [
        Payload {
            schema,
            size: 0,
            bytes: unreadable,
        },
        Payload {
            schema,
            size: usize::MAX,
            bytes: unreadable,
        },
        Payload {
            schema,
            size: 8,
            bytes: null(),
        },
        Payload {
            schema: schema + 1000,
            size: 8,
            bytes: unreadable,
        },
    ];
    for payload in payloads.chunks(1) {
        LIBRARY.mark(DEFAULT_DOMAIN, payload);
    }
    println!("{}", cases.len() + payloads.len());
}

fn libraries_that_choose_one_id() {
    let other = Extension::load(PAYLOADS, SLOTS);
    let camera = nvtx::create_domain(c"camera");
    let lidar = nvtx::create_domain(c"lidar");
    let behind_a_number = [entry(0, UINT32, 0), only_a_message()];
    assert_eq!(
        LIBRARY.register(camera, CHOSEN_ID, &[only_a_message()]),
        CHOSEN_ID
    );
    assert_eq!(
        other.register(camera, CHOSEN_ID, &[only_a_message()]),
        CHOSEN_ID
    );
    assert_eq!(
        other.register(lidar, CHOSEN_ID, &behind_a_number),
        CHOSEN_ID
    );
    other.mark(camera, &[Payload::new(CHOSEN_ID, b"exposure\0")]);
    LIBRARY.mark(lidar, &[Payload::new(CHOSEN_ID, b"4444sweep\0")]);
    // From here on the id has two meanings in this domain.
    assert_eq!(other.register(camera, CHOSEN_ID, &behind_a_number), 0);
    other.mark(camera, &[Payload::new(CHOSEN_ID, b"4444focus\0")]);
}

fn unknown_extensions() {
    const MEMORY: u16 = 1;
    const COUNTERS: u16 = 4;
    for identity in [
        Identity {
            module: MEMORY,
            ..PAYLOADS
        },
        Identity {
            module: COUNTERS,
            ..PAYLOADS
        },
        Identity {
            compatibility: 0x0200,
            ..PAYLOADS
        },
        Identity {
            nvtx_version: 4,
            ..PAYLOADS
        },
        Identity {
            struct_size: 8,
            ..PAYLOADS
        },
    ] {
        assert_eq!(Extension::load(identity, SLOTS).slots, [0; SLOTS]);
    }
    // The first form of the extension, which older releases of NCCL have, could only register.
    let early = Extension::load(
        Identity {
            compatibility: NCCL_VERSION,
            ..PAYLOADS
        },
        2,
    );
    assert!(!early.slots[..2].contains(&0) && early.slots[2..] == [0; SLOTS - 2]);
}

/// Registers a schema for every event, as a careless program would.
fn flood() {
    let mut entries = [entry(0, UINT32, 0); 16];
    entries[15] = only_a_message();
    let ids: Vec<_> = (0..200_000)
        .map(|_| LIBRARY.register(DEFAULT_DOMAIN, 0, &entries))
        .collect();
    let bytes = [&[0; 60][..], b"flood\0"].concat();
    for id in [ids[0], ids[ids.len() - 1]] {
        LIBRARY.mark(DEFAULT_DOMAIN, &[Payload::new(id, &bytes)]);
    }
}
