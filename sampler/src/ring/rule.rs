//! The text of a `--trigger`.

use wildmatch::WildMatch;

const FORMS: &str = "write range:NAME>40ms, period:KERNEL>50ms, gap>20ms, or a metric such as gpu0.temp>90 or \
    gpu0.clock<600, in quotes so that the shell leaves > alone";

#[derive(Clone)]
pub struct Rule {
    pub text: String,
    pub test: Test,
}

#[derive(Clone)]
pub enum Test {
    /// A range of this name lasts longer.
    Range {
        name: WildMatch,
        limit_ns: u64,
    },
    /// More time passes between the starts of two kernels of this name in one process.
    Period {
        kernel: WildMatch,
        limit_ns: u64,
    },
    /// A GPU is idle for longer.
    Gap {
        limit_ns: u64,
    },
    Metric {
        name: WildMatch,
        is_above: bool,
        limit: f64,
    },
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let at = text.rfind(['>', '<']).ok_or(FORMS)?;
        let (subject, is_above, limit) = (text[..at].trim(), text[at..].starts_with('>'), text[at + 1..].trim());
        let limit_ns = || match quantity::nanoseconds(limit) {
            Some(ns @ 1..wire::limits::TIME_NS) if is_above => Ok(ns),
            _ => Err("after the name, write > and a time with its unit, such as >40ms"),
        };
        let test = match subject.split_once(':').unwrap_or((subject, "")) {
            ("gap", "") => Test::Gap { limit_ns: limit_ns()? },
            ("" | "range" | "period", "") => return Err(FORMS.to_owned()),
            ("range", name) => Test::Range { name: WildMatch::new(name), limit_ns: limit_ns()? },
            // Names are still mangled here, but hold each part of the source's name as it is.
            ("period", kernel) => {
                let kernel = WildMatch::new(&format!("*{}*", kernel.replace("::", "*")));
                Test::Period { kernel, limit_ns: limit_ns()? }
            }
            (name, "") => {
                let size = || quantity::size(limit).ok().map(|bytes| bytes as f64);
                let limit = limit.parse().ok().filter(|limit: &f64| limit.is_finite()).or_else(size);
                let limit = limit.ok_or("a metric's limit is a number in its own unit, or a size such as 7GB")?;
                Test::Metric { name: WildMatch::new(name), is_above, limit }
            }
            _ => return Err(FORMS.to_owned()),
        };
        Ok(Rule { text: wire::limits::clip(text).to_owned(), test })
    }
}
