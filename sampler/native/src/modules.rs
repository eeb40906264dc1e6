//! The list of loaded objects, which one thread keeps up to date for all.
#![allow(unsafe_code)]

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use crate::finder::Finder;
use crate::module::{Image, Module};

/// The objects that were loaded at one time. Any of them may have gone since.
#[derive(Default)]
pub struct Table {
    /// They are sorted by address.
    pub modules: Vec<Arc<Module>>,
    pub finder: Option<Finder>,
}

impl Table {
    /// The index of the module that had this address.
    pub fn index_at(&self, address: usize) -> Option<usize> {
        let index = self
            .modules
            .partition_point(|module| module.image.addresses.end <= address);
        let module = self.modules.get(index)?;
        module.image.addresses.contains(&address).then_some(index)
    }
}

/// How many objects the loader has loaded and unloaded so far.
#[derive(Clone, Copy, PartialEq)]
struct Changes {
    loads: u64,
    unloads: u64,
}

impl Changes {
    fn of(info: &libc::dl_phdr_info) -> Self {
        Changes {
            loads: info.dlpi_adds,
            unloads: info.dlpi_subs,
        }
    }
}

/// The loaded programs and libraries. A stack ends before one that [`refresh`](Self::refresh) has
/// not seen yet.
#[derive(Default)]
pub struct Modules {
    table: RwLock<Arc<Table>>,
    /// The address of that table, by which readers tell without a lock that they have it.
    table_address: AtomicUsize,
    listed_at: Mutex<Option<Changes>>,
    pretends_old_glibc: bool,
}

impl Modules {
    /// Does without what glibc 2.35 has added, so that tests can cover older systems.
    #[doc(hidden)]
    pub fn as_with_old_glibc() -> Self {
        Modules {
            pretends_old_glibc: true,
            ..Modules::default()
        }
    }

    /// Takes note of what has been loaded and unloaded. It may wait for the loader's lock.
    pub fn refresh(&self) {
        let mut listed_at = self
            .listed_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut changes = None;
        let mut images = Vec::new();
        local::loader::list(&mut |info| {
            if *listed_at == Some(Changes::of(info)) {
                return ControlFlow::Break(());
            }
            changes = Some(Changes::of(info));
            // SAFETY: this is the loader's callback.
            images.extend(unsafe { Image::described_by(info) });
            ControlFlow::Continue(())
        });
        if changes.is_none() {
            return;
        }

        let old = self
            .table
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        // Looking up waits for the constructors of a library that is being loaded, so once will do.
        let finder = match *listed_at {
            None if !self.pretends_old_glibc => Finder::look_up(),
            _ => old.finder,
        };
        let table = Arc::new(Table {
            modules: describe(images, &old),
            finder,
        });
        let mut current = self.table.write().unwrap_or_else(PoisonError::into_inner);
        self.table_address
            .store(Arc::as_ptr(&table).addr(), Relaxed);
        *current = table;
        *listed_at = changes;
    }

    /// Replaces a reader's table with the latest one, unless that would mean waiting. It returns
    /// whether it did.
    #[inline]
    pub(crate) fn update(&self, table: &mut Arc<Table>) -> bool {
        if self.table_address.load(Relaxed) == Arc::as_ptr(table).addr() {
            return false;
        }
        let Ok(latest) = self.table.try_read() else {
            return false;
        };
        *table = latest.clone();
        true
    }
}

fn describe(mut images: Vec<Image>, old: &Table) -> Vec<Arc<Module>> {
    images.sort_unstable_by_key(|image| image.addresses.start);
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mut mappings = maps.lines().filter_map(Mapping::parse).peekable();

    let modules = images.into_iter().map(|image| {
        let start = image.addresses.start;
        if let Some(index) = old.index_at(start)
            && old.modules[index].image == image
        {
            return old.modules[index].clone();
        }
        while mappings.next_if(|mapping| mapping.end <= start).is_some() {}
        let mapping = mappings.peek().filter(|mapping| mapping.start <= start);
        Arc::new(Module::new(image, mapping.map(|mapping| mapping.path)))
    });
    modules.collect()
}

/// A line of `/proc/self/maps` that names a file.
struct Mapping<'a> {
    start: usize,
    end: usize,
    path: &'a str,
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        Some(Mapping {
            start: usize::from_str_radix(start, 16).ok()?,
            end: usize::from_str_radix(end, 16).ok()?,
            path: &rest[rest.find('/')?..],
        })
    }
}
