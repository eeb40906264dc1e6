//! What the doctor's checks are run on.

use std::ffi::OsString;
use std::path::Path;

use crate::system::sudo;

pub struct DoctorSettings<'a> {
    /// The library or folder that the user chose.
    pub cupti: Option<&'a Path>,
    /// The value of `--sysroot`, which may be a report.
    pub given_sysroot: &'a Path,
    /// The folder with the machine's files, once a report has been unpacked.
    pub sysroot: &'a Path,
    /// Where the report is to be saved.
    pub report: Option<&'a Path>,
}

impl DoctorSettings<'_> {
    /// The options that another sampler needs to see the same machine.
    pub fn sampler_options(&self) -> Vec<OsString> {
        let mut options = Vec::new();
        if let Some(cupti) = self.cupti {
            options.extend(["--cupti".into(), cupti.into()]);
        }
        if self.given_sysroot.as_os_str() != "/" {
            options.extend(["--sysroot".into(), self.given_sysroot.into()]);
        }
        options
    }

    /// A line for a shell that runs the same checks as root.
    pub fn again_as_root(&self) -> String {
        let mut arguments = vec![OsString::from("doctor")];
        arguments.extend(self.sampler_options());
        if let Some(report) = self.report {
            arguments.extend(["--report".into(), report.into()]);
        }
        sudo::command_line(arguments)
    }
}
