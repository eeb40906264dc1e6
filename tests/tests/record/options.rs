//! Options as people type them, in both programs.

use harness::{Finished, Machine, assert_has};

#[test]
fn both_programs_read_a_time_in_the_same_way() {
    let machine = Machine::default();
    for time in ["10S", "10M", "120M", "5s500ms", "1.5 Min", "1d"] {
        let steps = [
            "--force",
            "--duration",
            time,
            "stand-in-program",
            "launch=3",
        ];
        let recorded = Finished::of(machine.sampler("").args(steps));
        assert!(recorded.status.success(), "{time}: {}", recorded.stderr);
        let report =
            Finished::of(
                machine
                    .command("gptui")
                    .args(["kernels", "trace.bin", "--to", time]),
            );
        assert_has(&report.stdout, "tiny");
    }
    assert_has(
        &machine.run_gptui("kernels trace.bin --from 10M").stderr,
        "--from (600.000000 s) is after",
    );
}

#[test]
fn a_mark_that_looks_like_a_number_of_days_is_still_a_mark() {
    let machine = Machine::default();
    machine.record("kernel=early launch=1 sleep=5 mark=3D kernel=late launch=1");
    let report = machine.run_gptui("kernels trace.bin --from 3D").stdout;
    assert!(
        report.contains("late") && !report.contains("early"),
        "{report}"
    );
}

#[test]
fn a_port_out_of_range_is_named() {
    let machine = Machine::default();
    for address in ["99999", "127.0.0.1:99999"] {
        let refused = machine.run_sampler(&format!("--listen {address} true"));
        assert_has(&refused.stderr, "port 99999 is out of range");
    }
    for url in ["tcp://127.0.0.1:99999", "ssh://127.0.0.1:99999"] {
        assert_has(
            &machine.run_gptui(&format!("summary {url}")).stderr,
            "port 99999 is out of range",
        );
    }
}

#[test]
fn a_mistyped_subcommand_is_named() {
    let machine = Machine::default();
    machine.record("launch=1");
    assert_has(
        &machine.run_gptui("sumary trace.bin").stderr,
        "named sumary. Did you mean: gptui summary",
    );
    assert_has(
        &machine.run_gptui("Kernel").stderr,
        "Did you mean: gptui kernels",
    );
    assert_has(
        &machine.run_gptui("report trace.bin").stderr,
        "there is no command named report",
    );
    assert_has(
        &machine.run_sampler("stauts").stderr,
        "Did you mean: sampler status",
    );

    std::fs::copy(machine.path("trace.bin"), machine.path("kernel")).unwrap();
    assert_has(&machine.run_gptui("kernel").stdout, "tiny");
}

#[test]
fn the_short_help_fits_one_screen_and_names_only_what_the_long_one_has() {
    let machine = Machine::default();
    for (program, rare_option) in [("sampler", "--ring-size"), ("gptui", "--history")] {
        let help = |option| Finished::of(machine.command(program).arg(option)).stdout;
        let short = help("-h");
        let long = help("--help");
        assert!(short.lines().count() < 24, "{short}");
        assert!(short.lines().all(|line| line.len() <= 80), "{short}");
        assert!(!short.contains(rare_option), "{short}");
        assert_has(&long, rare_option);

        let words = short.split(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
        for option in words.filter(|word| word.starts_with("--")) {
            assert_has(&long, option);
        }
    }
}
