//! `sampler doctor`: what this machine can record, and for each problem the command that mends it.

mod end_to_end;
mod gpu;
mod node;
mod privacy;
mod report_file;
mod serial;
mod survey;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::report_file::ReportFile;
use crate::report;
use crate::sysroot::Sysroot;

#[derive(clap::Args)]
pub struct Doctor {
    /// Check this CUPTI library, or the one in this folder
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,

    /// Read sys/, proc/, etc/, var/ and dev/ under this folder, or play back this report
    #[arg(long = "sysroot", value_name = "PATH", default_value = "/", hide_default_value = true)]
    given_sysroot: PathBuf,

    /// Also save the results and the sensor files that were read, without private data, for a bug report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// The folder with the machine's files, once a report has been unpacked.
    #[arg(skip)]
    sysroot: PathBuf,
}

/// Prints findings as they come, since some take seconds.
#[derive(Default)]
struct Findings {
    problems: u64,
    /// Each check's result, without its fix.
    results: Vec<CheckResult>,
}

struct CheckResult {
    verdict: &'static str,
    subject: String,
    text: String,
}

impl Findings {
    fn ok(&mut self, subject: &str, text: &str) {
        self.add("ok", subject, text);
    }

    /// Something optional is out of reach.
    fn limit(&mut self, subject: &str, text: &str, fix: &str) {
        self.add("note", subject, text);
        print("", "fix:", fix);
    }

    /// Kernels cannot be recorded.
    fn problem(&mut self, subject: &str, text: &str, fix: &str) {
        self.problems += 1;
        self.add("FAIL", subject, text);
        print("", "fix:", fix);
    }

    fn add(&mut self, verdict: &'static str, subject: &str, text: &str) {
        print(verdict, subject, text);
        self.results.push(CheckResult { verdict, subject: subject.to_owned(), text: text.to_owned() });
    }
}

fn line(verdict: &str, subject: &str, text: &str) -> String {
    format!("{verdict:<5}{subject:<12}{}", report::visible(text))
}

fn print(verdict: &str, subject: &str, text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", line(verdict, subject, text));
}

impl Doctor {
    pub fn run(mut self) -> Result<ExitCode> {
        let sysroot = Sysroot::open(&self.given_sysroot)?;
        self.sysroot = sysroot.path().to_owned();
        let report_file = self.report.as_deref().map(ReportFile::prepare).transpose()?;

        let node = sensors::identify(&self.sysroot);
        let mut findings = Findings::default();
        if let Some(caveat) = sysroot.caveat() {
            findings.ok("sysroot", caveat);
        }
        node::describe(&self, &node, &mut findings);
        let survey = node::sensors(&self, &mut findings);
        serial::check(&self.sysroot, &mut findings);
        gpu::check(&self, &node, survey.driver.clone(), &mut findings);
        let verdict = match findings.problems {
            0 => "Ready: sampler -- COMMAND".to_owned(),
            problems => {
                format!("{}. Sensors can be recorded, kernels not yet.", report::count(problems, "problem", "problems"))
            }
        };
        let _ = writeln!(std::io::stdout(), "\n{verdict}");
        if let Some(file) = report_file {
            file.save(&self.sysroot, &node, &survey, &findings.results)?;
        }
        Ok(ExitCode::from(u8::from(findings.problems > 0)))
    }

    /// The options that a sampler needs to see the same machine.
    fn options(&self) -> Vec<PathBuf> {
        let sysroot = Some(&self.given_sysroot).filter(|root| root.as_os_str() != "/").map(|root| ("--sysroot", root));
        let given = self.cupti.iter().map(|cupti| ("--cupti", cupti)).chain(sysroot);
        given.flat_map(|(option, path)| [option.into(), path.clone()]).collect()
    }

    fn again_as_root(&self) -> String {
        let mut arguments = vec![PathBuf::from("doctor")];
        arguments.extend(self.options());
        if let Some(report) = &self.report {
            arguments.extend(["--report".into(), report.clone()]);
        }
        crate::permission::with_sudo(arguments)
    }
}
