//! Counts what an importer leaves out, to tell the user.

/// Names after this many are counted together as `others`.
const MAX_NAMES: usize = 24;

/// A longer name is cut to this many characters.
const MAX_NAME_CHARS: usize = 48;

/// How often each name was met, in order of appearance and in bounded memory.
#[derive(Default)]
pub struct NameCounts {
    named: Vec<NameCount>,
    others: u64,
}

struct NameCount {
    name: String,
    count: u64,
}

impl NameCounts {
    pub fn add(&mut self, name: &str, count: u64) {
        let name = name
            .char_indices()
            .nth(MAX_NAME_CHARS)
            .map_or(name, |(end, _)| &name[..end]);
        if let Some(known) = self.named.iter_mut().find(|known| known.name == name) {
            known.count += count;
        } else if self.named.len() < MAX_NAMES {
            self.named.push(NameCount {
                name: name.to_owned(),
                count,
            });
        } else {
            self.others += count;
        }
    }

    /// How many names have a count of their own.
    pub fn distinct_names(&self) -> usize {
        self.named.len()
    }

    /// The counts as text, such as `A (3), B (1)`. It is `None` if nothing was counted.
    pub fn list(&self) -> Option<String> {
        if self.named.is_empty() {
            return None;
        }
        let mut parts: Vec<String> = self
            .named
            .iter()
            .map(|entry| format!("{} ({})", entry.name, entry.count))
            .collect();
        if self.others > 0 {
            parts.push(format!("others ({})", self.others));
        }
        Some(parts.join(", "))
    }
}
