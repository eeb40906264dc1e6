//! The results of the doctor's checks, which are printed as they come, since some take seconds.

use std::io::Write;

#[derive(Default)]
pub struct Checklist {
    /// The number of results that keep kernels from being recorded.
    pub problems: u64,
    /// Each check's result, without its fix.
    pub results: Vec<CheckResult>,
}

pub struct CheckResult {
    pub verdict: &'static str,
    pub subject: String,
    pub text: String,
}

impl Checklist {
    pub fn ok(&mut self, subject: &str, text: &str) {
        self.add("ok", subject, text);
    }

    /// Reports that something optional is out of reach.
    pub fn limit(&mut self, subject: &str, text: &str, fix: &str) {
        self.add("note", subject, text);
        print_line("", "fix:", fix);
    }

    /// Reports why kernels cannot be recorded.
    pub fn problem(&mut self, subject: &str, text: &str, fix: &str) {
        self.problems += 1;
        self.add("FAIL", subject, text);
        print_line("", "fix:", fix);
    }

    fn add(&mut self, verdict: &'static str, subject: &str, text: &str) {
        print_line(verdict, subject, text);
        self.results.push(CheckResult {
            verdict,
            subject: subject.to_owned(),
            text: text.to_owned(),
        });
    }
}

/// Lays a result out in columns.
pub fn format_line(verdict: &str, subject: &str, text: &str) -> String {
    format!("{verdict:<5}{subject:<12}{}", printable::inert(text))
}

fn print_line(verdict: &str, subject: &str, text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", format_line(verdict, subject, text));
}
