//! Writes Prometheus's text format, and hands the newest text to whoever serves it.

use std::fmt::{self, Display, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The first line of every page, by which a file is known to be ours.
pub const FIRST_LINE: &str = "# The metrics of gptui's sampler.\n";

/// The most bytes of other people's text in one label.
const MAX_LABEL_BYTES: usize = 200;

/// A metric's name, type and help text.
pub struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
}

impl Family {
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        let kind = "counter";
        Family { name, kind, help }
    }

    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        let kind = "gauge";
        Family { name, kind, help }
    }

    pub const fn histogram(name: &'static str, help: &'static str) -> Self {
        let kind = "histogram";
        Family { name, kind, help }
    }
}

/// A label's name and its value, which may be any text.
pub type Label<'a> = (&'static str, &'a dyn Display);

/// Nanoseconds, shown as seconds without rounding.
pub struct Seconds(pub u64);

impl Display for Seconds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Seconds(ns) = self;
        write!(
            formatter,
            "{}.{:09}",
            ns / 1_000_000_000,
            ns % 1_000_000_000
        )
    }
}

/// The lines of one family, which the format wants together.
struct Section {
    name: &'static str,
    text: String,
}

/// All metrics at one moment. Samples may be added in any order.
#[derive(Default)]
pub struct Page {
    sections: Vec<Section>,
}

impl Page {
    pub fn add(&mut self, family: &Family, labels: &[Label<'_>], value: &dyn Display) {
        self.add_part(family, "", labels, value);
    }

    /// Adds a sample whose name has a `suffix`, as those of a histogram do.
    pub fn add_part(
        &mut self,
        family: &Family,
        suffix: &str,
        labels: &[Label<'_>],
        value: &dyn Display,
    ) {
        let text = self.section(family);
        let _ = write!(text, "gptui_{}{suffix}", family.name);
        for (index, (name, value)) in labels.iter().enumerate() {
            let lead = if index == 0 { '{' } else { ',' };
            let _ = write!(text, "{lead}{name}=\"{}\"", escape(&value.to_string()));
        }
        let close = if labels.is_empty() { "" } else { "}" };
        let _ = writeln!(text, "{close} {value}");
    }

    fn section(&mut self, family: &Family) -> &mut String {
        let Family { name, kind, help } = *family;
        let known = self.sections.iter().position(|other| other.name == name);
        let index = known.unwrap_or_else(|| {
            let text = format!("# HELP gptui_{name} {help}\n# TYPE gptui_{name} {kind}\n");
            self.sections.push(Section { name, text });
            self.sections.len() - 1
        });
        &mut self.sections[index].text
    }

    pub fn into_text(self) -> String {
        let mut text = FIRST_LINE.to_owned();
        for section in self.sections {
            text += &section.text;
        }
        text
    }
}

/// Makes text a label's value. It stays text in the format, and in a terminal that shows it.
fn escape(text: &str) -> String {
    let inert = printable::inert(wire::limits::clip_to(text, MAX_LABEL_BYTES));
    inert.replace('\\', "\\\\").replace('"', "\\\"")
}

/// The text of a page.
#[derive(Clone)]
pub struct Published {
    pub text: Arc<str>,
    /// Whether the recording has ended, so that no other page will follow.
    pub is_last: bool,
}

/// The newest page. A slow client or disk holds no lock while it takes one.
#[derive(Default)]
pub struct LatestPage {
    page: Mutex<Option<Published>>,
    changed: Condvar,
    /// Why a page could not be written, until the user has been told.
    failure: Mutex<Option<String>>,
}

impl LatestPage {
    pub fn publish(&self, page: Page, is_last: bool) {
        let text = page.into_text().into();
        *self.page.lock() = Some(Published { text, is_last });
        self.changed.notify_all();
    }

    /// The newest page, once there is one.
    pub fn get(&self) -> Published {
        let mut page = self.page.lock();
        loop {
            if let Some(page) = &*page {
                return page.clone();
            }
            self.changed.wait(&mut page);
        }
    }

    /// Waits for `timeout`, or until the last page has come.
    pub fn wait_for_last(&self, timeout: Duration) {
        let goes_on = |page: &mut Option<Published>| page.as_ref().is_none_or(|page| !page.is_last);
        self.changed
            .wait_while_for(&mut self.page.lock(), goes_on, timeout);
    }

    pub fn note_failure(&self, failure: String) {
        *self.failure.lock() = Some(failure);
    }

    pub fn take_failure(&self) -> Option<String> {
        self.failure.lock().take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_stays_together_and_a_label_stays_text() {
        let first = Family::counter("a_seconds_total", "A.");
        let second = Family::gauge("b", "B.");
        let mut page = Page::default();
        page.add(
            &first,
            &[("name", &"x\"} 1\n\\\x1b")],
            &Seconds(1_000_000_007),
        );
        page.add(&second, &[], &2);
        page.add(&first, &[("name", &"y"), ("gpu", &3)], &Seconds(5));

        let expected = r#"# The metrics of gptui's sampler.
# HELP gptui_a_seconds_total A.
# TYPE gptui_a_seconds_total counter
gptui_a_seconds_total{name="x\"} 1\\n\\\\u{1b}"} 1.000000007
gptui_a_seconds_total{name="y",gpu="3"} 0.000000005
# HELP gptui_b B.
# TYPE gptui_b gauge
gptui_b 2
"#;
        assert_eq!(page.into_text(), expected);
    }
}
