//! Other tools' files, opened by the reports.

use crate::folder::{Folder, sample};

fn assert_idle_has_causes(folder: &Folder, report: &str, kernels: u64) {
    let summary = folder.json(report);
    assert_eq!(summary["kernels"], kernels);
    assert_eq!(summary["complete"], true);

    let device = &summary["devices"][0];
    let host_ns = device["host_ns"].as_u64().unwrap();
    let launch_ns = device["launch_ns"].as_u64().unwrap();
    let profiler_ns = device["profiler_ns"].as_u64().unwrap();
    assert!(host_ns > launch_ns && launch_ns > 0, "{summary}");
    assert_eq!(device["unknown_ns"], 0);
    assert_eq!(device["idle_ns"], host_ns + launch_ns + profiler_ns);
}

#[test]
fn a_pytorch_trace_opens_by_content_and_shrinks() {
    let folder = Folder::with("TRACE.BIN", sample("resnet.kineto.json.gz"));
    assert_idle_has_causes(&folder, "gptui summary TRACE.BIN", 2950);
    folder.run("gptui save TRACE.BIN small.bin");
    assert!(folder.read("small.bin").len() * 5 < folder.read("TRACE.BIN").len());
    assert_eq!(
        folder.json("gptui events small.bin"),
        folder.json("cat TRACE.BIN | gptui events -")
    );
}

#[test]
fn a_real_trace_of_jax_has_its_work_and_steps_and_a_cause_for_every_gap() {
    let folder = Folder::with("trace", sample("train.jax.json.gz"));
    assert_idle_has_causes(&folder, "gptui summary trace", 20);
    // This is the sum of the durations on the GPU's streams, none of which overlap.
    let summary = folder.json("gptui summary trace");
    assert_eq!(summary["devices"][0]["busy_ns"], 233_537);
    assert!(
        folder
            .run("gptui summary trace")
            .stdout
            .contains("5 runs of \"train\"")
    );

    let top = &folder.json("gptui kernels trace --by shape")[0];
    assert_eq!(
        top["shape"],
        "grid 128, block 64, 184 registers, 48.0 KiB shared"
    );
    assert_eq!(
        folder.json("gptui kernels trace --copies")[0]["bytes"],
        5 << 20
    );
}

#[cfg(feature = "sqlite")]
#[test]
fn an_nsys_export_opens_in_place_and_from_a_pipe() {
    let mut export = Vec::new();
    lzma_rs::xz_decompress(&mut &sample("resnet.nsys.sqlite.xz")[..], &mut export).unwrap();
    let folder = Folder::with("file:a?b.SQLITE", &export);
    assert_idle_has_causes(&folder, "gptui summary file*", 2360);
    let top = &folder.json("cat file* | gptui kernels -")[0];
    let figures = ["count", "total_ns", "median_ns", "min_ns", "max_ns"]
        .map(|field| top[field].as_u64().unwrap());
    assert_eq!(figures, [424, 1_164_002, 2624, 1824, 7296]);
    assert!(folder.names().len() == 1 && folder.read("file:a?b.SQLITE") == export);
}

#[test]
fn a_tegrastats_log_takes_an_interval() {
    let folder = Folder::with(
        "log",
        "RAM 1/4MB VDD_IN 1500/1500\nRAM 2/4MB VDD_IN 2500/2000\n",
    );
    let assumed = folder.run("gptui metrics log --format csv");
    assert!(
        assumed.stdout.contains("1000000000,power.total,2.5")
            && assumed.stderr.contains("--interval")
    );
    let given = folder.run("gptui metrics - --interval 50ms --format csv <log");
    assert!(given.stdout.contains("\n50000000,power.total,2.5") && given.stderr.is_empty());
}

#[test]
fn without_nsys_its_report_gets_a_command_on_a_line_of_its_own() {
    let message = Folder::with("a.nsys-rep", "NVIDIA Tegra Profiler Report 1.\n")
        .error("PATH=. gptui a.nsys-rep");
    assert!(
        message.contains("\n    nsys export --type sqlite --output a.sqlite a.nsys-rep\n"),
        "{message}"
    );
}

/// Stands in for `nsys export --type sqlite --output EXPORT REPORT`. Its "reports" are a line and
/// then the export itself.
#[cfg(feature = "sqlite")]
const MOCK_NSYS: &str = r#"#!/bin/sh
[ "$1 $2 $3 $4" = "export --type sqlite --output" ] || exit 9
case $6 in /*.nsys-rep) ;; *) exit 8 ;; esac
if [ "$(head -n 1 "$6")" != "NVIDIA Tegra Profiler Report 1." ]; then
    printf 'The report is \033[2Jtoo new.\n' >&2
    exit 1
fi
echo Processing events
tail -n +2 "$6" >"$5"
"#;

#[cfg(feature = "sqlite")]
#[test]
fn a_report_of_nsys_opens_through_its_export_and_leaves_nothing() {
    let mut report = b"NVIDIA Tegra Profiler Report 1.\n".to_vec();
    lzma_rs::xz_decompress(&mut &sample("resnet.nsys.sqlite.xz")[..], &mut report).unwrap();
    let folder = Folder::with("-a b.nsys-rep", report);
    // A child writes the program, since a file that another test's fork holds open cannot be run.
    std::fs::write(folder.path("mock"), MOCK_NSYS).unwrap();
    folder.run("cp mock nsys && chmod +x nsys");
    let setting = r#"PATH="$PWD:$PATH" TMPDIR="$PWD""#;
    for line in [
        format!("{setting} gptui summary ./-a*"),
        format!("cat ./-a* | {setting} gptui summary -"),
    ] {
        assert_eq!(folder.json(&line)["kernels"], 2360);
    }

    let message = folder.error(&format!(
        "echo NVIDIA Tegra Profiler Report 9. | {setting} gptui summary -"
    ));
    assert!(
        message.contains("too new. Convert it") && !message.contains('\x1b'),
        "{message}"
    );
    assert_eq!(folder.names(), ["-a b.nsys-rep", "mock", "nsys"]);
}

#[test]
fn idle_time_has_no_cause_in_files_without_calls() {
    for (name, kernels, busy_ns) in [
        ("made-up.tensorflow.json", 1, 232_000),
        ("made-up.onnxruntime.json", 1, 400_000),
        ("made-up.trtexec.json", 2, 1_554_512),
    ] {
        let summary = Folder::with("file", sample(name)).json("gptui summary file");
        assert_eq!(summary["kernels"], kernels, "{name}");
        let device = &summary["devices"][0];
        assert_eq!(device["busy_ns"], busy_ns, "{name}");
        assert!(device["idle_ns"].as_u64().unwrap() > 0, "{name}");
        assert_eq!(device["unknown_ns"], device["idle_ns"], "{name}");
    }
}

#[test]
fn a_log_of_nvidia_smi_gives_metrics_and_says_why_it_has_no_kernels() {
    let folder = Folder::with("log", sample("made-up.nvidia-smi.csv"));
    let metrics = folder.run("gptui metrics log --format csv").stdout;
    assert!(metrics.contains("500000000,gpu0.power,220.25"), "{metrics}");
    let summary = folder.run("gptui summary log").stdout;
    assert!(summary.contains("nvidia-smi has only sensors"), "{summary}");
}

#[test]
fn sizes_and_shapes_that_a_file_lacks_are_not_shown_as_zero() {
    let folder = Folder::with("file", sample("made-up.tensorflow.json"));
    let kernel = &folder.json("gptui kernels file --by shape")[0];
    assert_eq!(kernel["name"], "Conv2D");
    assert!(kernel["shape"].is_null(), "{kernel}");
    let copy = &folder.json("gptui kernels --copies file")[0];
    assert_eq!(copy["total_ns"], 30_000);
    assert!(copy["bytes"].is_null(), "{copy}");
    let events = folder.json("gptui events file");
    for event in events.as_array().unwrap() {
        assert!(
            event["bytes"].is_null() && event["grid"].is_null(),
            "{event}"
        );
    }
}
