//! Makes parts of metric names out of the firmware's labels.

const MAX_NAME_CHARACTERS: usize = 64;

/// Replaces each character that is not safe to print, or that has a meaning in a metric's name.
pub fn sanitize(label: &str) -> String {
    let mut name = String::new();
    for character in label.chars().take(MAX_NAME_CHARACTERS) {
        if character.is_ascii_alphanumeric() || character == '-' {
            name.push(character);
        } else {
            name.push('_');
        }
    }
    name
}

/// Hands out sanitized names, and numbers those that repeat: `acpitz`, then `acpitz_2`.
#[derive(Default)]
pub struct UniqueNames(Vec<String>);

impl UniqueNames {
    pub fn next(&mut self, label: &str) -> String {
        let name = sanitize(label);
        let earlier = self.0.iter().filter(|&known| *known == name).count();
        self.0.push(name.clone());
        if earlier == 0 {
            name
        } else {
            format!("{name}_{}", earlier + 1)
        }
    }
}
