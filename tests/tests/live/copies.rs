//! The viewer's `--save`, and its temporary files.

use harness::{Machine, wait_until};
use wire::Splitter;

use crate::support::{
    Listening, bytes_so_far, kernels_so_far, listening, on_screen, wait_for_more_kernels,
};

#[test]
fn a_copy_is_complete_only_if_the_user_ended_a_recording_that_went_on() {
    let machine = Machine::default();
    let Listening { sampler, address } = listening(&machine, "");
    let mut left = on_screen(&machine.gptui(&format!("tcp://{address} --save left.bin")));
    let mut orphaned = on_screen(&machine.gptui(&format!("tcp://{address} --save orphaned.bin")));
    for screen in [&mut left, &mut orphaned] {
        screen.until_shown("live (p");
    }
    assert!(left.type_keys("q").finish().success());
    wait_until("the file", || bytes_so_far(&machine, "trace.bin") > 0);
    sampler.kill();
    orphaned.until_shown("no data");
    let mut killed = on_screen(&machine.gptui("trace.bin --save killed.bin"));
    killed.until_shown("Timeline");
    for mut screen in [orphaned, killed] {
        assert!(screen.type_keys("q").finish().success());
    }
    for (copy, is_complete) in [
        ("left.bin", true),
        ("orphaned.bin", false),
        ("killed.bin", false),
    ] {
        assert_eq!(machine.summary_of(copy)["complete"], is_complete, "{copy}");
    }

    let bytes = machine.read("left.bin");
    let mut rest = &bytes[..];
    let mut splitter = Splitter::default();
    let mut expected = 0..;
    while let Some(piece) = splitter.next_piece(&mut rest) {
        assert_eq!(Some(piece.frame.unwrap().sequence), expected.next());
    }
}

#[test]
fn a_full_disk_costs_the_copy_or_some_events_and_the_screen_stays() {
    let machine = Machine::default();
    let Listening { sampler, address } =
        listening(&machine, "--wait -- stand-in-program launch-until=end");
    let mut no_copy = on_screen(&machine.gptui(&format!("tcp://{address} --save /dev/full")));
    no_copy.until("events and the news", |text| {
        text.contains("--save has stopped") && text.contains("stream")
    });

    // A limit on file size spares the pipe that takes the copy.
    let line =
        format!("mkfifo pipe; cat pipe >copy.bin & ulimit -f 1; gptui tcp://{address} --save pipe");
    let mut no_spool = on_screen(&machine.shell(&line));
    no_spool.until_shown("events are missing here");
    wait_for_more_kernels(&machine, "copy.bin", kernels_so_far(&machine, "copy.bin"));
    for (mut screen, words) in [(no_copy, "lacks the end"), (no_spool, "TMPDIR")] {
        assert!(screen.terminal().alternate_screen());
        assert_eq!(screen.type_keys("q").finish().code(), Some(2));
        assert!(
            screen.is_restored() && screen.text().replace('\n', "").contains(words),
            "{}",
            screen.text()
        );
    }
    machine.touch("end");
    sampler.succeed();
}
