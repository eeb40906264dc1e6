//! Files that we know but cannot read, and the command that turns each into one that we can.

use std::path::Path;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    NsysReport,
    NsysStream,
    /// Any export of Nsight Systems but SQLite.
    NsysOtherExport,
    NcuReport,
    Nvprof,
    Perfetto,
    ExecutionTrace,
    LfsPointer,
    /// One of our traces that was taken for text, and written in another encoding.
    Recoded,
    Xz,
    Bzip2,
    Zip,
    SevenZip,
    Tar,
}

impl Known {
    pub fn by_content(prefix: &[u8]) -> Option<Self> {
        const MAGIC: [(usize, &[u8], Known); 11] = [
            (0, b"NVIDIA Tegra Profiler Report", Known::NsysReport),
            (0, b"\x89HDF\r\n", Known::NsysOtherExport),
            (0, b"ARROW1", Known::NsysOtherExport),
            (0, b"PAR1", Known::NsysOtherExport),
            (0, b"NVR\0", Known::NcuReport),
            (0, b"version https://git-lfs", Known::LfsPointer),
            (0, b"\xfd7zXZ\0", Known::Xz),
            (4, b"1AY&SY", Known::Bzip2),
            (0, b"PK\x03\x04", Known::Zip),
            (0, b"7z\xbc\xaf\x27\x1c", Known::SevenZip),
            (257, b"ustar", Known::Tar),
        ];
        let is_at = |offset: usize, magic| prefix.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        MAGIC.iter().find(|(offset, magic, _)| is_at(*offset, magic)).map(|&(.., known)| known)
    }

    /// For formats that have no magic number, and only once the content has shown nothing.
    pub fn by_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "nsys-rep" | "qdrep" => Some(Self::NsysReport),
            "qdstrm" => Some(Self::NsysStream),
            "ncu-rep" => Some(Self::NcuReport),
            other => crate::PERFETTO_EXTENSIONS.contains(&other).then_some(Self::Perfetto),
        }
    }

    pub fn error(self, path: Option<&Path>) -> Error {
        let path = path.unwrap_or(Path::new("FILE"));
        let (file, beside) = (quote(path), |extension| quote(&path.with_extension(extension)));
        let export = |report: &str| {
            let sqlite = beside("sqlite");
            format!("nsys export --type sqlite --output {sqlite} {report}\n    gptui {sqlite}")
        };
        let unpack = |command| format!("Unpack it first:\n\n    {command} {file}");
        let record = "Record the program with `sampler COMMAND` instead";
        let (what, advice) = match self {
            Self::NsysReport => (
                "a Nsight Systems report, which only nsys can read",
                format!("Convert it, with an nsys at least as new as the one that wrote it:\n\n    {}", export(&file)),
            ),
            Self::NsysStream => (
                "an unfinished Nsight Systems report",
                format!(
                    "Finish and convert it, with the version that wrote it:\n\n    QdstrmImporter --input-file {file}\n    {}",
                    export(&beside("nsys-rep"))
                ),
            ),
            Self::NsysOtherExport => (
                "a table of data, but not an SQLite export of Nsight Systems",
                format!("If it came from nsys, export the report again:\n\n    {}", export(&beside("nsys-rep"))),
            ),
            Self::NcuReport => (
                "a Nsight Compute report, which holds replayed kernels and no timeline",
                format!("{record}, or print the report:\n\n    ncu --import {file} --page raw --csv"),
            ),
            Self::Nvprof => ("a profile of nvprof, which nothing converts", record.to_owned()),
            Self::Perfetto => (
                "a Perfetto trace, which gptui writes but does not read",
                format!(
                    "Open it in Perfetto, or convert it to see its slices here as ranges:\n\n    traceconv json {file} {}",
                    beside("json")
                ),
            ),
            Self::ExecutionTrace => (
                "a PyTorch execution trace, which holds no times",
                "Open the file that `export_chrome_trace` writes instead".to_owned(),
            ),
            Self::LfsPointer => {
                ("a Git LFS pointer, not the file itself", "Fetch the file:\n\n    git lfs pull".into())
            }
            Self::Recoded => (
                "a gptui trace that was recoded as text, as PowerShell's `>` and `|` do. That cannot be undone",
                "Copy the original again, byte for byte:\n\n    scp HOST:trace.bin .".into(),
            ),
            Self::Xz => ("compressed with xz", unpack("xz --decompress --keep")),
            Self::Bzip2 => ("compressed with bzip2", unpack("bzip2 --decompress --keep")),
            Self::Zip => ("a zip archive", unpack("unzip")),
            Self::SevenZip => ("a 7-Zip archive", unpack("7z x")),
            Self::Tar => ("a tar archive", unpack("tar -xf")),
        };
        Error::Unreadable { what, advice }
    }
}

/// A word that a shell passes on as it is, and that no command takes for an option.
fn quote(path: &Path) -> String {
    let text = path.to_string_lossy().replace(char::is_control, "?");
    let text = if text.starts_with('-') { format!("./{text}") } else { text };
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}
