//! `sampler doctor`: what this machine can record, and for each problem the command that mends it.

mod end_to_end;
mod gpu;
mod node;
mod serial;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::report;

#[derive(clap::Args)]
pub struct Doctor {
    /// Check this CUPTI library, or the one in this folder
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,

    /// Read sys/, proc/, etc/, var/ and dev/ under DIR
    #[arg(long, value_name = "DIR", default_value = "/", hide_default_value = true)]
    sysroot: PathBuf,
}

/// Prints findings as they come, since some take seconds.
#[derive(Default)]
struct Findings {
    problems: u64,
}

impl Findings {
    fn ok(&mut self, subject: &str, text: &str) {
        print("ok", subject, text);
    }

    /// Something optional is out of reach.
    fn limit(&mut self, subject: &str, text: &str, fix: &str) {
        print("note", subject, text);
        print("", "fix:", fix);
    }

    /// Kernels cannot be recorded.
    fn problem(&mut self, subject: &str, text: &str, fix: &str) {
        self.problems += 1;
        print("FAIL", subject, text);
        print("", "fix:", fix);
    }
}

fn print(verdict: &str, subject: &str, text: &str) {
    let _ = writeln!(std::io::stdout(), "{verdict:<5}{subject:<12}{}", report::visible(text));
}

impl Doctor {
    pub fn run(&self) -> ExitCode {
        let (node, mut findings) = (sensors::identify(&self.sysroot), Findings::default());
        node::describe(self, &node, &mut findings);
        let driver = node::sensors(self, &mut findings);
        serial::check(&self.sysroot, &mut findings);
        gpu::check(self, &node, driver, &mut findings);
        let verdict = match findings.problems {
            0 => "Ready: sampler -- COMMAND".to_owned(),
            problems => {
                format!("{}. Sensors can be recorded, kernels not yet.", report::count(problems, "problem", "problems"))
            }
        };
        let _ = writeln!(std::io::stdout(), "\n{verdict}");
        ExitCode::from(u8::from(findings.problems > 0))
    }

    /// The options that a sampler needs to see the same machine.
    fn options(&self) -> Vec<PathBuf> {
        let sysroot = Some(&self.sysroot).filter(|root| root.as_os_str() != "/").map(|root| ("--sysroot", root));
        let given = self.cupti.iter().map(|cupti| ("--cupti", cupti)).chain(sysroot);
        given.flat_map(|(option, path)| [option.into(), path.clone()]).collect()
    }

    fn again_as_root(&self) -> String {
        crate::permission::with_sudo(["doctor".into()].into_iter().chain(self.options()))
    }
}
