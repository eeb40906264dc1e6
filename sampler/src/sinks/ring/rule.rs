//! The rules that `--trigger` takes.

use wildmatch::WildMatch;

const FORMS: &str = "write range:NAME>40ms, period:KERNEL>50ms, gap>20ms, or a metric such as \
    gpu0.temp>90 or gpu0.clock<600, in quotes so that the shell leaves > alone";

#[derive(Clone)]
pub struct Rule {
    /// The rule as the user wrote it.
    pub text: String,
    pub condition: Condition,
}

/// What sets a rule off.
#[derive(Clone)]
pub enum Condition {
    /// A range of this name lasts longer than the limit.
    Range { name: WildMatch, limit_ns: u64 },
    /// More than the limit passes between the starts of two kernels of this name in one process.
    Period { kernel: WildMatch, limit_ns: u64 },
    /// A GPU is idle for longer than the limit.
    Gap { limit_ns: u64 },
    /// A metric of this name goes above the limit, or else below it.
    Metric {
        name: WildMatch,
        is_above: bool,
        limit: f64,
    },
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let sign_at = text.rfind(['>', '<']).ok_or(FORMS)?;
        let subject = text[..sign_at].trim();
        let is_above = text[sign_at..].starts_with('>');
        let limit = text[sign_at + 1..].trim();

        let condition = match subject.split_once(':').unwrap_or((subject, "")) {
            ("gap", "") => Condition::Gap {
                limit_ns: parse_time_limit(limit, is_above)?,
            },
            ("" | "range" | "period", "") => return Err(FORMS.to_owned()),
            ("range", name) => Condition::Range {
                name: WildMatch::new(name),
                limit_ns: parse_time_limit(limit, is_above)?,
            },
            ("period", kernel) => {
                // Names are still mangled here, but hold each part of the source's name as it is.
                let kernel = WildMatch::new(&format!("*{}*", kernel.replace("::", "*")));
                Condition::Period {
                    kernel,
                    limit_ns: parse_time_limit(limit, is_above)?,
                }
            }
            (name, "") => Condition::Metric {
                name: WildMatch::new(name),
                is_above,
                limit: parse_metric_limit(limit)?,
            },
            _ => return Err(FORMS.to_owned()),
        };
        Ok(Rule {
            text: wire::limits::clip(text).to_owned(),
            condition,
        })
    }
}

fn parse_time_limit(text: &str, is_above: bool) -> Result<u64, &'static str> {
    match quantity::nanoseconds(text) {
        Some(limit_ns @ 1..wire::limits::TIME_NS) if is_above => Ok(limit_ns),
        _ => Err("after the name, write > and a time with its unit, such as >40ms"),
    }
}

fn parse_metric_limit(text: &str) -> Result<f64, &'static str> {
    if let Ok(number) = text.parse::<f64>()
        && number.is_finite()
    {
        return Ok(number);
    }
    match quantity::size(text) {
        Ok(bytes) => Ok(bytes as f64),
        Err(_) => Err("a metric's limit is a number in its own unit, or a size such as 7GB"),
    }
}
