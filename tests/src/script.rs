//! Shell scripts that stand in for installed programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Makes an executable shell script of these lines, and its folder.
pub fn write_script(path: &Path, lines: &str) {
    fs::create_dir_all(path.parent().expect("a folder")).expect("the folder can be made");
    fs::write(path, format!("#!/bin/sh\n{lines}\n")).expect("the file can be made");
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).expect("the file is ours");
}
