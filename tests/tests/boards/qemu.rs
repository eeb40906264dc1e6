//! The aarch64 sampler, probe and stand-ins under qemu, read by this machine's `gptui`.

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Board, Finished, Machine, assert_has};
use serde_json::Value;

const QEMU: [&str; 3] = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"];

/// The release of glibc on JetPack 4.
const NEWEST_GLIBC: [u32; 2] = [2, 27];

#[track_caller]
fn assert_runs_on_jetpack_4(file: &Path) {
    let elf = Finished::of(
        Command::new("readelf")
            .args(["--file-header", "--dynamic", "--version-info"])
            .arg(file),
    )
    .stdout;
    assert_has(&elf, "AArch64");
    let versions = elf
        .split("Name: GLIBC_")
        .skip(1)
        .map(|rest| rest.split_whitespace().next().unwrap());
    let newest = versions
        .map(|version| {
            version
                .split('.')
                .map(|n| n.parse().unwrap())
                .collect::<Vec<u32>>()
        })
        .max();
    assert!(
        newest.as_ref().unwrap()[..] <= NEWEST_GLIBC[..],
        "{} needs glibc {newest:?}",
        file.display()
    );
    for library in elf
        .split("Shared library: [")
        .skip(1)
        .map(|rest| rest.split(['.', '-']).next().unwrap())
    {
        assert!(
            ["libc", "libm", "libdl", "libpthread", "libgcc_s", "ld"].contains(&library),
            "{library}"
        );
    }
}

/// The page size of Grace servers, and of Enterprise Linux 8 on Arm.
const LARGEST_PAGE: u64 = 64 << 10;

/// The loader maps whole pages, so it refuses a file whose segments are aligned only for smaller
/// ones.
#[track_caller]
fn assert_loads_with_any_page_size(file: &Path) {
    let elf = Finished::of(
        Command::new("readelf")
            .args(["--program-headers", "--wide"])
            .arg(file),
    )
    .stdout;
    let segments: Vec<_> = elf
        .lines()
        .filter(|line| line.trim_start().starts_with("LOAD"))
        .collect();
    assert!(!segments.is_empty(), "{elf}");
    for segment in segments {
        let hexadecimal = segment
            .split_whitespace()
            .filter_map(|word| word.strip_prefix("0x"));
        let numbers: Vec<_> = hexadecimal
            .map(|digits| u64::from_str_radix(digits, 16).unwrap())
            .collect();
        let [offset, address, .., alignment] = numbers[..] else {
            panic!("{segment}")
        };
        let is_aligned =
            alignment >= LARGEST_PAGE && offset % LARGEST_PAGE == address % LARGEST_PAGE;
        assert!(
            is_aligned,
            "{} is not aligned for 64 KiB pages:\n{segment}",
            file.display()
        );
    }
}

fn first_value(metrics: &[Value], name: &str) -> f64 {
    metrics.iter().find(|row| row["name"] == name).expect(name)["value"]
        .as_f64()
        .unwrap()
}

#[test]
#[ignore = "needs the aarch64 build, which scripts/check-cross makes"]
fn an_arm_recording_has_the_right_totals_here() {
    let built = PathBuf::from(std::env::var_os("AARCH64_BUILD").expect("run scripts/check-cross"));
    let machine = Machine::without_cupti();
    let board = Board::new("thor-jp7.1");
    std::fs::create_dir(machine.path("arm")).unwrap();
    for (stand_in, name) in [
        ("cuda", "cuda.so.1"),
        ("nvml", "nvidia-ml.so.1"),
        ("cupti", "cupti.so.13"),
    ] {
        let library = built.join(format!("lib{stand_in}_stand_in.so"));
        let link = machine.path(format!("arm/lib{name}"));
        std::os::unix::fs::symlink(library, link).unwrap();
    }
    let mut sampler = machine.command(QEMU[0]);
    sampler
        .args(&QEMU[1..])
        .arg(built.join("sampler"))
        .arg("--sysroot")
        .arg(board.root());
    sampler
        .arg("--")
        .args(QEMU)
        .arg(built.join("stand-in-program"))
        .arg("replay=resnet");
    let recorded = Finished::of(
        sampler
            .env("LD_LIBRARY_PATH", machine.path("arm"))
            .envs([board.nvml_settings()]),
    );
    assert!(recorded.status.success(), "{}", recorded.stderr);

    let summary = machine.summary();
    let totals = recordings::ALL
        .iter()
        .find(|totals| totals.name == "resnet")
        .unwrap();
    let counts =
        ["kernels", "lost_events", "damaged_frames"].map(|field| summary[field].as_u64().unwrap());
    assert_eq!(counts, [totals.kernels, 0, 0], "{}", recorded.stderr);
    let kernel_ns: u64 = machine
        .rows("kernels trace.bin")
        .iter()
        .map(|row| row["total_ns"].as_u64().unwrap())
        .sum();
    assert_eq!(kernel_ns, totals.kernel_ns);
    assert_eq!(summary["devices"][0]["busy_ns"], totals.busy_ns);
    let metrics = machine.rows("metrics trace.bin");
    assert_eq!(
        format!("{} W", first_value(&metrics, "power.total")),
        board.expect["power.total"]
    );
    assert_eq!(first_value(&metrics, "gpu0.load"), 40.0);

    let mut extracted = machine
        .path("run")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let probe = extracted
        .find(|file| file.extension().is_some_and(|end| end == "so"))
        .unwrap();
    for file in [built.join("sampler"), probe] {
        assert_runs_on_jetpack_4(&file);
        assert_loads_with_any_page_size(&file);
    }
}
