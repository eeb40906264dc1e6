//! Small parsers, each of which reads a few bytes that a program or a client has chosen.

use inject::maps::Mapping;
use python::LineFormat;

use crate::borrowed::entry::{Entry, SchemaEntry};
use crate::borrowed::{reader, request};

/// A parser, and inputs that it accepts.
struct Parser {
    check: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

const PARSERS: [Parser; 6] = [
    Parser {
        check: check_line_table,
        seeds: || {
            let pairs = vec![6, 1, 8, 0xfe, 4, 0x80, 250, 3];
            let locations = vec![0x80, 0, 0xd9, 4, 9, 0xe8, 0x43, 2, 0xf0, 5, 0, 1, 2, 0xf8];
            vec![pairs, locations]
        },
    },
    Parser {
        check: |input| drop(payload_message(input)),
        seeds: payload_seeds,
    },
    Parser {
        check: check_request,
        seeds: || texts(&["GET /metrics?a=b HTTP/1.1\r\nHost: a\r\n\r\n", "HEAD /\n\n"]),
    },
    Parser {
        check: |input| drop(symbols::short_name(&String::from_utf8_lossy(input))),
        seeds: || {
            texts(&[
                "_ZZN2at6native3addERKNS_6TensorEENKUlvE_clEv.cold",
                "_ZN3c104impl4callIJiRKSt6vectorIfSaIfEEEEEvDpT_@@V1",
                "_ZN4core3fmt5write17h0123456789abcdefE",
                "_RNvMs_NtCs1234_4core3fmtINtB4_3FoolE3bar",
            ])
        },
    },
    Parser {
        check: |input| drop(Mapping::parse(&String::from_utf8_lossy(input))),
        seeds: || texts(&["7f00-7f80 r-xp 00000000 08:01 12   /lib/libc.so.6 (deleted)"]),
    },
    Parser {
        check: check_command_line,
        seeds: || {
            texts(&[
                "HF_TOKEN=hf_abcdefghijklmnopqrstuvwx python a.py --api-key 'x y' --lr=0.1",
                r#"sh -c "curl -H 'Authorization: Bearer a1' https://u:p@h/?token=b2""#,
                r#"serve --config '{"password": "c3", "port": 80}'"#,
            ])
        },
    },
];

/// The input's first byte chooses the parser of the rest.
pub fn check(input: &[u8]) {
    if let Some((&choice, rest)) = input.split_first() {
        (PARSERS[usize::from(choice) % PARSERS.len()].check)(rest);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (choice, parser) in (0..).zip(&PARSERS) {
        for seed in (parser.seeds)() {
            seeds.push([vec![choice], seed].concat());
        }
    }
    seeds
}

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|&text| text.into()).collect()
}

/// The probe watches only the bytes that are said to decide a line, so those must decide it.
fn check_line_table(table: &[u8]) {
    for format in [
        LineFormat::Starts,
        LineFormat::Ranges,
        LineFormat::Locations,
    ] {
        for offset in [0, 6, 40, 1000] {
            let line = python::find_line(format, table, 10, offset);
            let again = python::find_line(format, &table[..line.bytes_used], 10, offset);
            assert_eq!(again.number, line.number);
        }
    }
}

fn check_request(mut input: &[u8]) {
    if let Ok(head) = request::read_head(&mut input) {
        let response = request::respond(&head, "up 1\n");
        assert!(response.starts_with("HTTP/1.1 "));
    }
}

fn check_command_line(input: &[u8]) {
    let line = String::from_utf8_lossy(input);
    let mut known = secrets::Secrets::default();
    known.hide_command(&line);
    known.hide_in_piece(&mut line.to_string());
    known.hide_in_label(&mut line.to_string());
}

/// An entry of an NVTX schema takes four words of the input: its flags, type, length and offset.
const ENTRY_WORDS: usize = 4;

/// Finds the message of an NVTX payload. The input has the number of the schema's entries and its
/// packing, the entries, and then the payload, which is taken to lie at address 0.
#[allow(unsafe_code)]
fn payload_message(input: &[u8]) -> Option<String> {
    let (&[entry_count, packing], rest) = input.split_first_chunk()?;
    let entry_bytes = usize::from(entry_count) * ENTRY_WORDS * size_of::<u64>();
    let (schema, payload) = rest.split_at_checked(entry_bytes)?;

    let mut entries = Vec::new();
    for &words in schema.as_chunks::<8>().0.as_chunks::<ENTRY_WORDS>().0 {
        let [flags, entry_type, length, offset] = words.map(u64::from_le_bytes);
        let fields = [flags, entry_type, 0, 0, length, offset, 0, 0];
        // SAFETY: the struct is these eight words, for which any value is valid.
        let given = unsafe { std::mem::transmute::<[u64; 8], SchemaEntry>(fields) };
        let packing = usize::from(packing.max(1));
        entries.push(Entry::new(&given, entries.is_empty(), packing, |_| None));
    }
    let message = reader::message(
        &entries,
        payload,
        |address| payload.get(address..),
        |_| Some("registered"),
    );
    message.map(String::from)
}

/// A payload with a length, and a message of that length in each encoding.
fn payload_seeds() -> Vec<Vec<u8>> {
    const INT32: u64 = 15;
    const MESSAGE_WITH_LENGTH_IN_ENTRY: u64 = 1 << 10 | 3 << 4;
    const STRING_TYPES: [u64; 3] = [76, 77, 78];

    let mut seeds = Vec::new();
    for string_type in STRING_TYPES {
        let length = [0, INT32, 0, 0];
        let message = [MESSAGE_WITH_LENGTH_IN_ENTRY, string_type, 0, 0];
        let mut seed = vec![2, 8];
        seed.extend(
            length
                .iter()
                .chain(&message)
                .flat_map(|word| word.to_le_bytes()),
        );
        seed.extend(b"\x01\0\0\0a\0\0\0");
        assert_eq!(payload_message(&seed).as_deref(), Some("a"));
        seeds.push(seed);
    }
    seeds
}
