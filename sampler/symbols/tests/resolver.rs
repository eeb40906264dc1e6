//! Debug files that a system has installed, and files that are damaged. `tests/tests/native_stacks`
//! has the usual cases.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object as _, ObjectSection, ObjectSymbol};
use symbols::{Object, Problem, Resolution, Resolver};
use tempfile::TempDir;

const BUILD_ID: &str = "0123456789abcdef";

/// A process's root with one library, whose function `twice` is in line 2.
struct Root {
    folder: TempDir,
    address: u32,
}

impl Root {
    fn new(flags: &str) -> Self {
        let mut root = Root {
            folder: TempDir::new().unwrap(),
            address: 0,
        };
        fs::write(root.path("a.c"), "\nint twice(int x) { return 2 * x; }\n").unwrap();
        root.run(&format!(
            "cc -O2 -shared -Wl,--build-id=0x{BUILD_ID} {flags} a.c -o a.so"
        ));
        let bytes = fs::read(root.path("a.so")).unwrap();
        root.address = parse(&bytes).symbol_by_name("twice").unwrap().address() as u32;
        root
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, line: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).current_dir(self.folder.path());
        assert!(shell.status().unwrap().success(), "{line}");
    }

    fn resolve(&self, address: u32) -> Resolution {
        let open =
            |path: &Path| File::open(self.folder.path().join(path.strip_prefix("/").ok()?)).ok();
        let object = Object {
            path: "/a.so".to_owned(),
            build_id: BUILD_ID.to_owned(),
        };
        Resolver::new(true).resolve(&open, &object, &[address])
    }

    fn describe(&self, address: u32) -> String {
        let entry = &self.resolve(address).entries[0][0];
        format!("{}:{}", entry.function, entry.line)
    }
}

fn parse(bytes: &[u8]) -> ElfFile64<'_, LittleEndian> {
    ElfFile64::parse(bytes).unwrap()
}

#[test]
fn a_debug_file_is_found_by_the_build_id() {
    let root = Root::new("-g");
    root.run("objcopy --only-keep-debug a.so a.debug; objcopy --strip-all a.so");
    assert_eq!(root.describe(root.address), "twice:0");
    let folder = "usr/lib/debug/.build-id/01";
    root.run(&format!(
        "mkdir -p {folder}; mv a.debug {folder}/23456789abcdef.debug"
    ));
    assert_eq!(root.describe(root.address), "twice:2");
}

#[test]
fn an_address_after_a_function_does_not_get_its_name() {
    let root = Root::new("");
    assert_eq!(root.describe(root.address + 1), "twice:0");
    assert_eq!(root.describe(root.address + 64), ":0");
}

#[test]
fn debug_information_beyond_the_limit_leaves_the_names() {
    const SIZE_IN_HEADER: u64 = 8;
    let root = Root::new("-g3 -gz");
    let bytes = fs::read(root.path("a.so")).unwrap();
    let library = parse(&bytes);
    let (start, _) = library
        .section_by_name(".debug_str")
        .unwrap()
        .file_range()
        .unwrap();
    assert_eq!(root.describe(root.address), "twice:2");

    let file = File::options().write(true).open(root.path("a.so")).unwrap();
    file.write_all_at(&u64::MAX.to_le_bytes(), start + SIZE_IN_HEADER)
        .unwrap();
    assert_eq!(
        root.resolve(root.address).problem,
        Some(Problem::TooMuchDebugInfo)
    );
    assert_eq!(root.describe(root.address), "twice:0");
}

#[test]
fn a_file_that_is_damaged_or_cut_short_still_gives_an_entry() {
    let root = Root::new("-g -Wl,-z,noseparate-code");
    let bytes = fs::read(root.path("a.so")).unwrap();
    let file = File::options().write(true).open(root.path("a.so")).unwrap();
    for offset in (0..bytes.len()).filter(|&offset| offset % 8 == 7 || bytes[offset] != 0) {
        file.write_all_at(&[!bytes[offset]], offset as u64).unwrap();
        assert!(!root.resolve(root.address).entries[0].is_empty());
        file.write_all_at(&[bytes[offset]], offset as u64).unwrap();
    }
    assert_eq!(root.describe(root.address), "twice:2");
    file.set_len(bytes.len() as u64 / 2).unwrap();
    assert_eq!(root.describe(root.address), ":0");
}
