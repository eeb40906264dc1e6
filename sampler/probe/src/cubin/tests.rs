//! The cubins are real, and the expected lines and operations are what `nvdisasm -gi` prints.

use super::*;

/// Between them, these have both kinds of relocation.
const IMAGES: [&[u8]; 2] = [
    include_bytes!("../../../../tests/stand-ins/cupti/cubins/sm_75.cubin"),
    include_bytes!("../../../../tests/stand-ins/cupti/cubins/sm_90.cubin"),
];

fn offsets(code: Code<'_>) -> impl Iterator<Item = u64> {
    (0..code.function.instructions.len()).map(|position| (position * INSTRUCTION_BYTES) as u64)
}

fn offset_of(code: Code<'_>, operation: Operation) -> u64 {
    offsets(code)
        .find(|&offset| code.operation(offset) == operation)
        .unwrap()
}

/// The line of an instruction and those that it was inlined at.
fn lines_at(code: Code<'_>, offset: u64) -> Vec<String> {
    let lines = std::iter::successors(code.line(offset), |line| line.caller());
    lines
        .map(|line| format!("{}:{}", line.file, line.line))
        .collect()
}

#[test]
fn kernels_that_all_begin_at_zero_have_their_own_lines_through_inlined_calls() {
    for image in IMAGES {
        assert!(has_lines(image));
        let cubin = Cubin::read(image);
        let total = cubin.function("total").unwrap();
        let load = lines_at(total, offset_of(total, Operation::GLOBAL_LOAD));
        assert_eq!(load, ["/src/sample.cu:3", "/src/sample.cu:7"]);
        let atomic = lines_at(total, offset_of(total, Operation::GLOBAL_ATOMIC));
        assert!(
            atomic[0].starts_with("/usr/local/cuda/include/"),
            "{atomic:?}"
        );
        assert_eq!(atomic[1..], ["/src/sample.cu:9"]);

        let reverse = cubin.function("reverse").unwrap();
        let store = lines_at(reverse, offset_of(reverse, Operation::GLOBAL_STORE));
        assert_eq!(store, ["/src/sample.cu:16"]);
        assert_eq!(total.widest(Operation::GLOBAL_LOAD), 4);
        assert_eq!(reverse.widest(Operation::GLOBAL_LOAD), 16);
        assert!(total.line(1 << 20).is_none());
    }
}

#[test]
fn a_stall_leads_to_the_instruction_that_it_waits_for() {
    for image in IMAGES {
        let cubin = Cubin::read(image);
        let total = cubin.function("total").unwrap();
        let waits: Vec<_> = offsets(total)
            .filter_map(|offset| {
                let awaited = total.awaited(offset, StallReason::LONG_SCOREBOARD)?;
                Some((total.line(offset)?.line, total.operation(awaited)))
            })
            .collect();
        assert_eq!(waits, [(8, Operation::GLOBAL_LOAD)]);

        let reverse = cubin.function("reverse").unwrap();
        let awaited = |operation, reason| {
            let awaited = reverse.awaited(offset_of(reverse, operation), reason);
            awaited.map(|offset| reverse.operation(offset))
        };
        let store = Operation::GLOBAL_STORE;
        assert_eq!(
            awaited(store, StallReason::SHORT_SCOREBOARD),
            Some(Operation::SHARED_LOAD)
        );
        assert_eq!(awaited(store, StallReason::LG_THROTTLE), None);
        assert_eq!(
            awaited(Operation::SHARED_LOAD, StallReason::BARRIER),
            Some(Operation::BARRIER)
        );
    }
}

#[test]
fn a_damaged_image_is_read_as_far_as_it_goes() {
    let mut survivors = 0;
    for position in (0..IMAGES[1].len()).step_by(3) {
        let mut image = IMAGES[1].to_vec();
        image[position] = !image[position];
        if let Some(total) = Cubin::read(&image).function("total") {
            survivors += offsets(total)
                .filter(|&offset| !lines_at(total, offset).is_empty())
                .count();
        }
    }
    assert!(survivors > 0);
    assert!(Cubin::read(b"not an ELF file").function("total").is_none());
}
