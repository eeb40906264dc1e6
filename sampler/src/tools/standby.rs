//! `sampler standby`: runs a program with a sleeping probe in it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Args;

use crate::sources::probes::injection::{self, Injection};
use crate::system::program::CannotRun;
use crate::system::runtime_dir::RuntimeDir;
use crate::system::{inherited, messages};

#[derive(Args)]
#[group(skip)]
pub struct Standby {
    /// The program, with its arguments
    #[arg(trailing_var_arg = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Standby {
    /// Becomes the command, so that nothing stands between it and whatever supervises it.
    pub fn run(&self) -> Result<ExitCode> {
        let mut command = Command::new(&self.command[0]);
        inherited::pass_on(command.args(&self.command[1..]));

        match RuntimeDir::prepare() {
            Ok(folder) => {
                let injection = Injection::new(&folder, None);
                for variable in &injection.variables {
                    command.env(variable.name, &variable.value);
                }
                messages::say_all(&injection.warnings);
            }
            // A service must come up even if it cannot be profiled.
            Err(error) => messages::say(&format!(
                "the command runs, but is not on standby: {error:#}"
            )),
        }
        if let Some(warning) = injection::out_of_reach(&self.command) {
            messages::say(&warning);
        }

        let error = command.exec();
        Err(CannotRun::new(&self.command[0], error).into())
    }
}
