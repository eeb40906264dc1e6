//! Telling formats apart, however their files were saved.

use std::io::{Cursor, Read, Write};
use std::path::Path;

use formats::{Format, ImportOptions, Input};

use crate::imported::{Imported, Named, frames, import, refusal};
use crate::{chrome, tegrastats};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// One way in which a file can be saved.
struct Variant {
    how: &'static str,
    bytes: Vec<u8>,
}

fn variant(how: &'static str, bytes: impl Into<Vec<u8>>) -> Variant {
    Variant {
        how,
        bytes: bytes.into(),
    }
}

fn as_people_save(clean: &str) -> Vec<Variant> {
    let crlf = clean.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    vec![
        variant("CRLF", crlf),
        variant("CR", clean.replace('\n', "\r")),
        variant("a byte order mark", marked.as_str()),
        variant("UTF-16 from PowerShell", utf16(&marked, u16::to_le_bytes)),
        variant("big-endian UTF-16", utf16(&marked, u16::to_be_bytes)),
        variant(
            "blank lines",
            format!("\n \n{}", clean.replace('\n', " \n\n")),
        ),
        variant("tabs", clean.replace("  ", "\t")),
        variant("no last line end", clean.trim_end()),
        variant("gzip", gzip(marked.as_bytes())),
        variant("zstd", zstd::encode_all(clean.as_bytes(), 1).unwrap()),
    ]
}

fn assert_same_result(clean: &str, variants: Vec<Variant>) {
    let expected = import(clean);
    assert!(expected.events.len() > 50 && expected.is_closed());
    for Variant { how, bytes } in variants {
        let imported = import(bytes);
        assert!(
            imported.events == expected.events && imported.is_closed(),
            "{how}"
        );
    }
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let json = chrome::resnet();
    let end_of_an_event = json[..50_000].rfind("\n  },").unwrap();
    let short_json = format!("{}\n  }}]}}\n", &json[..end_of_an_event]);
    assert_same_result(&short_json, as_people_save(&short_json));

    let log = tegrastats::boards();
    assert_same_result(&log, as_people_save(&log));

    let pasted = log.replace(' ', "\u{a0}");
    let terminal_log = format!(
        "[me@orin ~]$ sudo tegrastats\n[sudo] password for me: \n\
         \x1b[?2004l{pasted}^C\nme@orin:~$ "
    );
    assert_same_result(&log, vec![variant("a terminal's log", terminal_log)]);
}

#[test]
fn utf16_without_a_mark_is_refused_with_the_command_that_converts_it() {
    for text in ["RAM 1/2MB\n", r#"{"traceEvents": []}"#] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let message = refusal(utf16(text, to_bytes));
            assert!(
                message.contains("no byte order mark") && message.contains("iconv"),
                "{message}"
            );
        }
    }
}

struct ByteByByte(Cursor<Vec<u8>>);

impl Read for ByteByByte {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).take(1).read(buffer)
    }
}

fn sorted_samples(imported: Imported) -> Vec<Named> {
    let mut samples = imported.events;
    samples.sort_by_key(|sample| sample.event);
    samples
}

#[test]
fn the_size_of_reads_changes_nothing() {
    let log = tegrastats::boards();
    let expected = sorted_samples(import(log.as_str()));
    for Variant { how, bytes } in as_people_save(&log) {
        let mut frames = Vec::new();
        let input = Input::open(ByteByByte(Cursor::new(bytes)), None).unwrap();
        input
            .import(&ImportOptions::default(), &mut frames)
            .unwrap();
        assert!(sorted_samples(Imported::read(&frames)) == expected, "{how}");
    }
}

#[test]
fn our_own_frames_pass_unchanged_behind_any_console_text() {
    let trace = frames("RAM 1/2MB\n", &ImportOptions::default()).unwrap();
    for console in [
        "",
        "[    0.000000] Booting Linux\r\n",
        "$ tegrastats\nRAM 1/2MB\n",
    ] {
        let bytes = [console.as_bytes(), &trace].concat();
        assert!(
            Input::open(Cursor::new(bytes.clone()), None)
                .unwrap()
                .is_plain_trace()
        );
        let packed = Input::open(Cursor::new(gzip(&bytes)), None).unwrap();
        assert!(packed.format() == Format::Trace && !packed.is_plain_trace());
        assert_eq!(
            frames(gzip(&bytes), &ImportOptions::default()).unwrap(),
            bytes
        );
    }

    let packed_four_times = gzip(&gzip(&gzip(&gzip(&trace))));
    assert!(refusal(packed_four_times).contains("layers of compression"));
}

#[test]
fn known_files_get_the_command_that_converts_them() {
    let report: &[u8] = b"NVIDIA Tegra Profiler Report 1.\n";
    for (bytes, name, command) in [
        (
            report,
            "my run.nsys-rep",
            "nsys export --type sqlite --output 'my run.sqlite' 'my run.nsys-rep'",
        ),
        (report, "-$(id)", "--output './-$(id).sqlite' './-$(id)'"),
        (
            b"\x01\x02",
            "OLD.QDSTRM",
            "QdstrmImporter --input-file OLD.QDSTRM",
        ),
        (b"\x0a\x02", "node.xplane.pb", ".trace.json.gz"),
        (b"\x80\x04", "snapshot.pickle", "export_chrome_trace"),
        (b"NVR\0\x02", "k.ncu-rep", "ncu --import k.ncu-rep"),
        (
            b"\x0a\x02\x40\x01",
            "a.pftrace",
            "traceconv json a.pftrace a.json",
        ),
        (
            b"\xfd7zXZ\0",
            "a.sqlite.xz",
            "xz --decompress --keep a.sqlite.xz",
        ),
        (
            b"version https://git-lfs.github.com/spec/v1\n",
            "a.sqlite",
            "git lfs pull",
        ),
    ] {
        let message = Input::open(bytes, Some(Path::new(name)))
            .and_then(|input| input.import(&ImportOptions::default(), &mut Vec::new()))
            .expect_err(name)
            .to_string();
        assert!(message.contains(command), "{message}");
    }
    let misnamed = Input::open(&b"RAM 1/2MB\n"[..], Some(Path::new("log.nsys-rep"))).unwrap();
    assert_eq!(misnamed.format(), Format::Tegrastats);
}

fn with_crlf(text: &str) -> String {
    text.replace("\r\n", "\n").replace(['\r', '\n'], "\r\n")
}

/// PowerShell decodes what a program prints in the console's code page, splits it into lines, and
/// encodes those again.
#[test]
fn a_trace_that_powershell_recoded_is_refused_with_that_cause() {
    let trace = include_bytes!("../../../../tests/released/0.1.0.bin");
    let by_code_page = with_crlf(&encoding_rs::IBM866.decode_without_bom_handling(trace).0);
    let marked = format!("\u{feff}{by_code_page}");
    let recoded = [
        variant("version 5", utf16(&marked, u16::to_le_bytes)),
        variant("version 5, -Encoding utf8", marked),
        variant(
            "version 5, -Encoding ascii",
            by_code_page.replace(|letter: char| !letter.is_ascii(), "?"),
        ),
        variant("version 7", by_code_page),
        variant(
            "version 7 on a UTF-8 console",
            with_crlf(&String::from_utf8_lossy(trace)),
        ),
    ];
    for Variant { how, bytes } in recoded {
        let message = refusal(bytes);
        assert!(
            message.contains("PowerShell") && message.contains("scp HOST:trace.bin"),
            "{how}: {message}"
        );
    }
}

#[test]
fn the_output_of_other_tools_is_named_when_it_is_refused() {
    for (content, words) in [
        (" Time (%)  Total Time (ns)  Instances\n", "`nsys stats`"),
        ("==PROF== Connected to process 7\n", "Nsight Compute"),
        ("==7== NVPROF is profiling process 7\n", "nvprof"),
        (
            "+---+\n| NVIDIA-SMI 550.54 |\n",
            "--query-gpu=timestamp,index,utilization.gpu,memory",
        ),
        ("# gpu    pwr  gtemp  mtemp\n", "nvidia-smi"),
        ("&&&& RUNNING TensorRT.trtexec\n", "--exportTimes"),
        (
            r#"[{"count": 9}, {"name": "conv", "timeMs": 2}]"#,
            "list of layers",
        ),
        (r#"{"Layers": ["conv"]}"#, "list of layers"),
        ("\n\x0b\x12\x09/host:CPU", ".trace.json.gz"),
        ("PERFILE2h", "profile of stacks"),
    ] {
        let message = refusal(content);
        assert!(message.contains(words), "{message}");
    }
}
