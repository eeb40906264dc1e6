//! Each board gives exactly the metrics and values that its fixture lists, each in its right role,
//! and so does a copy of the files that were read.

use fixture::Fixture;
use harness::Board;
use sensors::FileLog;
use wire::DeviceId;

use crate::roles::check_roles;
use crate::watch::{Watch, on};

fn check(name: &str) {
    on(name, &[], |board| {
        let log = FileLog::default();
        check_board(&board, Some(log.clone()));
        let copy = Fixture {
            files: log.files(),
            is: board.is,
            expect: board.expect,
            ..Fixture::default()
        };
        check_board(&Board::from_text(&copy.to_string()), None);
    });
}

fn check_board(board: &Board, log: Option<FileLog>) {
    let node = sensors::identify(board.root());
    assert_eq!(node.board, board.is["board"]);
    assert_eq!(
        node.system,
        format!("{} {}", board.is["system"], std::env::consts::ARCH)
    );
    let watch = Watch::with_log(board, log);
    watch.settled();
    for name in board.expect.keys() {
        watch.until(name, |seen| seen.readings.contains_key(name));
    }
    let seen = watch.seen();
    assert_eq!(seen.latest(), board.expect);
    check_roles(&seen);

    let gpu_names: Vec<&String> = seen.gpus.iter().map(|gpu| &gpu.name).collect();
    assert_eq!(gpu_names, Vec::from_iter(board.is.get("gpu")));
    assert!(seen.gpus.iter().all(|gpu| gpu.id == DeviceId(0)));
    assert_eq!(seen.notes, [""; 0]);
}

macro_rules! boards {
    ($($test:ident $name:literal,)*) => {
        $(#[test]
        fn $test() {
            check($name);
        })*

        #[test]
        fn no_fixture_is_left_out() {
            let files = std::fs::read_dir(harness::root().join("tests/boards")).unwrap().flatten();
            let fixtures = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "txt"));
            assert_eq!(fixtures.count(), [$($name),*].len());
        }
    };
}

boards! {
    nano_jetpack_4 "nano-jp4",
    tx1_jetpack_4 "tx1-jp4",
    tx2_jetpack_4 "tx2-jp4",
    agx_xavier_jetpack_4 "agx-xavier-jp4",
    xavier_nx_jetpack_4 "xavier-nx-jp4",
    xavier_nx_jetpack_5 "xavier-nx-jp5",
    agx_orin_jetpack_5 "agx-orin-jp5",
    agx_orin_jetpack_6 "agx-orin-jp6",
    orin_nano_jetpack_6 "orin-nano-jp6",
    agx_orin_jetpack_7 "agx-orin-jp7",
    thor_jetpack_7_1 "thor-jp7.1",
    thor_jetpack_7_2 "thor-jp7.2",
    arm_server "arm-server",
    raspberry_pi_5 "raspberry-pi-5",
    rk3588 "rk3588",
}
