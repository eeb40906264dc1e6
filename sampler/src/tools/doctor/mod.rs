//! `sampler doctor`: what this machine can record, and for each problem the command that mends it.

mod attach;
mod checklist;
mod end_to_end;
mod gpu;
mod node;
mod privacy;
mod report_file;
mod serial;
mod settings;
mod survey;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::checklist::Checklist;
use self::report_file::ReportFile;
use self::settings::DoctorSettings;
use crate::system::sysroot::Sysroot;

#[derive(clap::Args)]
#[group(skip)]
pub struct Doctor {
    /// Check this CUPTI library, or the one in this folder
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,

    /// Read sys/, proc/, etc/, var/ and dev/ under this folder, or play back this report
    #[arg(
        long = "sysroot",
        value_name = "PATH",
        default_value = "/",
        hide_default_value = true
    )]
    given_sysroot: PathBuf,

    /// Also save the results and the sensor files that were read, without private data, for a bug
    /// report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Doctor {
    pub fn run(&self) -> Result<ExitCode> {
        let sysroot = Sysroot::open(&self.given_sysroot)?;
        let settings = DoctorSettings {
            cupti: self.cupti.as_deref(),
            given_sysroot: &self.given_sysroot,
            sysroot: sysroot.path(),
            report: self.report.as_deref(),
        };
        let report_file = settings.report.map(ReportFile::prepare).transpose()?;

        let node = sensors::identify(settings.sysroot);
        let mut checklist = Checklist::default();
        if let Some(caveat) = sysroot.caveat() {
            checklist.ok("sysroot", caveat);
        }
        node::describe(settings.sysroot, &node, &mut checklist);
        let survey = node::check_sensors(&settings, &mut checklist);
        attach::check(settings.sysroot, &mut checklist);
        serial::check(settings.sysroot, &mut checklist);
        gpu::check(&settings, &node, survey.driver.as_deref(), &mut checklist);

        let verdict = match checklist.problems {
            0 => "Ready: sampler -- COMMAND".to_owned(),
            count => format!(
                "{}. Sensors can be recorded, kernels not yet.",
                printable::counted(count, "problem")
            ),
        };
        let _ = writeln!(std::io::stdout(), "\n{verdict}");
        if let Some(file) = report_file {
            file.save(settings.sysroot, &node, &survey, &checklist.results)?;
        }
        if checklist.problems == 0 {
            Ok(ExitCode::SUCCESS)
        } else {
            Ok(ExitCode::FAILURE)
        }
    }
}
