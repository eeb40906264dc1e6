//! Files that we know but cannot read, and the command that turns each into one that we can.

use std::path::Path;

use crate::Error;
use crate::export::PERFETTO_EXTENSIONS;

const RECORD_INSTEAD: &str = "Record the program with `sampler COMMAND` instead";

/// A kind of file that is refused with advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnreadableFormat {
    NsysReport,
    NsysStream,
    /// Any export of Nsight Systems but SQLite.
    NsysOtherExport,
    NcuReport,
    Nvprof,
    Perfetto,
    ExecutionTrace,
    /// The table of kernels that `nsys stats` prints.
    NsysStatistics,
    NcuText,
    /// Any output of nvidia-smi but the CSV of `--query-gpu`.
    NvidiaSmiText,
    /// The averages of `--exportProfile`, or the graph of `--exportLayerInfo`.
    TrtexecLayers,
    TrtexecLog,
    /// The protobuf of XLA's profiler.
    Xplane,
    Pickle,
    /// The profile of another tool's samples of CPU stacks.
    CpuProfile,
    LfsPointer,
    /// One of our traces that was taken for text, and written in another encoding.
    RecodedTrace,
    /// Letters with zero bytes between them, which no byte order mark explains.
    UnmarkedWideText,
    Xz,
    Bzip2,
    Zip,
    SevenZip,
    Tar,
}

/// The bytes that every file of a format has at some offset.
struct Magic {
    offset: usize,
    bytes: &'static [u8],
    format: UnreadableFormat,
}

const MAGICS: [Magic; 11] = [
    Magic {
        offset: 0,
        bytes: b"PERFILE2",
        format: UnreadableFormat::CpuProfile,
    },
    Magic {
        offset: 0,
        bytes: b"\x89HDF\r\n",
        format: UnreadableFormat::NsysOtherExport,
    },
    Magic {
        offset: 0,
        bytes: b"ARROW1",
        format: UnreadableFormat::NsysOtherExport,
    },
    Magic {
        offset: 0,
        bytes: b"PAR1",
        format: UnreadableFormat::NsysOtherExport,
    },
    Magic {
        offset: 0,
        bytes: b"NVR\0",
        format: UnreadableFormat::NcuReport,
    },
    Magic {
        offset: 0,
        bytes: b"version https://git-lfs",
        format: UnreadableFormat::LfsPointer,
    },
    Magic {
        offset: 0,
        bytes: b"\xfd7zXZ\0",
        format: UnreadableFormat::Xz,
    },
    Magic {
        offset: 4,
        bytes: b"1AY&SY",
        format: UnreadableFormat::Bzip2,
    },
    Magic {
        offset: 0,
        bytes: b"PK\x03\x04",
        format: UnreadableFormat::Zip,
    },
    Magic {
        offset: 0,
        bytes: b"7z\xbc\xaf\x27\x1c",
        format: UnreadableFormat::SevenZip,
    },
    Magic {
        offset: 257,
        bytes: b"ustar",
        format: UnreadableFormat::Tar,
    },
];

/// Words that a tool prints near the start of its output.
const SIGNS: [(&str, UnreadableFormat); 12] = [
    ("Total Time (ns)", UnreadableFormat::NsysStatistics),
    ("==PROF==", UnreadableFormat::NcuText),
    ("\"Kernel Name\",", UnreadableFormat::NcuText),
    ("NVPROF is profiling", UnreadableFormat::Nvprof),
    ("| NVIDIA-SMI ", UnreadableFormat::NvidiaSmiText),
    ("=NVSMI LOG=", UnreadableFormat::NvidiaSmiText),
    ("<nvidia_smi_log>", UnreadableFormat::NvidiaSmiText),
    ("pwr  gtemp", UnreadableFormat::NvidiaSmiText),
    ("pwr gtemp", UnreadableFormat::NvidiaSmiText),
    (
        "&&&& RUNNING TensorRT.trtexec",
        UnreadableFormat::TrtexecLog,
    ),
    ("/host:CPU", UnreadableFormat::Xplane),
    ("/host:metadata", UnreadableFormat::Xplane),
];

impl UnreadableFormat {
    /// The format whose top-level JSON object has a member of this name.
    pub fn by_json_key(key: &[u8]) -> Option<Self> {
        match key {
            b"nodes" => Some(Self::ExecutionTrace),
            b"Layers" => Some(Self::TrtexecLayers),
            b"profiles" => Some(Self::CpuProfile),
            _ => None,
        }
    }

    /// The format whose magic number the stream's first bytes have.
    pub fn by_magic(prefix: &[u8]) -> Option<Self> {
        for magic in MAGICS {
            if prefix
                .get(magic.offset..)
                .is_some_and(|rest| rest.starts_with(magic.bytes))
            {
                return Some(magic.format);
            }
        }
        None
    }

    /// Recognises the formats that have no magic number. The signs are weak, so this is only for a
    /// stream in which no readable format has shown.
    pub fn as_last_resort(prefix: &[u8], path: Option<&Path>) -> Option<Self> {
        if let Some(format) = path.and_then(Self::by_extension) {
            return Some(format);
        }
        let letters_and_zeros = prefix.strip_prefix(b"\0").unwrap_or(prefix);
        match letters_and_zeros {
            [b'\t'..=b'~', 0, b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] => Some(Self::UnmarkedWideText),
            _ => None,
        }
    }

    /// Recognises a tool by what it prints. That may also be console text before our frames, so
    /// this is only for a stream that has ended.
    pub fn by_words(stream: &[u8]) -> Option<Self> {
        let mut signs = SIGNS.into_iter();
        let sign =
            signs.find(|(words, _)| memchr::memmem::find(stream, words.as_bytes()).is_some());
        sign.map(|(_, format)| format)
    }

    fn by_extension(path: &Path) -> Option<Self> {
        if path.to_string_lossy().ends_with(".xplane.pb") {
            return Some(Self::Xplane);
        }
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "nsys-rep" | "qdrep" => Some(Self::NsysReport),
            "qdstrm" => Some(Self::NsysStream),
            "ncu-rep" => Some(Self::NcuReport),
            "pickle" | "pkl" => Some(Self::Pickle),
            "pprof" | "folded" => Some(Self::CpuProfile),
            other if PERFETTO_EXTENSIONS.contains(&other) => Some(Self::Perfetto),
            _ => None,
        }
    }

    /// The refusal of the file at `path`, or of a stream without a name.
    pub fn error(self, path: Option<&Path>) -> Error {
        Error::Unreadable {
            what: self.description(),
            advice: self.advice(path.unwrap_or(Path::new("FILE"))),
        }
    }

    /// The refusal, with a sentence on what was tried.
    pub fn error_after(self, attempt: &str, path: Option<&Path>) -> Error {
        let advice = self.advice(path.unwrap_or(Path::new("FILE")));
        Error::Unreadable {
            what: self.description(),
            advice: format!("{attempt}. {advice}"),
        }
    }

    /// What follows "it is" in the refusal.
    fn description(self) -> &'static str {
        match self {
            Self::NsysReport => "a Nsight Systems report, which only nsys can read",
            Self::NsysStream => "an unfinished Nsight Systems report",
            Self::NsysOtherExport => "a table of data, but not an SQLite export of Nsight Systems",
            Self::NcuReport => {
                "a Nsight Compute report, which holds replayed kernels and no timeline"
            }
            Self::Nvprof => "a profile of nvprof, which nothing converts",
            Self::Perfetto => "a Perfetto trace, which gptui writes but does not read",
            Self::ExecutionTrace => "a PyTorch execution trace, which holds no times",
            Self::NsysStatistics => "a table of `nsys stats`, which holds sums and no timeline",
            Self::NcuText => "output of Nsight Compute, which holds no timeline",
            Self::NvidiaSmiText => "output of nvidia-smi, but not the CSV of `--query-gpu`",
            Self::TrtexecLayers => "trtexec's list of layers, which holds no timeline",
            Self::TrtexecLog => "a log of trtexec, which holds no timeline",
            Self::Xplane => "an XPlane profile of JAX or TensorFlow",
            Self::Pickle => "a Python pickle, such as PyTorch's memory snapshots are",
            Self::CpuProfile => "a profile of stacks, which holds no timeline of GPU work",
            Self::LfsPointer => "a Git LFS pointer, not the file itself",
            Self::RecodedTrace => {
                "a gptui trace that was recoded as text, as PowerShell's `>` and `|` do. \
                 That cannot be undone"
            }
            Self::UnmarkedWideText => {
                "not UTF-8, and has no byte order mark that names its encoding"
            }
            Self::Xz => "compressed with xz",
            Self::Bzip2 => "compressed with bzip2",
            Self::Zip => "a zip archive",
            Self::SevenZip => "a 7-Zip archive",
            Self::Tar => "a tar archive",
        }
    }

    fn advice(self, path: &Path) -> String {
        let file = quote(path);
        let report = path.with_extension("nsys-rep");
        match self {
            Self::NsysReport => format!(
                "Convert it, with an nsys at least as new as the one that wrote it:\n\n    {}",
                export_commands(path)
            ),
            Self::NsysStream => format!(
                "Finish and convert it, with the version that wrote it:\n\n    \
                 QdstrmImporter --input-file {file}\n    {}",
                export_commands(&report)
            ),
            Self::NsysOtherExport => {
                format!(
                    "If it came from nsys, export the report again:\n\n    {}",
                    export_commands(&report)
                )
            }
            Self::NcuReport => {
                format!(
                    "{RECORD_INSTEAD}, or print the report:\n\n    ncu --import {file} --page raw --csv"
                )
            }
            Self::Nvprof | Self::NcuText | Self::CpuProfile => RECORD_INSTEAD.to_owned(),
            Self::NsysStatistics => "Open the report that it was made from".to_owned(),
            Self::NvidiaSmiText => "Log the GPUs with `sampler`, or with:\n\n    \
                nvidia-smi --format=csv --loop=1 --query-gpu=timestamp,index,utilization.gpu,\
                memory.used,power.draw,clocks.sm,temperature.gpu"
                .to_owned(),
            Self::TrtexecLayers | Self::TrtexecLog => {
                format!("{RECORD_INSTEAD}, or open the file of `trtexec --exportTimes=FILE`")
            }
            Self::Xplane => "Open the `.trace.json.gz` that JAX writes beside it".to_owned(),
            Self::Perfetto => format!(
                "Open it in Perfetto, or convert it to see its slices here as ranges:\n\n    \
                 traceconv json {file} {}",
                quote(&path.with_extension("json"))
            ),
            Self::ExecutionTrace | Self::Pickle => {
                "Open the file that `export_chrome_trace` writes instead".to_owned()
            }
            Self::LfsPointer => "Fetch the file:\n\n    git lfs pull".to_owned(),
            Self::RecodedTrace => {
                "Copy the original again, byte for byte:\n\n    scp HOST:trace.bin .".to_owned()
            }
            Self::UnmarkedWideText => format!(
                "Convert it to UTF-8, from UTF-16LE or UTF-16BE:\n\n    \
                 iconv -f UTF-16LE -t UTF-8 {file} | gptui -"
            ),
            Self::Xz => unpack_advice("xz --decompress --keep", &file),
            Self::Bzip2 => unpack_advice("bzip2 --decompress --keep", &file),
            Self::Zip => unpack_advice("unzip", &file),
            Self::SevenZip => unpack_advice("7z x", &file),
            Self::Tar => unpack_advice("tar -xf", &file),
        }
    }
}

/// The commands that export a report of Nsight Systems and open the result.
fn export_commands(report: &Path) -> String {
    let sqlite = quote(&report.with_extension("sqlite"));
    format!(
        "nsys export --type sqlite --output {sqlite} {}\n    gptui {sqlite}",
        quote(report)
    )
}

fn unpack_advice(command: &str, file: &str) -> String {
    format!("Unpack it first:\n\n    {command} {file}")
}

/// The path as a word that a shell passes on as it is, and that no command takes for an option.
fn quote(path: &Path) -> String {
    let text = path.to_string_lossy().replace(printable::is_active, "?");
    let text = if text.starts_with('-') {
        format!("./{text}")
    } else {
        text
    };
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}
