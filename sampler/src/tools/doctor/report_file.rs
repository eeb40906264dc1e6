//! `sampler doctor --report`: saves the checks' results and the files that were read, in the format
//! of a fixture.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use fixture::{Entry, Fixture};
use sensors::Node;
use tempfile::NamedTempFile;

use super::checklist::{self, CheckResult};
use super::privacy::Privacy;
use super::survey::Survey;
use crate::sources::probes::permission;
use crate::system::{program, sudo};

/// The first line, by which an earlier report is known.
const TITLE: &str =
    "A report of `sampler doctor`. Play it back with: sampler doctor --sysroot FILE";

/// A report that is yet to be written. It gets its name only when it is whole.
pub struct ReportFile {
    path: PathBuf,
}

impl ReportFile {
    /// Fails before the checks have taken their time, if the report cannot be saved. Only a report
    /// is replaced.
    pub fn prepare(path: &Path) -> Result<Self> {
        let shown = path.display();
        match path.symlink_metadata() {
            Ok(existing) if existing.is_file() && is_report(path) => {}
            Ok(_) => {
                bail!("--report {shown} exists, and is not an earlier report. Choose another name")
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => bail!("cannot write the report {shown}: {error}. Choose another name"),
        }
        let file = ReportFile {
            path: path.to_owned(),
        };
        file.draft()?;
        Ok(file)
    }

    /// Makes a temporary file beside the report.
    fn draft(&self) -> Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        NamedTempFile::new_in(folder).map_err(|error| {
            anyhow!(
                "cannot write the report {}: {}. Choose another folder",
                self.path.display(),
                error.kind()
            )
        })
    }

    pub fn save(
        self,
        sysroot: &Path,
        node: &Node,
        survey: &Survey,
        results: &[CheckResult],
    ) -> Result<()> {
        let report = compose(sysroot, node, survey, results);
        let draft = self.draft()?;
        self.write(draft, &report)
            .with_context(|| format!("cannot write the report {}", self.path.display()))?;

        let name = program::quote_word(self.path);
        let _ = writeln!(
            std::io::stdout(),
            "Saved the report as {name}. It is plain text: read it before you send it."
        );
        Ok(())
    }

    fn write(&self, mut draft: NamedTempFile, report: &Fixture) -> std::io::Result<()> {
        draft.write_all(report.to_string().as_bytes())?;
        sudo::give_to_caller(draft.as_file());
        draft.persist(&self.path)?;
        Ok(())
    }
}

fn is_report(path: &Path) -> bool {
    let title = format!("# {TITLE}");
    let mut start = vec![0; title.len()];
    File::open(path)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && start == title.as_bytes()
}

fn compose(sysroot: &Path, node: &Node, survey: &Survey, results: &[CheckResult]) -> Fixture {
    let privacy = Privacy::new(&node.host);
    let mut report = Fixture {
        comments: vec![TITLE.to_owned(), String::new()],
        ..Fixture::default()
    };
    for CheckResult {
        verdict,
        subject,
        text,
    } in results
    {
        let text = match subject.as_str() {
            // On the terminal, this line starts with the host's name.
            "board" => privacy.free_text(
                text.strip_prefix(&format!("{}: ", node.host))
                    .unwrap_or(text),
            ),
            "system" => privacy.free_text(text),
            _ => privacy.message(text),
        };
        report
            .comments
            .push(checklist::format_line(verdict, subject, &text));
    }

    for (path, entry) in survey
        .file_log
        .files()
        .into_iter()
        .chain(permission_files(sysroot))
    {
        if let Some(entry) = privacy.file(&path, entry) {
            report.files.insert(privacy.without_addresses(&path), entry);
        }
    }

    // A fixture runs on any architecture, which is the description's last word.
    let system = node
        .system
        .rsplit_once(' ')
        .map_or("", |(system, _)| system);
    report
        .is
        .insert("board".to_owned(), privacy.free_text(&node.board));
    report
        .is
        .insert("system".to_owned(), privacy.free_text(system));
    if let Some(name) = survey.gpu_names.first() {
        report.is.insert("gpu".to_owned(), name.clone());
    }
    for (name, reading) in survey.readings() {
        report
            .expect
            .insert(privacy.without_addresses(&name), reading);
    }
    report
}

/// The files that decide who may trace, and whether this is a container.
fn permission_files(sysroot: &Path) -> BTreeMap<String, Entry> {
    let mut files = BTreeMap::new();
    for mark in local::container::MARKER_FILES {
        if sysroot.join(mark.text).exists() {
            files.insert(mark.text.to_owned(), Entry::Unread);
        }
    }
    if let Ok(parameters) = std::fs::read_to_string(sysroot.join(permission::DRIVER_PARAMETERS)) {
        files.insert(
            permission::DRIVER_PARAMETERS.to_owned(),
            Entry::Text(parameters),
        );
    }
    for device in permission::profiler_devices(sysroot) {
        let entry = if permission::may_open(&device) {
            Entry::Text(String::new())
        } else {
            Entry::Denied
        };
        if let Ok(path) = device.strip_prefix(sysroot) {
            files.insert(path.to_string_lossy().into_owned(), entry);
        }
    }
    files
}
