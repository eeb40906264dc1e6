//! The cache of indexes changes nothing that the viewer shows.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::Finished;
use tempfile::TempDir;

use crate::{GPTUI, TraceFile};

const WITH_STACKS: &[u8] = include_bytes!("../../../tests/recordings/data/ddp-rank1.bin");

/// A user's home folder.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Home(tempfile::tempdir().unwrap())
    }

    /// The command that prints a screen with this `setting` of the cache.
    fn command(&self, trace: &TraceFile, screen: &str, setting: &str) -> Command {
        let mut command = Command::new(GPTUI);
        command.args(["show", "--screen", screen, &trace.path()]);
        command
            .env("HOME", self.0.path())
            .env_remove("XDG_CACHE_HOME");
        command.env("GPTUI_CACHE", setting);
        command
    }

    /// All that it prints.
    fn show(&self, trace: &TraceFile, screen: &str, setting: &str) -> [String; 2] {
        let finished = Finished::successfully(&mut self.command(trace, screen, setting));
        [finished.stdout, finished.stderr]
    }

    fn indexes(&self) -> Vec<PathBuf> {
        let entries = self.0.path().join(".cache/gptui/indexes").read_dir();
        let entries = entries.into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

/// A number that changes when an index is written anew, which it is unless it has been used.
fn inode(index: &Path) -> u64 {
    index.metadata().unwrap().ino()
}

#[test]
fn every_screen_is_the_same_with_and_without_it() {
    let home = Home::new();
    let trace = TraceFile::new(WITH_STACKS);
    home.show(&trace, "timeline", "always");
    let [index] = home.indexes().try_into().unwrap();
    let first_inode = inode(&index);
    for screen in [
        "timeline", "kernels", "gaps", "ranges", "node", "code", "memory",
    ] {
        let cached = home.show(&trace, screen, "always");
        assert_eq!(inode(&index), first_inode);
        assert_eq!(cached, home.show(&trace, screen, "off"), "{screen}");
    }

    // The trace is a cut that lies within one tile.
    let [node, _] = home.show(&trace, "node", "off");
    assert!(node.contains("gpu0.power"), "{node}");
}

#[test]
fn the_viewer_keeps_an_index_and_opens_with_it() {
    let home = Home::new();
    let trace = TraceFile::new(WITH_STACKS);
    let caches = home.0.path().join(".cache");
    let variables = [
        ("GPTUI_CACHE", "always"),
        ("XDG_CACHE_HOME", caches.to_str().unwrap()),
    ];
    let open = || {
        let mut screen = trace.view((160, 40), &[], &variables);
        let text = screen.until("findings", |text| {
            text.contains("\n1. ") && !crate::is_busy(text)
        });
        assert!(screen.type_keys("q").finish().success());
        let [index] = home.indexes().try_into().unwrap();
        (text, inode(&index))
    };
    assert_eq!(open(), open());
}

#[test]
fn a_replaced_trace_or_a_foreign_index_gives_the_right_screen() {
    let home = Home::new();
    let trace = TraceFile::recording("gaps");
    home.show(&trace, "kernels", "always");
    let [foreign] = home.indexes().try_into().unwrap();

    fs::write(trace.path(), WITH_STACKS).unwrap();
    let expected = home.show(&trace, "kernels", "off");
    assert_eq!(home.show(&trace, "kernels", "always"), expected);

    let own = home.indexes().into_iter().find(|index| *index != foreign);
    let own = own.unwrap();
    fs::rename(&foreign, &own).unwrap();
    let foreign_inode = inode(&own);
    assert_eq!(home.show(&trace, "kernels", "always"), expected);
    assert_ne!(inode(&own), foreign_inode);
}

#[test]
fn it_is_left_alone_for_a_small_trace_when_off_and_where_it_has_no_place() {
    let home = Home::new();
    let trace = TraceFile::recording("gaps");
    let expected = home.show(&trace, "kernels", "off");
    assert_eq!(home.show(&trace, "kernels", ""), expected);
    assert_eq!(home.0.path().read_dir().unwrap().count(), 0);

    fs::write(home.0.path().join(".cache"), "no folder").unwrap();
    assert_eq!(home.show(&trace, "kernels", "always"), expected);

    let refused = home.command(&trace, "kernels", "no").output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("auto, always or off"));
}
