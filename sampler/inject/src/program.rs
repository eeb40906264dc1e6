//! The code that a process has loaded.

use crate::elf::Object;
use crate::maps::{self, Mapping};
use crate::memory::Memory;
use crate::{Error, Process};

/// A process's memory, and the objects that were in it when this was read.
pub struct Program {
    pub(crate) memory: Memory,
    /// The objects from the highest address down, which is the order in which libraries are loaded.
    objects: Vec<Object>,
    /// The file name of the executable.
    executable: String,
}

impl Program {
    /// Reads the process without stopping it. This takes the same permission as `ptrace`.
    pub fn read(process: &Process) -> Result<Self, Error> {
        if process.status().field("State").starts_with('Z') {
            return Err(Error::NoMainThread);
        }
        let memory = Memory::open(process)?;
        let mappings = maps::read(process)?;
        let starts = mappings
            .iter()
            .rev()
            .filter(|mapping| mapping.is_start_of_file);
        let objects = starts
            .filter_map(|first| Object::read(&memory, first, &mappings))
            .collect();

        let path = process.path("exe").read_link().unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let program = Program {
            memory,
            objects,
            executable: name.trim_end_matches(" (deleted)").to_owned(),
        };
        program
            .glibc_function("gnu_get_libc_version")
            .map_err(|_| Error::NotGlibc)?;
        Ok(program)
    }

    /// Whether any object exports a function of this name.
    pub fn has_function(&self, name: &str) -> bool {
        self.objects
            .iter()
            .any(|object| object.function(&self.memory, name).is_some())
    }

    /// Whether the file name of any object has this text in it.
    pub fn has_library(&self, part: &str) -> bool {
        self.objects.iter().any(|object| object.name.contains(part))
    }

    /// The address of one of glibc's own functions. Before 2.34, some are in libdl and libpthread.
    pub(crate) fn glibc_function(&self, name: &'static str) -> Result<u64, Error> {
        for library in ["libpthread", "libdl", "libc"] {
            let object = self.objects.iter().find(|object| is_named(object, library));
            if let Some(address) = object.and_then(|object| object.function(&self.memory, name)) {
                return Ok(address);
            }
        }
        Err(Error::NoFunction(name))
    }

    /// The objects that are never unloaded, and then those that stay as long as CUDA does.
    pub(crate) fn lasting_objects(&self) -> Vec<&Object> {
        let mut lasting: Vec<&Object> = self
            .objects
            .iter()
            .filter(|object| is_runtime(object) || object.name == self.executable)
            .collect();
        let others = ["libdl", "librt", "libm", "libcuda"];
        lasting.extend(
            self.objects
                .iter()
                .filter(|object| others.iter().any(|library| is_named(object, library))),
        );
        lasting
    }

    /// Whether the code at `address` is that of an allocator which replaces glibc's.
    pub(crate) fn is_in_other_allocator(&self, address: u64) -> bool {
        let Some(object) = self
            .objects
            .iter()
            .find(|object| object.has_code_at(address))
        else {
            return false;
        };
        !is_runtime(object) && object.function(&self.memory, "calloc").is_some()
    }

    /// Whether the code at `address` could be running under a lock that `pthread_create` needs.
    pub(crate) fn may_hold_lock_at(&self, address: u64, mappings: &[Mapping]) -> bool {
        // Allocators read the clock, which is in the vDSO.
        let is_in_vdso =
            maps::containing(mappings, address).is_none_or(|mapping| mapping.name == "[vdso]");
        let is_in_runtime = self
            .objects
            .iter()
            .any(|object| is_runtime(object) && object.has_code_at(address));
        is_in_vdso || is_in_runtime || self.is_in_other_allocator(address)
    }
}

/// Whether the object is a part of glibc that `pthread_create` uses.
fn is_runtime(object: &Object) -> bool {
    ["libc", "libpthread", "ld"]
        .iter()
        .any(|library| is_named(object, library))
}

/// Whether the object's file is named as in `libc.so.6`, `libc-2.31.so` or `ld-linux-aarch64.so.1`.
fn is_named(object: &Object, library: &str) -> bool {
    let Some(rest) = object.name.strip_prefix(library) else {
        return false;
    };
    [".so", "-2.", "-linux"]
        .iter()
        .any(|ending| rest.starts_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_found_where_the_loader_has_put_them() {
        let program = Program::read(&Process::open(std::process::id()).unwrap()).unwrap();
        assert_eq!(
            program.glibc_function("dlopen").unwrap(),
            libc::dlopen as *const () as u64
        );
        assert_eq!(
            program.glibc_function("pthread_create").unwrap(),
            libc::pthread_create as *const () as u64
        );
        assert!(!program.has_function("no_such_function"));
    }

    #[test]
    fn the_allocator_may_hold_a_lock_and_the_programs_own_code_may_not() {
        let process = Process::open(std::process::id()).unwrap();
        let program = Program::read(&process).unwrap();
        let mappings = maps::read(&process).unwrap();
        assert!(program.may_hold_lock_at(libc::malloc as *const () as u64, &mappings));
        assert!(!program.may_hold_lock_at(is_runtime as *const () as u64, &mappings));
    }
}
