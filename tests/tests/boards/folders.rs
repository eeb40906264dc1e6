//! Recording where the home and temporary folders are read-only, `noexec` or absent. The mounts are
//! real.

use harness::{Finished, Jetson, Machine, assert_has, assert_has_all, unshare};

/// Records after `mounts`, with `settings` before the sampler's name. It returns `None` if the test
/// should return.
///
/// The test's folder moves to `/mnt`, out of the way of what `mounts` do to the usual places.
fn record(mounts: &str, settings: &str) -> Option<Finished> {
    let jetson = Jetson::new("orin-nano-jp6", Machine::default());
    let script = format!(
        "set -e; mount --bind . /mnt; cd /mnt; mkdir home; unset GPTUI_DIR TMPDIR XDG_RUNTIME_DIR
         export HOME=/mnt/home PATH=/mnt/bin:$PATH LD_LIBRARY_PATH=/mnt/lib
         lock() {{ how=$1; shift; for folder; do mount -t tmpfs -o $how none $folder; done; }}
         {mounts}
         {settings} sampler -- stand-in-program launch=5"
    );
    Some(Finished::of(
        jetson
            .shell(&format!("{} sh -c \"$SCRIPT\"", unshare()?))
            .env("SCRIPT", script),
    ))
}

const SHARED: &str = "/run /tmp /var/tmp /dev/shm";
const LOCK_BINARY: &str = "mount --bind bin bin; mount -o remount,bind,ro bin";

#[test]
fn it_finds_the_one_folder_that_works() {
    let cases = [
        (format!("lock noexec {SHARED}; {LOCK_BINARY}"), ""),
        (format!("lock ro {SHARED} home"), ""),
        (
            format!("lock noexec /run /tmp home; {LOCK_BINARY}; lock rw /var/tmp"),
            "TMPDIR=/absent/tmp",
        ),
        (format!("lock ro {SHARED}"), "env -u HOME"),
    ];
    for (mounts, settings) in cases {
        let Some(finished) = record(&mounts, settings) else {
            return;
        };
        assert_has(&finished.stderr, "recorded 5 kernels");
    }
}

#[test]
fn with_no_folder_at_all_it_says_what_to_set_and_that_works() {
    let mounts = format!("lock noexec {SHARED}; lock ro home; {LOCK_BINARY}");
    let Some(finished) = record(&mounts, "") else {
        return;
    };
    assert_eq!(finished.status.code(), Some(125));
    assert_has_all(
        &finished.stderr,
        &["/run/gptui: mounted noexec", "Set GPTUI_DIR"],
    );
    assert_has(
        &record(&mounts, "GPTUI_DIR=/mnt/own").unwrap().stderr,
        "recorded 5 kernels",
    );
}
