//! The short names for sets of NVIDIA's metrics, and the units of those.

use anyhow::{Result, bail};
use wire::CounterId;
use wire::counters::{Counter, CounterRequest, MAX_COUNTERS, OF_PEAK};

use super::options::Mode;

/// A named list of metrics for each mode.
///
/// In the lists, `%` stands for [`OF_PEAK`]. A metric after `|` is taken only if the GPU lacks the
/// one before it, and one after `+` only if it costs no pass. Those that a GPU lacks are left out.
pub struct Set {
    pub name: &'static str,
    pub purpose: &'static str,
    exact: &'static str,
    sampled: &'static str,
}

pub const SETS: [Set; 6] = [
    Set {
        name: "default",
        purpose: "compute-bound or memory-bound, and how near the limit",
        exact: "sm__inst_executed.sum sm__issue_active% sm__pipe_tensor_cycles_active% \
            sm__warps_active.avg.pct_of_peak_sustained_active dram__bytes_read.sum \
            dram__bytes_write.sum dram__throughput% lts__t_sectors.sum lts__t_sectors% \
            dram__bytes_read.sum|lts__t_sectors_aperture_sysmem.sum \
            lts__t_sectors_lookup_miss.sum +l1tex__data_pipe_lsu_wavefronts% \
            +sm__pipe_fma_cycles_active% +sm__pipe_fp64_cycles_active% \
            +sm__pipe_alu_cycles_active% +sm__inst_executed_pipe_xu% \
            +sm__inst_executed_pipe_lsu% +lts__d_sectors%",
        sampled: "sm__cycles_active% sm__inst_executed.sum|sm__inst_executed_realtime.sum \
            sm__inst_executed%|sm__inst_executed_realtime% \
            sm__pipe_tensor_cycles_active_realtime% sm__warps_active_realtime% \
            dram__bytes_read.sum dram__bytes_write.sum dram__throughput%|lts__t_sectors% \
            lts__t_sectors.sum",
    },
    Set {
        name: "l2",
        purpose: "L2 traffic, hits and misses",
        exact: "lts__t_sectors_lookup_miss.sum lts__t_sectors_lookup_hit.sum \
            lts__t_sectors.sum lts__t_sectors%",
        sampled: "lts__t_sectors.sum lts__t_sectors%",
    },
    Set {
        name: "memory",
        purpose: "DRAM traffic, or on a Jetson L2's traffic for system memory",
        exact: "dram__bytes_read.sum|lts__t_sectors_aperture_sysmem.sum dram__bytes_write.sum \
            dram__throughput% lts__t_sectors%",
        sampled: "dram__bytes_read.sum|lts__t_sectors.sum dram__bytes_write.sum \
            dram__throughput%|lts__t_sectors%",
    },
    Set {
        name: "compute",
        purpose: "instructions, and how busy each pipe is",
        exact: "sm__inst_executed.sum sm__issue_active% sm__pipe_tensor_cycles_active% \
            sm__pipe_alu_cycles_active% sm__pipe_fma_cycles_active% \
            sm__pipe_fp64_cycles_active% +sm__inst_executed_pipe_xu% \
            +sm__inst_executed_pipe_lsu%",
        sampled: "sm__cycles_active% sm__inst_executed.sum|sm__inst_executed_realtime.sum \
            sm__inst_executed%|sm__inst_executed_realtime% \
            sm__pipe_tensor_cycles_active_realtime%",
    },
    Set {
        name: "tensor",
        purpose: "how busy the tensor cores are",
        exact: "sm__pipe_tensor_cycles_active%",
        sampled: "sm__pipe_tensor_cycles_active_realtime%",
    },
    Set {
        name: "occupancy",
        purpose: "achieved occupancy",
        exact: "sm__warps_active.avg.pct_of_peak_sustained_active",
        sampled: "sm__cycles_active% sm__warps_active_realtime%",
    },
];

pub fn is_set(word: &str) -> bool {
    SETS.iter().any(|set| set.name == word)
}

/// Turns the words of `--counters` into requests. Whether a GPU has the metrics is not checked
/// here.
pub fn requests(words: &[String], mode: Mode) -> Result<Vec<CounterRequest>> {
    let mut requests = Vec::new();
    // Named metrics come first, so that a kernel with few launches gets those.
    for word in words.iter().filter(|word| !is_set(word)) {
        check_metric_name(word)?;
        add(
            &mut requests,
            CounterRequest {
                name: word.clone(),
                ..CounterRequest::default()
            },
        );
    }
    for set in words
        .iter()
        .filter_map(|word| SETS.iter().find(|set| set.name == word))
    {
        add_set(&mut requests, set, mode);
    }

    if requests.len() > MAX_COUNTERS {
        bail!(
            "--counters: that makes {} metrics, and a recording takes {MAX_COUNTERS}. Split them \
             over runs",
            requests.len()
        );
    }
    Ok(requests)
}

/// Refuses a word that does not look like one of NVIDIA's names.
fn check_metric_name(word: &str) -> Result<()> {
    let is_plain = word
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    if is_plain && word.len() <= 200 && word.contains("__") {
        return Ok(());
    }
    let names = SETS.map(|set| set.name);
    let guess = nearest(word, names).filter(|name| strsim::damerau_levenshtein(word, name) <= 2);
    let guess = guess
        .map(|name| format!(" Did you mean {name}?"))
        .unwrap_or_default();
    bail!(
        "--counters: {word:?} is neither a set ({}) nor a metric such as \
         dram__bytes_read.sum.{guess} `sampler counters` lists them",
        names.join(", ")
    )
}

fn add_set(requests: &mut Vec<CounterRequest>, set: &Set, mode: Mode) {
    let list = match mode {
        Mode::Exact => set.exact,
        Mode::Sampled => set.sampled,
    };
    for entry in list.split_whitespace() {
        let only_if_free = entry.starts_with('+');
        let mut unless = None;
        for name in entry.trim_start_matches('+').split('|') {
            let request = CounterRequest {
                name: name.replace('%', OF_PEAK),
                unless,
                only_if_free,
            };
            unless = Some(add(requests, request));
        }
    }
}

/// Adds a request, and returns its position. One that is made twice keeps only the conditions that
/// both share.
fn add(requests: &mut Vec<CounterRequest>, request: CounterRequest) -> usize {
    let Some(position) = requests.iter().position(|known| known.name == request.name) else {
        requests.push(request);
        return requests.len() - 1;
    };
    let known = &mut requests[position];
    known.only_if_free &= request.only_if_free;
    if known.unless != request.unless {
        known.unless = None;
    }
    position
}

/// Finds the name that is most like `word`.
pub fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word
        .chars()
        .take(200)
        .collect::<String>()
        .to_ascii_lowercase();
    names
        .into_iter()
        .min_by_key(|name| strsim::damerau_levenshtein(&word, name))
}

/// Describes the counter of each request. A counter's id is its request's position.
pub fn describe_all(requests: &[CounterRequest]) -> Vec<Counter<String>> {
    let numbered = (0..).zip(requests);
    numbered
        .map(|(id, request)| describe(CounterId(id), &request.name))
        .collect()
}

/// Describes a counter by its name. NVIDIA's names spell out what they count.
fn describe(id: CounterId, name: &str) -> Counter<String> {
    let (base, suffix) = name.split_once('.').unwrap_or((name, ""));
    let counted = counted_thing(base);
    let unit = match suffix.rsplit('.').next().unwrap_or_default() {
        last if last.starts_with("pct") => "%".to_owned(),
        "ratio" | "max_rate" => "ratio".to_owned(),
        "per_second" => format!("{counted}/s"),
        last if last.starts_with("per_cycle") || last == "peak_sustained" => {
            format!("{counted}/cycle")
        }
        _ => counted.to_owned(),
    };
    let adds_up = ["sum", "avg", "min", "max"].contains(&suffix);
    let decimals = if suffix == "sum" || unit.ends_with("/s") {
        0
    } else {
        2
    };
    Counter {
        id,
        name: name.to_owned(),
        unit,
        adds_up,
        decimals,
    }
}

/// The unit of a metric without its suffix, by the first word in its name that stands for one.
fn counted_thing(base: &str) -> &'static str {
    const WORDS: [&str; 9] = [
        "time_",
        "bytes",
        "sectors",
        "cycles",
        "inst",
        "wavefronts",
        "requests",
        "warps",
        "threads",
    ];

    let quantity = base.split_once("__").map_or(base, |(_, quantity)| quantity);
    let first_word = WORDS
        .into_iter()
        .filter(|word| quantity.contains(word))
        .min_by_key(|word| quantity.find(word));
    match first_word {
        Some("time_") => "ns",
        Some("bytes") => "B",
        Some("inst") => "instructions",
        Some(word) => word,
        None => "count",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counter(name: &str) -> Counter<String> {
        describe(CounterId(0), name)
    }

    #[test]
    fn units_follow_from_names() {
        assert_eq!(counter("dram__bytes_read.sum").unit, "B");
        assert_eq!(counter("dram__bytes_read.sum.per_second").unit, "B/s");
        assert_eq!(counter("lts__t_sector_hit_rate.pct").unit, "%");
        assert_eq!(counter("gpu__time_duration.sum").unit, "ns");
        assert_eq!(
            counter("sm__inst_executed_realtime.sum").unit,
            "instructions"
        );
        assert!(counter("lts__t_sectors.sum").adds_up);
        assert!(!counter("lts__t_sectors.sum.per_second").adds_up);
    }

    #[test]
    fn a_metric_named_outright_loses_the_conditions_of_its_set() {
        const METRIC: &str = "lts__t_sectors_aperture_sysmem.sum";
        let alone = requests(&["memory".into()], Mode::Exact).unwrap();
        let named = requests(&["memory".into(), METRIC.into()], Mode::Exact).unwrap();

        assert_eq!(
            alone
                .iter()
                .find(|request| request.name == METRIC)
                .unwrap()
                .unless,
            Some(0)
        );
        assert_eq!(named[0].name, METRIC);
        assert_eq!(named[0].unless, None);
        assert_eq!(named.len(), alone.len());
    }
}
