//! What `--sysroot` names: a folder, or a report of `sampler doctor`, which is played back.

use std::fs::{File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fixture::Fixture;
use tempfile::TempDir;

/// The limit for a report. That of a large server takes some hundred kB.
const MAX_REPORT_BYTES: u64 = 8 << 20;

/// The folder under which the machine's files are read.
pub enum Sysroot {
    Folder(PathBuf),
    /// A report's files, in a private folder that is removed when this is dropped.
    Report(TempDir),
}

impl Sysroot {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Sysroot::Folder(path.to_owned()));
        }
        let shown = path.display();
        let report = read_report(path).map_err(|error| {
            let advice = "Name a folder, or a file that `sampler doctor --report` wrote";
            anyhow::anyhow!("--sysroot {shown} cannot be used: {error:#}. {advice}")
        })?;

        let mut builder = tempfile::Builder::new();
        builder
            .prefix("gptui-sysroot-")
            .permissions(Permissions::from_mode(0o700));
        let folder = builder
            .tempdir()
            .context("cannot unpack the report. Set TMPDIR to a folder that you can write to")?;
        report
            .unpack(folder.path())
            .with_context(|| format!("--sysroot {shown} cannot be unpacked"))?;
        Ok(Sysroot::Report(folder))
    }

    pub fn path(&self) -> &Path {
        match self {
            Sysroot::Folder(path) => path,
            Sysroot::Report(folder) => folder.path(),
        }
    }

    /// What a user must know to read the results, if they come from a report.
    pub fn caveat(&self) -> Option<&'static str> {
        match self {
            Sysroot::Folder(_) => None,
            Sysroot::Report(_) => Some(
                "the board's sensors are played back from a report, so they never change. NVML and \
                 CUDA are this machine's",
            ),
        }
    }
}

fn read_report(path: &Path) -> Result<Fixture> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_REPORT_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_REPORT_BYTES,
        "it is larger than {} MiB",
        MAX_REPORT_BYTES >> 20
    );
    let report: Fixture = std::str::from_utf8(&bytes)
        .ok()
        .context("it is not UTF-8 text")?
        .parse()?;
    ensure!(!report.files.is_empty(), "it describes no files");
    Ok(report)
}
