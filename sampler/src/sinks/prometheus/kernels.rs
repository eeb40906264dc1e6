//! The time and the launches of each kernel, of which the costliest are exported.

use loops::{NameId, StackId, Vocabulary};
use rustc_hash::FxHashMap;
use wire::{DefinitionId, Event, Metadata, Record};

use super::page::{Family, Page, Seconds};

/// How many kernels are exported at a time.
const TOP_KERNELS: usize = 20;

/// With this many kernels, the half that has run least of late is forgotten. One that comes back
/// counts from zero, which Prometheus takes for a restart.
const MAX_KERNELS: usize = 4096;

const MAX_SHAPES: usize = 1 << 16;

/// The most of a name that is kept for finding steps.
const MAX_NAME_BYTES: usize = 1024;

/// After each such time, a kernel's earlier runs weigh half as much in the choice of the top.
const HALF_LIFE_NS: u64 = 300_000_000_000;

const SECONDS: Family = Family::counter(
    "kernel_seconds_total",
    "The time of each of the kernels that have cost most of late, on all GPUs.",
);
const LAUNCHES: Family = Family::counter("kernel_launches_total", "How often those kernels ran.");

/// What the timeline needs to know of a kernel.
#[derive(Clone, Copy, Default)]
pub struct KernelFacts {
    /// The checksum of its name, which is the same on every node.
    pub name: NameId,
    pub is_collective: bool,
}

struct Kernel {
    raw_name: String,
    short_name: String,
    total_ns: u64,
    launches: u64,
    /// The time, with the earlier runs counting less.
    recent_ns: u64,
}

#[derive(Default)]
pub struct Kernels {
    shapes: FxHashMap<DefinitionId, KernelFacts>,
    by_name: FxHashMap<NameId, Kernel>,
    aged_ns: u64,
}

impl Kernels {
    /// Counts a kernel's event.
    pub fn add(&mut self, event: &Event, metadata: &Metadata) -> KernelFacts {
        let known = self.shapes.get(&event.definition()).copied();
        let Some(facts) = known.or_else(|| self.define(event.definition(), metadata)) else {
            return KernelFacts::default();
        };
        if let Some(kernel) = self.by_name.get_mut(&facts.name) {
            kernel.total_ns = kernel.total_ns.saturating_add(event.duration());
            kernel.recent_ns = kernel.recent_ns.saturating_add(event.duration());
            kernel.launches += 1;
        }
        facts
    }

    fn define(&mut self, shape: DefinitionId, metadata: &Metadata) -> Option<KernelFacts> {
        let Record::Shape(definition) = metadata.definition(shape)? else {
            return None;
        };
        let Record::Name(name) = metadata.definition(definition.name)? else {
            return None;
        };
        self.make_room();

        let facts = KernelFacts {
            name: NameId(wire::counters::name_hash(&name.text) as u32),
            is_collective: wire::is_collective(&name.text),
        };
        self.by_name.entry(facts.name).or_insert_with(|| Kernel {
            raw_name: wire::limits::clip_to(&name.text, MAX_NAME_BYTES).to_owned(),
            short_name: short_name(&name.text),
            total_ns: 0,
            launches: 0,
            recent_ns: 0,
        });
        self.shapes.insert(shape, facts);
        Some(facts)
    }

    fn make_room(&mut self) {
        if self.by_name.len() >= MAX_KERNELS {
            for name in &self.costliest_first()[MAX_KERNELS / 2..] {
                self.by_name.remove(name);
            }
            self.shapes.clear();
        } else if self.shapes.len() >= MAX_SHAPES {
            self.shapes.clear();
        }
    }

    /// Lets the past fade, if it is time to.
    pub fn age(&mut self, now: u64) {
        if now >= self.aged_ns + HALF_LIFE_NS {
            self.aged_ns = now;
            for kernel in self.by_name.values_mut() {
                kernel.recent_ns /= 2;
            }
        }
    }

    fn costliest_first(&self) -> Vec<NameId> {
        let mut names: Vec<NameId> = self.by_name.keys().copied().collect();
        names.sort_unstable_by_key(|name| (std::cmp::Reverse(self.by_name[name].recent_ns), *name));
        names
    }

    pub fn write(&self, page: &mut Page) {
        for name in self.costliest_first().iter().take(TOP_KERNELS) {
            let kernel = &self.by_name[name];
            let id = format!("{:08x}", name.0);
            let labels = [("kernel", &kernel.short_name as _), ("id", &id as _)];
            page.add(&SECONDS, &labels, &Seconds(kernel.total_ns));
            page.add(&LAUNCHES, &labels, &kernel.launches);
        }
    }
}

fn short_name(raw: &str) -> String {
    if symbols::is_mangled(raw) {
        symbols::short_name(raw)
    } else {
        wire::limits::clip_to(raw, MAX_NAME_BYTES).to_owned()
    }
}

impl Vocabulary for Kernels {
    fn text(&self, name: NameId) -> &str {
        let kernel = self.by_name.get(&name);
        kernel.map_or("", |kernel| &kernel.raw_name)
    }

    /// Only the viewer knows which code is the user's, so here each stack is a line of its own.
    fn line(&self, stack: StackId) -> u32 {
        StackId::to_word(Some(stack))
    }
}

#[cfg(test)]
mod tests {
    use wire::record::{Name, Shape};

    use super::*;

    /// Runs a new kernel with this number, for this long.
    fn run(kernels: &mut Kernels, number: u32, duration_ns: u64) {
        let mut metadata = Metadata::default();
        let name = Name {
            id: DefinitionId(2 * number + 1),
            text: format!("kernel{number}"),
        };
        let shape = Shape {
            id: DefinitionId(2 * number + 2),
            name: name.id,
            ..Shape::default()
        };
        metadata.absorb(&name.into());
        metadata.absorb(&shape.into());
        let event = Event {
            op: shape.id.0,
            end: duration_ns,
            ..Event::default()
        };
        kernels.add(&event, &metadata);
    }

    #[test]
    fn any_number_of_names_gives_a_few_series_and_the_costliest_keeps_its_total() {
        let mut kernels = Kernels::default();
        for number in 1..3 * MAX_KERNELS as u32 {
            run(&mut kernels, 0, 1000);
            run(&mut kernels, number, 1);
        }
        assert!(kernels.by_name.len() <= MAX_KERNELS);

        let mut page = Page::default();
        kernels.write(&mut page);
        let text = page.into_text();
        assert_eq!(text.matches("kernel=").count(), 2 * TOP_KERNELS);
        let id = wire::counters::name_hash("kernel0");
        let line = format!("launches_total{{kernel=\"kernel0\",id=\"{id:08x}\"}} 12287\n");
        assert!(text.contains(&line), "{text}");
    }
}
