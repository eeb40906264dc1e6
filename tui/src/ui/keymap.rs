//! Tables that bind keys to actions. The help and the footer take their keys from these tables, so
//! they cannot name a key that does something else.

use crossterm::event::KeyCode;

/// A key, and the action of type `A` that it asks for.
pub struct Key<A> {
    code: KeyCode,
    action: A,
}

/// Binds any key to an action.
pub const fn key<A>(code: KeyCode, action: A) -> Key<A> {
    Key { code, action }
}

/// Binds the key of a letter, a digit or a sign to an action.
pub const fn letter<A>(letter: char, action: A) -> Key<A> {
    key(KeyCode::Char(letter), action)
}

/// Some keys that belong together, and so share a line of the help.
pub struct Binding<A: 'static> {
    /// The keys that the line begins with.
    keys: &'static [Key<A>],
    text: &'static str,
    /// The keys that the line names after its text.
    further_keys: &'static [Key<A>],
}

impl<A> Binding<A> {
    /// Makes a binding whose keys do what `text` says.
    pub const fn new(keys: &'static [Key<A>], text: &'static str) -> Self {
        Binding {
            keys,
            text,
            further_keys: &[],
        }
    }

    /// Adds keys whose names say what they do.
    pub const fn and(self, further_keys: &'static [Key<A>]) -> Self {
        Binding {
            further_keys,
            ..self
        }
    }

    fn help(&self) -> HelpLine {
        let mut text = self.text.to_owned();
        if !self.further_keys.is_empty() {
            text = format!("{text} (also {})", names(self.further_keys, ", "));
        }
        HelpLine::new(names(self.keys, " "), text)
    }
}

/// The keys of one section of the help.
pub struct Keymap<A: 'static> {
    pub heading: &'static str,
    pub bindings: &'static [Binding<A>],
    /// The keys that the help leaves out, such as other ways to type those that it lists.
    pub unlisted: &'static [Key<A>],
}

impl<A: Copy + PartialEq> Keymap<A> {
    fn keys(&self) -> impl Iterator<Item = &Key<A>> {
        let listed = self
            .bindings
            .iter()
            .flat_map(|binding| binding.keys.iter().chain(binding.further_keys));
        listed.chain(self.unlisted)
    }

    /// Finds the action that a key asks for.
    pub fn action(&self, code: KeyCode) -> Option<A> {
        self.keys()
            .find(|key| key.code == code)
            .map(|key| key.action)
    }

    /// Names the first key that asks for an action.
    pub fn key_name(&self, action: A) -> String {
        self.keys()
            .find(|key| key.action == action)
            .map_or(String::new(), |key| name(key.code))
    }

    /// Makes a hint for the footer, with the first key of each of `actions`.
    pub fn hint(&self, actions: &[A], text: &'static str) -> Hint {
        let keys: Vec<String> = actions
            .iter()
            .map(|&action| self.key_name(action))
            .collect();
        Hint {
            keys: keys.join(" "),
            text,
        }
    }

    /// Makes the keymap's section of the help.
    pub fn help(&self) -> HelpSection {
        HelpSection {
            heading: self.heading,
            lines: self.help_lines(|_| true),
        }
    }

    /// Makes the help's lines for those bindings whose first action `is_wanted`.
    pub fn help_lines(&self, is_wanted: impl Fn(A) -> bool) -> Vec<HelpLine> {
        let bindings = self.bindings.iter();
        let wanted = bindings.filter(|binding| is_wanted(binding.keys[0].action));
        wanted.map(Binding::help).collect()
    }
}

/// A reminder in the footer of what some keys do.
pub struct Hint {
    pub keys: String,
    pub text: &'static str,
}

/// A heading of the help, with the lines under it.
pub struct HelpSection {
    pub heading: &'static str,
    pub lines: Vec<HelpLine>,
}

/// A line of the help, which explains some keys or glyphs.
pub struct HelpLine {
    pub label: String,
    pub text: String,
}

impl HelpLine {
    /// Makes a line that says `text` about `label`.
    pub fn new(label: impl Into<String>, text: impl Into<String>) -> Self {
        HelpLine {
            label: label.into(),
            text: text.into(),
        }
    }
}

fn names<A>(keys: &[Key<A>], separator: &str) -> String {
    let names: Vec<String> = keys.iter().map(|key| name(key.code)).collect();
    names.join(separator)
}

fn name(code: KeyCode) -> String {
    match code {
        KeyCode::Left => "←".into(),
        KeyCode::Right => "→".into(),
        KeyCode::Up => "↑".into(),
        KeyCode::Down => "↓".into(),
        KeyCode::PageUp => "PgUp".into(),
        KeyCode::PageDown => "PgDn".into(),
        // Crossterm calls this key Return on macOS.
        KeyCode::Enter => "Enter".into(),
        other => other.to_string(),
    }
}
