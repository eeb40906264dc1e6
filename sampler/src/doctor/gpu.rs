//! The driver, CUPTI and permissions.

use cupti::counters::OPEN_TO_ALL_USERS;
use cupti::install_command;
use sensors::Node;

use super::{Doctor, Findings};
use crate::counters::{Mode, Verdict};
use crate::permission::{CONTAINER_REMEDY, is_root};
use crate::trial::Trial;

pub fn check(doctor: &Doctor, node: &Node, version: Option<String>, findings: &mut Findings) {
    let trial = Trial::run(doctor.cupti.as_deref(), None);
    let (is_jetson, is_contained) = (node.chip.is_some(), local::container::kind(&doctor.sysroot).is_some());
    let pass_gpu = if is_jetson { "docker run --runtime nvidia ..." } else { "docker run --gpus all ..." };

    let Some(cuda) = trial.driver else {
        let install = if is_jetson {
            "sudo apt install nvidia-l4t-cuda"
        } else {
            "sudo ubuntu-drivers install    # or your distribution's NVIDIA driver"
        };
        return findings.problem("driver", &trial.failure, if is_contained { pass_gpu } else { install });
    };
    findings.ok("driver", &format!("{}for CUDA up to {cuda}", version.map_or(String::new(), |version| version + ", ")));

    if trial.gpus.is_empty() {
        let fix = match () {
            () if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() => "unset CUDA_VISIBLE_DEVICES",
            () if is_jetson && !is_root() => "sudo usermod -aG video $USER    # then log in again",
            () if is_contained => pass_gpu,
            () => "sudo modprobe nvidia_uvm || sudo reboot",
        };
        return findings.problem("GPU", &trial.failure, fix);
    }
    trial.gpus.iter().for_each(|gpu| findings.ok("GPU", gpu));

    let Some(cupti) = &trial.cupti else {
        return findings.problem("CUPTI", &trial.failure, &install_command(Some(cuda), is_jetson));
    };
    findings.ok("CUPTI", &format!("{cupti}; it suits this GPU and driver"));

    if trial.may_be_denial && !is_root() {
        return findings.problem(
            "permission",
            &format!("tracing needs root here: {}", trial.failure),
            &doctor.again_as_root(),
        );
    } else if trial.may_be_denial && is_jetson && is_contained {
        return findings.problem(
            "permission",
            &format!("the container may not trace: {}", trial.failure),
            CONTAINER_REMEDY,
        );
    } else if !trial.has_traced {
        return findings.problem("tracing", &trial.failure, &install_command(Some(cuda), is_jetson));
    }
    findings.ok("permission", if is_root() { "root may trace" } else { "this user may trace" });
    counters(doctor, findings);
    super::end_to_end::check(doctor, findings);
}

fn counters(doctor: &Doctor, findings: &mut Findings) {
    const SYS_ADMIN_OR_PERFMON: u64 = 1 << 21 | 1 << 38;
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let status = read("/proc/self/status".into());
    let capabilities =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let is_restricted = read(doctor.sysroot.join("proc/driver/nvidia/params")).contains("RmProfilingAdminOnly: 1");
    if is_restricted && capabilities.unwrap_or(0) & SYS_ADMIN_OR_PERFMON == 0 {
        let fix = if is_root() { "docker run --cap-add SYS_ADMIN ..." } else { OPEN_TO_ALL_USERS };
        findings.limit("permission", "the driver keeps hardware counters for administrators; tracing needs none", fix);
        return;
    }
    for (subject, mode) in [("counters", Mode::Exact), ("sampling", Mode::Sampled)] {
        match Verdict::of_trial(mode, doctor.cupti.as_deref()) {
            Verdict::Works(text) => findings.ok(subject, &text),
            Verdict::Mistake(text) | Verdict::Refused(text) => {
                let (cause, fix) = text.split_once(". ").unwrap_or((&text, "sampler counters    # says more"));
                findings.limit(subject, cause, fix);
            }
        }
    }
}
