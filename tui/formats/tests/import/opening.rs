//! Telling formats apart, however their files were saved.

use std::io::{Cursor, Read, Write};
use std::path::Path;

use formats::{Format, ImportOptions, Input};

use crate::imported::{Imported, frames, import, refusal};
use crate::{chrome, tegrastats};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn as_people_save(clean: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    vec![
        ("CRLF", windows[3..].into()),
        ("CR", clean.replace('\n', "\r").into()),
        ("a byte-order mark", windows.clone().into()),
        ("UTF-16 from PowerShell", utf16(&windows, u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(&windows, u16::to_be_bytes)),
        ("UTF-16 without a mark", utf16(clean, u16::to_le_bytes)),
        ("blank lines", format!("\n \n{}", clean.replace('\n', " \n\n")).into()),
        ("tabs", clean.replace("  ", "\t").into()),
        ("no last line end", clean.trim_end().into()),
        ("gzip", gzip(windows.as_bytes())),
        ("zstd", zstd::encode_all(clean.as_bytes(), 1).unwrap()),
    ]
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let (json, log) = (chrome::resnet(), tegrastats::boards());
    let json = format!("{}\n  }}]}}\n", &json[..json[..50_000].rfind("\n  },").unwrap()]);
    let pasted = log.replace(' ', "\u{a0}");
    let session = format!("[me@orin ~]$ sudo tegrastats\n[sudo] password for me: \n\x1b[?2004l{pasted}^C\nme@orin:~$ ");
    for (clean, more) in [(&json, None), (&log, Some(("a terminal's log", session.into_bytes())))] {
        let expected = import(&**clean);
        assert!(expected.events.len() > 50 && expected.is_closed());
        for (how, bytes) in as_people_save(clean).into_iter().chain(more) {
            let imported = import(bytes);
            assert!(imported.events == expected.events && imported.is_closed(), "{how}");
        }
    }
}

struct ByteByByte(Cursor<Vec<u8>>);

impl Read for ByteByByte {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).take(1).read(buffer)
    }
}

#[test]
fn the_size_of_reads_changes_nothing() {
    let log = tegrastats::boards();
    for (how, bytes) in as_people_save(&log) {
        let mut frames = Vec::new();
        let input = Input::open(ByteByByte(Cursor::new(bytes)), None).unwrap();
        input.import(&ImportOptions::default(), &mut frames).unwrap();
        let values = |imported: Imported| {
            let mut all = Vec::from_iter(imported.events.into_iter().map(|sample| (sample.event, sample.name)));
            all.sort();
            all
        };
        assert!(values(Imported::read(&frames)) == values(import(&*log)), "{how}");
    }
}

#[test]
fn our_own_frames_pass_unchanged_behind_any_console_text() {
    let trace = frames("RAM 1/2MB\n", &ImportOptions::default()).unwrap();
    for console in ["", "[    0.000000] Booting Linux\r\n", "$ tegrastats\nRAM 1/2MB\n"] {
        let bytes = [console.as_bytes(), &trace].concat();
        assert!(Input::open(Cursor::new(bytes.clone()), None).unwrap().is_plain_trace());
        let packed = Input::open(Cursor::new(gzip(&bytes)), None).unwrap();
        assert!(packed.format() == Format::Trace && !packed.is_plain_trace());
        assert_eq!(frames(gzip(&bytes), &ImportOptions::default()).unwrap(), bytes);
    }
    assert!(refusal((0..4).fold(trace, |bytes, _| gzip(&bytes))).contains("layers of compression"));
}

#[test]
fn known_files_get_the_command_that_converts_them() {
    let report: &[u8] = b"NVIDIA Tegra Profiler Report 1.\n";
    for (bytes, name, command) in [
        (report, "my run.nsys-rep", "nsys export --type sqlite --output 'my run.sqlite' 'my run.nsys-rep'"),
        (report, "-$(id)", "--output './-$(id).sqlite' './-$(id)'"),
        (b"\x01\x02", "OLD.QDSTRM", "QdstrmImporter --input-file OLD.QDSTRM"),
        (b"NVR\0\x02", "k.ncu-rep", "ncu --import k.ncu-rep"),
        (b"\x0a\x02\x40\x01", "a.pftrace", "traceconv json a.pftrace a.json"),
        (b"\xfd7zXZ\0", "a.sqlite.xz", "xz --decompress --keep a.sqlite.xz"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a.sqlite", "git lfs pull"),
    ] {
        let message = Input::open(bytes, Some(Path::new(name))).err().expect(name).to_string();
        assert!(message.contains(command), "{message}");
    }
    let misnamed = Input::open(&b"RAM 1/2MB\n"[..], Some(Path::new("log.nsys-rep"))).unwrap();
    assert_eq!(misnamed.format(), Format::Tegrastats);
}

/// PowerShell decodes what a program prints in the console's code page, splits it into lines, and encodes those again.
#[test]
fn a_trace_that_powershell_recoded_is_refused_with_that_cause() {
    let trace = include_bytes!("../../../../docs/sample.bin");
    let lines = |text: &str| text.replace("\r\n", "\n").replace(['\r', '\n'], "\r\n");
    let by_code_page = lines(&encoding_rs::IBM866.decode_without_bom_handling(trace).0);
    let marked = format!("\u{feff}{by_code_page}");
    let recoded: [(&str, Vec<u8>); 5] = [
        ("version 5", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("version 5, -Encoding utf8", marked.clone().into()),
        ("version 5, -Encoding ascii", by_code_page.replace(|letter: char| !letter.is_ascii(), "?").into()),
        ("version 7", by_code_page.clone().into()),
        ("version 7 on a UTF-8 console", lines(&String::from_utf8_lossy(trace)).into()),
    ];
    for (how, bytes) in recoded {
        let said = refusal(bytes);
        assert!(said.contains("PowerShell") && said.contains("scp HOST:trace.bin"), "{how}: {said}");
    }
}
