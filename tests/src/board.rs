//! A board's files in a temporary folder. `tests/boards/README.md` has the format of the
//! descriptions.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fixture::{Entry, Fixture};
use tempfile::TempDir;

/// The files of a board, for `--sysroot`.
pub struct Board {
    folder: TempDir,
    /// What the board is, by keys such as `board` and `gpu`.
    pub is: BTreeMap<String, String>,
    /// The reading that each metric should have, by its name.
    pub expect: BTreeMap<String, String>,
}

impl Board {
    /// The fixture `tests/boards/NAME.txt`.
    pub fn new(name: &str) -> Self {
        Board::from_text(
            &fs::read_to_string(crate::root().join(format!("tests/boards/{name}.txt"))).unwrap(),
        )
    }

    pub fn from_text(text: &str) -> Self {
        let fixture: Fixture = text.parse().unwrap();
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fixture.unpack(folder.path()).unwrap();
        let board = Board {
            folder,
            is: fixture.is,
            expect: fixture.expect,
        };
        for (path, entry) in &fixture.files {
            if *entry == Entry::Hangs {
                board.remove(path);
                board.hang(path);
            }
        }
        board
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// The variable and the value that make the NVML stand-in answer as this board's NVML does.
    pub fn nvml_settings(&self) -> (&'static str, &str) {
        self.is
            .get("nvml")
            .map_or(("STAND_IN_NVML_GPUS", "0"), |kind| ("STAND_IN_NVML", kind))
    }

    /// Where a file of the board lies. Its folder is made.
    fn place(&self, path: &str) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Changes a file in place and in one step, as the kernel does, so that a reader with it open
    /// sees old or new.
    pub fn write(&self, path: &str, text: &str) {
        let file = fs::File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(self.place(path))
            .unwrap();
        let width = file.metadata().unwrap().len().saturating_sub(1) as usize;
        let end = if text.ends_with('\0') { "" } else { "\n" };
        file.write_all_at(format!("{text:width$}{end}").as_bytes(), 0)
            .unwrap();
    }

    /// Makes the file a pipe that nobody writes to, so that opening it never returns.
    pub fn hang(&self, path: &str) {
        let path = self.place(path);
        let _ = fs::remove_file(&path);
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::from(0o644)).unwrap();
    }

    pub fn set_mode(&self, path: &str, mode: u32) {
        fs::set_permissions(self.root().join(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        let path = self.root().join(path);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
    }
}
