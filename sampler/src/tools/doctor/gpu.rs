//! Checks the driver, CUPTI and permissions.

use cupti::counters::OPEN_TO_ALL_USERS;
use cupti::finalize::{reason_to_stay, staying_notice};
use cupti::install_command;
use rustix::thread::CapabilitySet;
use sensors::Node;

use super::checklist::Checklist;
use super::end_to_end;
use super::settings::DoctorSettings;
use crate::sources::counters::options::Mode;
use crate::sources::counters::verdict::Verdict;
use crate::sources::probes::cupti_trial::Trial;
use crate::sources::probes::permission::{CONTAINER_REMEDY, DRIVER_PARAMETERS};
use crate::system::procfs;
use crate::system::sudo::is_root;

/// The kind of machine, on which the remedies depend.
struct Platform {
    is_jetson: bool,
    is_container: bool,
}

impl Platform {
    fn pass_gpu_to_container(&self) -> &'static str {
        if self.is_jetson {
            "docker run --runtime nvidia ..."
        } else {
            "docker run --gpus all ..."
        }
    }

    fn fix_for_no_driver(&self) -> &'static str {
        if self.is_container {
            self.pass_gpu_to_container()
        } else if self.is_jetson {
            "sudo apt install nvidia-l4t-cuda"
        } else {
            "sudo ubuntu-drivers install    # or your distribution's NVIDIA driver"
        }
    }

    fn fix_for_no_gpu(&self) -> &'static str {
        if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() {
            "unset CUDA_VISIBLE_DEVICES"
        } else if self.is_jetson && !is_root() {
            "sudo usermod -aG video $USER    # then log in again"
        } else if self.is_container {
            self.pass_gpu_to_container()
        } else {
            "sudo modprobe nvidia_uvm || sudo reboot"
        }
    }
}

/// Checks each thing that tracing needs in turn, up to the first that is missing.
pub fn check(
    settings: &DoctorSettings<'_>,
    node: &Node,
    driver_version: Option<&str>,
    checklist: &mut Checklist,
) {
    let trial = Trial::run(settings.cupti, None);
    let failure = &trial.failure;
    let platform = Platform {
        is_jetson: node.chip.is_some(),
        is_container: local::container::kind(settings.sysroot).is_some(),
    };

    let Some(cuda) = trial.driver else {
        return checklist.problem("driver", failure, platform.fix_for_no_driver());
    };
    match driver_version {
        Some(version) => checklist.ok("driver", &format!("{version}, for CUDA up to {cuda}")),
        None => checklist.ok("driver", &format!("for CUDA up to {cuda}")),
    }

    if trial.gpus.is_empty() {
        return checklist.problem("GPU", failure, platform.fix_for_no_gpu());
    }
    for gpu in &trial.gpus {
        checklist.ok("GPU", gpu);
    }

    let install_cupti = install_command(Some(cuda), platform.is_jetson);
    let Some(cupti) = &trial.cupti else {
        return checklist.problem("CUPTI", failure, &install_cupti);
    };
    checklist.ok("CUPTI", &format!("{cupti}; it suits this GPU and driver"));

    if trial.may_be_denial && !is_root() {
        checklist.problem(
            "permission",
            &format!("tracing needs root here: {failure}"),
            &settings.again_as_root(),
        );
    } else if trial.may_be_denial && platform.is_jetson && platform.is_container {
        checklist.problem(
            "permission",
            &format!("the container may not trace: {failure}"),
            CONTAINER_REMEDY,
        );
    } else if !trial.has_traced {
        checklist.problem("tracing", failure, &install_cupti);
    } else {
        let who = if is_root() { "root" } else { "this user" };
        checklist.ok("permission", &format!("{who} may trace"));
        check_leaving(cupti, checklist);
        check_counters(settings, checklist);
        end_to_end::check(settings, checklist);
    }
}

/// `cupti` describes the library, and begins with its release.
fn check_leaving(cupti: &str, checklist: &mut Checklist) {
    let Some(Ok(release)) = cupti.split([' ', ',']).next().map(str::parse) else {
        return;
    };
    match reason_to_stay(release) {
        None => checklist.ok(
            "leaving",
            "CUPTI is taken out of a program that runs on after a recording",
        ),
        Some(reason) => {
            checklist.limit(
                "leaving",
                &staying_notice(&reason),
                "restart a service after you have recorded it",
            );
        }
    }
}

fn check_counters(settings: &DoctorSettings<'_>, checklist: &mut Checklist) {
    let is_restricted = procfs::read_text(&settings.sysroot.join(DRIVER_PARAMETERS))
        .contains("RmProfilingAdminOnly: 1");
    if is_restricted && !is_administrator() {
        let fix = if is_root() {
            "docker run --cap-add SYS_ADMIN ..."
        } else {
            OPEN_TO_ALL_USERS
        };
        let text = "the driver keeps hardware counters for administrators; tracing needs none";
        checklist.limit("permission", text, fix);
        return;
    }
    try_counters("counters", Mode::Exact, settings, checklist);
    try_counters("sampling", Mode::Sampled, settings, checklist);
}

/// Whether this process has one of the capabilities that the driver asks of an administrator.
fn is_administrator() -> bool {
    let either = CapabilitySet::SYS_ADMIN | CapabilitySet::PERFMON;
    rustix::thread::capabilities(None)
        .is_ok_and(|capabilities| capabilities.effective.intersects(either))
}

fn try_counters(
    subject: &str,
    mode: Mode,
    settings: &DoctorSettings<'_>,
    checklist: &mut Checklist,
) {
    match Verdict::of_trial(mode, settings.cupti) {
        Verdict::Works(text) => checklist.ok(subject, &text),
        Verdict::Mistake(text) | Verdict::Refused(text) => match text.split_once(". ") {
            Some((cause, fix)) => checklist.limit(subject, cause, fix),
            None => checklist.limit(subject, &text, "sampler counters    # says more"),
        },
    }
}
