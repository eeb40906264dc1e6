//! The times that tegrastats and its wrappers put before a line.

use proptest::prelude::*;

use crate::imported::{Imported, import, records};
use crate::tegrastats::{log, times};

/// 2026-03-12 09:00:00 UTC.
const START: u64 = 1_773_306_000;

fn notes(imported: &Imported) -> Vec<&str> {
    records!(imported, Note)
        .into_iter()
        .map(|note| note.text.as_str())
        .collect()
}

fn wall_seconds(imported: &Imported) -> u64 {
    records!(imported, Header).last().unwrap().wall_ns / 1_000_000_000
}

/// Checks that the lines lie at these ms, and that nothing was in doubt.
#[track_caller]
fn assert_plain(prefixes: &[impl AsRef<str>], expected: &[u64]) -> Imported {
    let imported = log(prefixes);
    let first = prefixes[0].as_ref();
    assert_eq!(times(&imported), expected, "{first}");
    assert!(
        notes(&imported).is_empty(),
        "{first}: {:?}",
        notes(&imported)
    );
    imported
}

#[test]
fn each_wrappers_form_gives_its_times() {
    // `S` stands for the last digit of the seconds. The number is the start since 1970, or 0
    // without a whole date.
    let forms = [
        // ts
        ("Mar 12 09:00:0S", 0),
        ("Mar  2 09:00:0S", 0),
        ("Mär 12 09:00:0S", 0),
        ("[09:00:0S]", 0),
        ("09:00:0S.250000", 0),
        ("[2026-03-12 09:00:0S]", START),
        ("177330600S.250000", START),
        ("00:00:0S", 0),
        ("S.250000", 0),
        // date
        ("2026-03-12T10:00:0S+01:00", START),
        ("2026-03-12T01:00:0S,250000000-08:00", START),
        ("2026-03-12 14:30:0S+05:30:", START),
        ("Thu, 12 Mar 2026 10:00:0S +0100", START),
        ("Thu Mar 12 09:00:0S UTC 2026:", START),
        ("Thu Mar 12 12:00:0S +03 2026", START),
        ("Thu Mar 12 09:00:0S AM CET 2026", START),
        ("Thu 12 Mar 2026 09:00:0S PM UTC", START + 12 * 3600),
        ("20260312_09000S", START),
        ("2026-03-12_09-00-0S", START),
        ("03/12/26 09:00:0S", START),
        ("12.03.2026 09:00:0S", START),
        ("177330600S,", START),
        ("177330600S250", START),
        ("177330600S250000000", START),
        // journalctl
        ("Mar 12 09:00:0S jetson-1422019084567 tegrastats[812]:", 0),
        ("Mar 12 09:00:0S.250000 orin tegrastats[812]:", 0),
        ("2026-03-12T10:00:0S+0100 orin tegrastats[812]:", START),
        (
            "2026-03-12T10:00:0S.250000+01:00 orin tegrastats[812]:",
            START,
        ),
        (
            "Thu 2026-03-12 09:00:0S CET orin tegrastats.service[812]:",
            START,
        ),
        ("177330600S.250000 orin tegrastats[812]:", START),
        ("[  431S.250000] orin tegrastats[812]:", 0),
        ("[9431S.250000 <    5.000000 >] orin tegrastats[812]:", 0),
        // Others
        ("stats-1  | 2026-03-12T09:00:0S.250000000Z", START),
        ("INFO 2026-03-12 09:00:0S,250 monitor:", START),
        ("[INFO] [177330600S.250000000] [stats]:", START),
        ("17:09:00:0S", 0),
    ];
    for (form, wall) in forms {
        let imported = assert_plain(
            &["0", "5", "7"].map(|second| form.replace('S', second)),
            &[0, 5000, 7000],
        );
        assert_eq!(wall_seconds(&imported), wall, "{form}");
    }
}

#[test]
fn a_time_on_the_line_above_and_the_journals_long_formats_are_used() {
    let forms = [
        "Thu Mar 12 09:00:0S UTC 2026\nRAM 1/2MB\n",
        "=== 177330600S ===\n\nRAM 1/2MB\n",
        "Thu 2026-03-12 09:00:0S.250000 UTC [s=7f;i=1]\n    \
         _UID=0\n    MESSAGE=RAM 1/2MB\n    _PID=812\n",
        "__CURSOR=s=7f\n__REALTIME_TIMESTAMP=177330600S250000\n\
         __MONOTONIC_TIMESTAMP=4310250000\nMESSAGE=RAM 1/2MB\n\n",
        "{\"MESSAGE\":\"RAM \
            1/2MB\",\"_PID\":\"812\",\"__REALTIME_TIMESTAMP\":\"177330600S250000\"}\n",
    ];
    for form in forms {
        let text = ["0", "5", "7"]
            .map(|second| form.replace("0S", &format!("0{second}")))
            .concat();
        let imported = import(text);
        assert_eq!(times(&imported), [0, 5000, 7000], "{form}");
        assert!(
            notes(&imported).is_empty(),
            "{form}: {:?}",
            notes(&imported)
        );
        assert_eq!(wall_seconds(&imported), START, "{form}");
    }
    let two_runs = import(
        "2026-03-12 09:00:00\nRAM 1/2MB\nRAM 1/2MB\n2026-03-12 09:10:00\nRAM 1/2MB\nRAM 1/2MB\n",
    );
    assert!(times(&two_runs) == [0, 1000, 600_000, 601_000] && two_runs.says("--interval"));
    let another_program =
        import("2026-03-12 09:00:00 start\nRAM 1/2MB\n2026-03-12 09:10:00 epoch 2\nRAM 1/2MB\n");
    assert_eq!(times(&another_program), [0, 1000]);
}

/// Prefixes with a wrapper's time, and then tegrastats' own at these seconds past 09:00.
fn with_own_times(wrapper_times: [&str; 4], own_seconds: [u8; 4]) -> [String; 4] {
    std::array::from_fn(|line| {
        format!(
            "{} 03-12-2026 09:00:{:02}",
            wrapper_times[line], own_seconds[line]
        )
    })
}

#[test]
fn of_two_times_the_wrappers_is_used_unless_it_came_in_bursts() {
    let finer = [
        "1773306000.900",
        "1773306001.950",
        "1773306003.000",
        "1773306004.050",
    ];
    assert_plain(&with_own_times(finer, [0, 1, 3, 4]), &[0, 1050, 2100, 3150]);

    let in_bursts = [
        "1773306015.001",
        "1773306015.002",
        "1773306015.003",
        "1773306030.001",
    ];
    assert_plain(
        &with_own_times(in_bursts, [0, 1, 2, 3]),
        &[0, 1000, 2000, 3000],
    );

    let own_stands_still = with_own_times(
        ["[10:00:00]", "[10:00:05]", "[10:00:10]", "[10:00:15]"],
        [0; 4],
    );
    let imported = assert_plain(&own_stands_still, &[0, 5000, 10_000, 15_000]);
    assert_eq!(wall_seconds(&imported), START);

    assert_plain(
        &[
            "1773306000,03-12-2026 09:00:00",
            "1773306005,03-12-2026 09:00:05",
        ],
        &[0, 5000],
    );
}

#[test]
fn times_since_the_line_before_are_added_up() {
    assert_plain(
        &["0.130000", "0.101000", "0.100000", "0.102000"],
        &[0, 101, 201, 303],
    );
    let whole = log(&["00:00:05"; 3]);
    assert!(times(&whole) == [0, 5000, 10_000] && whole.says("ts -i"));
    let zeros = log(&["00:00:00"; 3]);
    assert!(times(&zeros) == [0, 1000, 2000] && zeros.says("--interval"));
}

#[test]
fn midnight_and_the_new_year_pass_without_a_date_or_a_year() {
    let pairs = [
        ["[23:59:58]", "[00:00:03]"],
        ["11:59:58 PM", "12:00:03 AM"],
        ["11:59:58 AM", "12:00:03 PM"],
        ["Dec 31 23:59:58", "Jan  1 00:00:03"],
        ["Feb 28 23:59:58", "Mar  1 00:00:03"],
        ["Feb 28 23:59:58", "Feb 29 00:00:03"],
        ["Feb 29 23:59:58", "Mar  1 00:00:03"],
    ];
    for pair in pairs {
        assert_plain(&pair, &[0, 5000]);
    }
}

#[test]
fn summer_time_changes_no_length() {
    assert_plain(
        &["2026-03-29T01:59:58+01:00", "2026-03-29T03:00:03+02:00"],
        &[0, 5000],
    );
    assert_plain(
        &["2026-10-25T02:59:58+02:00", "2026-10-25T02:00:03+01:00"],
        &[0, 5000],
    );
    let changes = [
        (
            ["03-29-2026 01:59:58", "03-29-2026 03:00:03"],
            "start of summer time",
        ),
        (
            ["Mar 29 00:59:58", "Mar 29 02:00:03"],
            "start of summer time",
        ),
        (
            ["09-05-2026 23:59:58", "09-06-2026 01:00:03"],
            "start of summer time",
        ),
        (["[01:59:58]", "[03:00:03]"], "start of summer time"),
        (
            ["10-25-2026 02:59:58", "10-25-2026 02:00:03"],
            "end of summer time",
        ),
        (
            ["11-01-2026 01:59:58", "11-01-2026 01:00:03"],
            "end of summer time",
        ),
    ];
    for (pair, note) in changes {
        let imported = log(&pair);
        assert_eq!(times(&imported), [0, 5000], "{pair:?}");
        assert!(
            imported.says(note) && notes(&imported).len() == 1,
            "{:?}",
            notes(&imported)
        );
    }
    let slow = log(&[
        "03-29-2026 01:45:00",
        "03-29-2026 01:55:00",
        "03-29-2026 03:05:00",
    ]);
    assert_eq!(times(&slow), [0, 600_000, 1_200_000]);
}

#[test]
fn a_real_pause_of_an_hour_is_kept() {
    let pairs = [
        ["03-29-2026 13:59:58", "03-29-2026 15:00:03"],
        ["03-29-2026 01:30:00", "03-29-2026 02:30:05"],
        ["07-05-2026 01:59:58", "07-05-2026 03:00:03"],
        ["2026-03-29T01:59:58Z", "2026-03-29T03:00:03Z"],
    ];
    for pair in pairs {
        assert_plain(&pair, &[0, 3_605_000]);
    }
}

#[test]
fn the_log_itself_shows_whether_the_day_comes_first() {
    const MARCH_4: u64 = START - 8 * 86_400 - 9 * 3600;
    let pairs = [
        ["04/03/2026 23:59:55", "05/03/2026 00:00:00"],
        ["04-03-2026 23:59:55", "05-03-2026 00:00:00"],
        ["03/04/2026 23:59:55", "03/05/2026 00:00:00"],
        ["03-04-2026 23:59:55", "03-05-2026 00:00:00"],
    ];
    for pair in pairs {
        assert_eq!(
            wall_seconds(&assert_plain(&pair, &[0, 5000])),
            MARCH_4 + 86_395,
            "{pair:?}"
        );
    }
    assert_plain(&["31/03/2026 23:59:55", "01/04/2026 00:00:00"], &[0, 5000]);
    assert_eq!(
        wall_seconds(&assert_plain(
            &["12/03/2026 09:00:00", "13/03/2026 09:00:00"],
            &[0, 86_400_000]
        )),
        START
    );
    // tegrastats' own dates have the month first.
    assert_plain(
        &["03-04-2026 09:00:00", "03-05-2026 09:00:00"],
        &[0, 86_400_000],
    );
}

#[test]
fn a_pause_whose_length_depends_on_the_order_is_named() {
    let slashes = log(&["04/03/2026 17:00:00", "05/03/2026 09:00:00"]);
    assert_eq!(times(&slashes), [0, 16 * 3_600_000]);
    assert!(
        slashes.says("day first, which makes a pause 16.0 hours long, and not 30 days"),
        "{:?}",
        notes(&slashes)
    );
    let dashes = log(&["04-03-2026 17:00:00", "05-03-2026 09:00:00"]);
    assert!(
        dashes.says("month first, which makes a pause 30 days long, and not 16.0 hours"),
        "{:?}",
        notes(&dashes)
    );
}

#[test]
fn other_numbers_are_no_times_and_are_quoted() {
    for prefixes in [
        ["     1", "     7"],
        ["192.168.1.5:", "192.168.1.9:"],
        ["3/12/2026 9:00", "3/12/2026 9:07"],
    ] {
        let imported = log(&prefixes);
        assert_eq!(times(&imported), [0, 1000], "{prefixes:?}");
        assert!(
            imported.says(&format!("`{}` is not a time", prefixes[0].trim())),
            "{:?}",
            notes(&imported)
        );
    }
}

/// A pattern for text that is made of the parts of dates and times.
const PIECES_OF_TIMES: &str =
    "( |Mar|PM|Z|é|[0-3]{2}|20[0-9]{2}|[0-9]{1,19}|[-+/.,:]|0[0-3]:[05]9:[05]9){0,12}";

proptest! {
    #[test]
    fn any_prefixes_give_every_line_a_later_time(
        prefixes in prop::collection::vec(PIECES_OF_TIMES, 1..6)
    ) {
        let imported = log(&prefixes.iter().map(|prefix| format!("x {prefix}")).collect::<Vec<_>>());
        let lines: Vec<_> = imported.events.iter().filter(|sample| sample.name == "ram.used").collect();
        prop_assert_eq!(lines.len(), prefixes.len());
        prop_assert!(lines.windows(2).all(|pair| pair[0].event.start < pair[1].event.start));
    }
}
