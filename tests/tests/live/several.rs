//! Several live links at once.

use harness::{Machine, Running};

use crate::support::{Listening, listening, on_screen, totals, wait_for_more_kernels};

/// Starts two ranks that launch until there is a file `done`, and gives their addresses as sources.
fn start_ranks(machine: &Machine) -> (Vec<Listening>, String) {
    let start = |rank| {
        let program = format!("env SLURM_PROCID={rank} stand-in-program launch-until=done");
        listening(machine, &format!("--out own{rank}.bin --wait -- {program}"))
    };
    let ranks: Vec<Listening> = (0..2).map(start).collect();
    let sources = format!("tcp://{} tcp://{}", ranks[0].address, ranks[1].address);
    (ranks, sources)
}

/// The file to which a rank's link is saved.
fn copy_of(rank: &Listening) -> String {
    format!("copies/{}.bin", rank.address.replace(':', "-"))
}

/// Ends the ranks once each one's copy has kernels, and returns the names of the copies.
fn finish_ranks(machine: &Machine, ranks: Vec<Listening>) -> Vec<String> {
    let copies: Vec<String> = ranks.iter().map(copy_of).collect();
    for copy in &copies {
        wait_for_more_kernels(machine, copy, 0);
    }
    machine.touch("done");
    for rank in ranks {
        rank.sampler.succeed();
    }
    copies
}

fn assert_whole(machine: &Machine, copies: &[String]) {
    for (rank, copy) in copies.iter().enumerate() {
        assert_eq!(
            totals(machine, copy),
            totals(machine, &format!("own{rank}.bin"))
        );
    }
}

#[test]
fn save_records_all_links_at_the_same_time() {
    let machine = Machine::default();
    let (ranks, sources) = start_ranks(&machine);
    let saver = Running::start(&mut machine.gptui(&format!("save {sources} copies")));
    let copies = finish_ranks(&machine, ranks);
    saver.succeed();
    assert_whole(&machine, &copies);
}

#[test]
fn the_viewer_follows_all_links_and_keeps_a_copy_of_each() {
    let machine = Machine::default();
    let (ranks, sources) = start_ranks(&machine);
    let mut screen = on_screen(&machine.gptui(&format!("{sources} --save copies")));
    screen.until("both ranks, live", |text| {
        ["▸rank 0", " rank 1", "live (p pauses)"]
            .iter()
            .all(|part| text.contains(part))
    });
    screen.type_keys(">").until_shown("rank 1 (2 of 2)");
    let copies = finish_ranks(&machine, ranks);
    screen.until("the end", |text| !text.contains("live (p"));
    assert!(screen.type_keys("q").finish().success());
    assert_whole(&machine, &copies);
}
