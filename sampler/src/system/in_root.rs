//! Follows a path as another process would, without ever leaving that process's root.
//!
//! Below `/proc/PID/root`, a symbolic link to `/etc` leads to our own `/etc`. A container could use
//! that to have the host's root open the host's files.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Finds what `path` names under `root`. The result only holds the file, which is not opened.
pub fn find(root: &Path, path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    find_under(rustix::fs::open(root, flags, Mode::empty())?, path)
}

/// Like [`find`], for a root that is open already.
pub fn find_under(root: impl AsFd, path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    match rustix::fs::openat2(&root, path, flags, Mode::empty(), inside) {
        // Linux has this call since 5.6, and older container engines refuse it.
        Err(Errno::NOSYS | Errno::PERM) => {
            find_without_links(root.as_fd().try_clone_to_owned()?, path)
        }
        found => Ok(found?.into()),
    }
}

/// Goes one name at a time, and follows no link at all.
fn find_without_links(mut place: OwnedFd, path: &Path) -> io::Result<File> {
    for part in path.components() {
        match part {
            Component::Normal(name) => {
                let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
                place = rustix::fs::openat(&place, name, flags, Mode::empty())?;
            }
            Component::RootDir | Component::CurDir => {}
            Component::ParentDir | Component::Prefix(_) => {
                return Err(io::ErrorKind::InvalidInput.into());
            }
        }
    }
    let file = File::from(place);
    if file.metadata()?.is_symlink() {
        Err(Errno::LOOP.into())
    } else {
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_leads_out_of_the_root() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        std::fs::create_dir_all(root.join("folder")).unwrap();
        std::fs::write(outside.path().join("secret"), "").unwrap();
        std::os::unix::fs::symlink(outside.path(), root.join("absolute")).unwrap();
        std::os::unix::fs::symlink("../secret", root.join("relative")).unwrap();

        for (path, is_inside) in [
            ("/folder", true),
            ("/absolute/secret", false),
            ("/relative", false),
            ("/../secret", false),
        ] {
            assert_eq!(find(&root, path.as_ref()).is_ok(), is_inside, "{path}");
            let start = File::open(&root).unwrap().into();
            assert_eq!(
                find_without_links(start, path.as_ref()).is_ok(),
                is_inside,
                "{path}"
            );
        }
    }
}
