//! The short names for sets of NVIDIA's metrics, and the units of those.

use anyhow::{Result, bail};
use wire::counters::{Counter, CounterRequest, MAX_COUNTERS};

use super::Mode;

/// In the lists, `%` stands for [`OF_PEAK`]. A metric after `|` is taken only if the GPU lacks the one before it, and
/// one after `+` only if it costs no pass. Those that a GPU lacks are left out.
pub struct Set {
    pub name: &'static str,
    pub purpose: &'static str,
    exact: &'static str,
    sampled: &'static str,
}

pub const OF_PEAK: &str = ".avg.pct_of_peak_sustained_elapsed";

pub const SETS: [Set; 6] = [
    Set {
        name: "default",
        purpose: "compute-bound or memory-bound, and how near the limit",
        exact: "sm__inst_executed.sum sm__issue_active% sm__pipe_tensor_cycles_active% \
            sm__warps_active.avg.pct_of_peak_sustained_active dram__bytes_read.sum dram__bytes_write.sum \
            dram__throughput% lts__t_sectors.sum lts__t_sectors% dram__bytes_read.sum|lts__t_sectors_aperture_sysmem.sum \
            lts__t_sectors_lookup_miss.sum \
            +l1tex__data_pipe_lsu_wavefronts% +sm__pipe_fma_cycles_active% +sm__pipe_fp64_cycles_active% \
            +sm__pipe_alu_cycles_active% +sm__inst_executed_pipe_xu% +sm__inst_executed_pipe_lsu% +lts__d_sectors%",
        sampled: "sm__cycles_active% sm__inst_executed.sum|sm__inst_executed_realtime.sum \
            sm__inst_executed%|sm__inst_executed_realtime% sm__pipe_tensor_cycles_active_realtime% \
            sm__warps_active_realtime% dram__bytes_read.sum dram__bytes_write.sum dram__throughput%|lts__t_sectors% \
            lts__t_sectors.sum",
    },
    Set {
        name: "l2",
        purpose: "L2 traffic, hits and misses",
        exact: "lts__t_sectors_lookup_miss.sum lts__t_sectors_lookup_hit.sum lts__t_sectors.sum lts__t_sectors%",
        sampled: "lts__t_sectors.sum lts__t_sectors%",
    },
    Set {
        name: "memory",
        purpose: "DRAM traffic, or on a Jetson L2's traffic for system memory",
        exact: "dram__bytes_read.sum|lts__t_sectors_aperture_sysmem.sum dram__bytes_write.sum dram__throughput% lts__t_sectors%",
        sampled: "dram__bytes_read.sum|lts__t_sectors.sum dram__bytes_write.sum dram__throughput%|lts__t_sectors%",
    },
    Set {
        name: "compute",
        purpose: "instructions, and how busy each pipe is",
        exact: "sm__inst_executed.sum sm__issue_active% sm__pipe_tensor_cycles_active% sm__pipe_alu_cycles_active% \
            sm__pipe_fma_cycles_active% sm__pipe_fp64_cycles_active% +sm__inst_executed_pipe_xu% +sm__inst_executed_pipe_lsu%",
        sampled: "sm__cycles_active% sm__inst_executed.sum|sm__inst_executed_realtime.sum \
            sm__inst_executed%|sm__inst_executed_realtime% sm__pipe_tensor_cycles_active_realtime%",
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

/// What the words of `--counters` ask for. Whether a GPU has it is not checked here.
pub fn wishes(words: &[String], mode: Mode) -> Result<Vec<CounterRequest>> {
    let mut wishes = Vec::new();
    // Named metrics come first, so that a kernel with few launches gets those.
    for word in words.iter().filter(|word| !is_set(word)) {
        let is_plain =
            word.len() <= 200 && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        if !is_plain || !word.contains("__") {
            let names = SETS.map(|set| set.name);
            let guess = nearest(word, names).filter(|name| strsim::damerau_levenshtein(word, name) <= 2);
            let guess = guess.map(|name| format!(" Did you mean {name}?")).unwrap_or_default();
            bail!(
                "--counters: {word:?} is neither a set ({}) nor a metric such as dram__bytes_read.sum.{guess} \
                `sampler counters` lists them",
                names.join(", ")
            );
        }
        add(&mut wishes, CounterRequest { name: word.clone(), ..CounterRequest::default() });
    }
    for set in words.iter().filter_map(|word| SETS.iter().find(|set| set.name == word)) {
        for entry in if mode == Mode::Exact { set.exact } else { set.sampled }.split_whitespace() {
            entry.trim_start_matches('+').split('|').fold(None, |unless, name| {
                Some(add(
                    &mut wishes,
                    CounterRequest { name: name.replace('%', OF_PEAK), unless, only_if_free: entry.starts_with('+') },
                ))
            });
        }
    }
    if wishes.len() > MAX_COUNTERS {
        bail!(
            "--counters: that makes {} metrics, and a recording takes {MAX_COUNTERS}. Split them over runs",
            wishes.len()
        );
    }
    Ok(wishes)
}

/// Returns the wish's position. One that is made twice keeps only the conditions that both share.
fn add(wishes: &mut Vec<CounterRequest>, wish: CounterRequest) -> usize {
    let Some(position) = wishes.iter().position(|known| known.name == wish.name) else {
        wishes.push(wish);
        return wishes.len() - 1;
    };
    let known = &mut wishes[position];
    known.only_if_free &= wish.only_if_free;
    known.unless = known.unless.filter(|_| known.unless == wish.unless);
    position
}

pub fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(200).collect::<String>().to_ascii_lowercase();
    names.into_iter().min_by_key(|name| strsim::damerau_levenshtein(&word, name))
}

/// NVIDIA's names spell out what they count.
pub fn describe(id: wire::CounterId, name: &str) -> Counter<String> {
    const UNITS: [(&str, &str); 9] = [
        ("time_", "ns"),
        ("bytes", "B"),
        ("sectors", "sectors"),
        ("cycles", "cycles"),
        ("inst", "instructions"),
        ("wavefronts", "wavefronts"),
        ("requests", "requests"),
        ("warps", "warps"),
        ("threads", "threads"),
    ];
    let (base, suffix) = name.split_once('.').unwrap_or((name, ""));
    let quantity = base.split_once("__").map_or(base, |(_, quantity)| quantity);
    let found = UNITS.iter().filter_map(|(word, unit)| Some((quantity.find(word)?, *unit))).min();
    let counted = found.map_or("count", |(_, unit)| unit);
    let unit = match suffix.rsplit('.').next().unwrap_or_default() {
        last if last.starts_with("pct") => "%".to_owned(),
        "ratio" | "max_rate" => "ratio".to_owned(),
        "per_second" => format!("{counted}/s"),
        last if last.starts_with("per_cycle") || last == "peak_sustained" => format!("{counted}/cycle"),
        _ => counted.to_owned(),
    };
    let adds_up = ["sum", "avg", "min", "max"].contains(&suffix);
    let decimals = if suffix == "sum" || unit.ends_with("/s") { 0 } else { 2 };
    Counter { id, name: name.to_owned(), unit, adds_up, decimals }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_follow_from_names() {
        let unit = |name| describe(wire::CounterId(0), name).unit;
        assert_eq!(unit("dram__bytes_read.sum"), "B");
        assert_eq!(unit("dram__bytes_read.sum.per_second"), "B/s");
        assert_eq!(unit("lts__t_sector_hit_rate.pct"), "%");
        assert_eq!(unit("gpu__time_duration.sum"), "ns");
        assert_eq!(unit("sm__inst_executed_realtime.sum"), "instructions");
        assert!(
            describe(wire::CounterId(0), "lts__t_sectors.sum").adds_up
                && !describe(wire::CounterId(0), "lts__t_sectors.sum.per_second").adds_up
        );
    }

    #[test]
    fn a_metric_named_outright_loses_the_conditions_of_its_set() {
        let words = ["memory", "lts__t_sectors_aperture_sysmem.sum"].map(String::from);
        let position = |wishes: &[CounterRequest]| wishes.iter().position(|wish| wish.name == words[1]).unwrap();
        let (alone, named) = (wishes(&words[..1], Mode::Exact).unwrap(), wishes(&words, Mode::Exact).unwrap());
        assert_eq!(alone[position(&alone)].unless, Some(0));
        assert_eq!((position(&named), named[0].unless, named.len()), (0, None, alone.len()));
    }
}
