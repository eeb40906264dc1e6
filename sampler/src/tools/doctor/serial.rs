//! Checks the serial ports, and what else is using them. No port is opened: that alone can reset
//! what is attached.

use std::path::Path;

use super::checklist::Checklist;
use crate::sources::probes::permission;
use crate::system::procfs;

const PREFIXES: [&str; 8] = [
    "ttyTHS", "ttyTCU", "ttyUTC", "ttyGS", "ttyUSB", "ttyACM", "ttyAMA", "ttyS",
];

pub fn check(sysroot: &Path, checklist: &mut Checklist) {
    let ports = find_ports(sysroot);
    if ports.is_empty() {
        return checklist.ok("serial", "no ports");
    }

    let getty_arguments = getty_arguments(sysroot);
    let consoles = procfs::read_text(&sysroot.join("sys/class/tty/console/active"));
    for port in ports {
        if consoles.split_whitespace().any(|console| console == port) {
            let text = format!(
                "/dev/{port} is the kernel's console; log in there and use --serial console"
            );
            checklist.ok("serial", &text);
        } else if getty_arguments
            .iter()
            .any(|word| word.trim_start_matches("/dev/") == port)
        {
            let text = format!(
                "/dev/{port} has a login prompt, which would garble a trace. Keep it if it is your \
                 only way in"
            );
            checklist.limit(
                "serial",
                &text,
                &format!(
                    "sudo systemctl disable --now {}",
                    getty_unit(&port, sysroot)
                ),
            );
        } else if permission::may_open(&sysroot.join("dev").join(&port)) {
            checklist.ok("serial", &format!("/dev/{port} can be used"));
        } else {
            let text = format!("/dev/{port} is closed to this user");
            checklist.limit(
                "serial",
                &text,
                "sudo usermod -aG dialout $USER    # then log in again",
            );
        }
    }
}

/// The names of the serial ports, in order.
fn find_ports(sysroot: &Path) -> Vec<String> {
    let mut ports = Vec::new();
    for entry in procfs::entries(&sysroot.join("dev")) {
        let Ok(name) = entry.file_name().into_string() else {
            continue;
        };
        if !is_port_name(&name) {
            continue;
        }
        // PCs have nodes for ports that are not there.
        if procfs::read_text(&sysroot.join(format!("sys/class/tty/{name}/type"))).trim() != "0" {
            ports.push(name);
        }
    }
    ports.sort();
    ports
}

fn is_port_name(name: &str) -> bool {
    let mut numbers = PREFIXES
        .iter()
        .filter_map(|prefix| name.strip_prefix(prefix));
    numbers.any(|number| number.parse::<u32>().is_ok())
}

/// The words of the command lines of all gettys, among which are their ports.
fn getty_arguments(sysroot: &Path) -> Vec<String> {
    let mut arguments = Vec::new();
    for pid in procfs::pids(&sysroot.join("proc")) {
        let command = procfs::read_text(&sysroot.join(format!("proc/{pid}/cmdline")));
        if command
            .split('\0')
            .take(2)
            .any(|word| word.contains("getty"))
        {
            arguments.extend(command.split('\0').map(str::to_owned));
        }
    }
    arguments
}

/// The systemd unit that runs the getty on a port.
fn getty_unit(port: &str, sysroot: &Path) -> String {
    if port.starts_with("ttyTHS") && sysroot.join("etc/systemd/system/nvgetty.service").exists() {
        "nvgetty".to_owned()
    } else {
        format!("serial-getty@{port}")
    }
}
