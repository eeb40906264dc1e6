//! What the summary makes of a board's sensors, all the way from its files.

use harness::{Board, Finished, Machine, Running, assert_has, assert_has_all, wait_for};

/// The text of the finding of this kind in `trace.bin`, if there is one.
fn finding(machine: &Machine, kind: &str) -> Option<String> {
    let summary = machine.summary();
    let finding = summary["findings"]
        .as_array()?
        .iter()
        .find(|finding| finding["kind"] == kind)?;
    Some(finding["text"].as_str()?.to_owned())
}

#[test]
fn an_orin_in_a_slow_mode_on_a_weak_supply_is_told_both() {
    let machine = Machine::default();
    let board = Board::new("orin-nano-jp6");
    board.write("sys/class/devfreq/17000000.gpu/max_freq", "621000000");
    board.write("sys/class/devfreq/17000000.gpu/device/load", "990");
    board.write("sys/class/hwmon/hwmon1/in1_input", "4500");
    let mut sampler = machine.sampler("--sysroot");
    let sampler = Running::start(sampler.arg(board.root()).envs([board.nvml_settings()]));
    machine.wait_for_samples(&["throttle.overcurrent3"]);
    board.write("sys/class/hwmon/hwmon4/oc3_event_cnt", "1217");
    let text = wait_for("the alarms", || {
        finding(&machine, "throttled").filter(|text| text.contains("over-current"))
    });
    Finished::successfully(&mut machine.sampler("stop"));
    sampler.succeed();
    assert_has_all(
        &text,
        &[
            "the power mode: GPU 0 runs at 621 MHz instead of 1300",
            "The mode is 15W",
        ],
    );
    assert_has_all(&text, &["1,200 over-current events", "4.50 V"]);
}

/// Records a shell line, which is followed by a wait for the GPU's load, and gives the finding
/// `unused_gpu`.
fn unused_gpu(options: &str, line: &str, load: &str) -> Option<String> {
    let machine = Machine::default();
    let mut sampler = machine.sampler(&format!("{options} -- sh -c"));
    sampler
        .arg(format!("{line}; until [ -e done ]; do sleep 0.1; done"))
        .env("STAND_IN_NVML_LOAD", load);
    let sampler = Running::start(&mut sampler);
    machine.wait_for_samples(&["gpu0.load"]);
    machine.touch("done");
    sampler.succeed();
    finding(&machine, "unused_gpu")
}

#[test]
fn a_program_that_never_used_the_gpu_is_told_so() {
    assert_has(
        &unused_gpu("", "true", "0").unwrap(),
        "never used the GPU: no recorded process started CUDA.",
    );
    assert_has_all(
        &unused_gpu("", "true", "80").unwrap(),
        &["unless the sampler could not follow it", "80%"],
    );
    let starts_cuda = "stand-in-program call=cuMemAlloc_v2";
    assert_has(
        &unused_gpu("", starts_cuda, "0").unwrap(),
        "never used the GPU: it started CUDA",
    );
    // Its kernels may have been missed.
    assert_eq!(unused_gpu("", starts_cuda, "80"), None);
    assert_eq!(
        unused_gpu("--no-cupti", "stand-in-program launch=1", "0"),
        None
    );
    assert_eq!(unused_gpu("", "stand-in-program launch=1", "0"), None);
}
