//! The short names for sets of NVIDIA's metrics, and the units of those.

use anyhow::{Result, bail};
use wire::CounterId;
use wire::counters::{
    Counter, CounterRequest, CounterTrigger, MAX_COUNTERS, OF_PEAK, StallSampling,
};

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

const DEFAULT: &str = "default";

/// The set that has no metrics, and has the program counter sampled.
pub const STALLS: &str = "stalls";

/// The sets that `default` has for every kernel, since they fit into its passes.
const PARTS_OF_DEFAULT: [&str; 3] = ["coalescing", "atomics", "divergence"];

/// A set that `default` takes for a kernel if one of these metrics reaches its share of the peak.
struct FollowUp {
    set: &'static str,
    signs: &'static [(&'static str, u8)],
}

const FOLLOW_UPS: [FollowUp; 3] = [
    FollowUp {
        set: "banks",
        signs: &[("l1tex__data_pipe_lsu_wavefronts%", 20)],
    },
    FollowUp {
        set: "local",
        signs: &[
            ("l1tex__data_pipe_lsu_wavefronts%", 20),
            ("lts__xbar2lts_cycles_active%", 15),
        ],
    },
    // Of this set, the first passes lack only the address pipe.
    FollowUp {
        set: "compute",
        signs: &[("sm__issue_active%", 30)],
    },
];

pub const SETS: [Set; 13] = [
    Set {
        name: DEFAULT,
        purpose: "which unit limits a kernel, what it wastes, and on which line",
        exact: "sm__inst_executed.sum sm__issue_active% sm__pipe_tensor_cycles_active% \
            sm__warps_active.avg.pct_of_peak_sustained_active dram__bytes_read.sum \
            dram__bytes_write.sum dram__throughput% lts__t_sectors.sum lts__t_sectors% \
            dram__bytes_read.sum|lts__t_sectors_aperture_sysmem.sum \
            lts__t_sectors_lookup_miss.sum l1tex__data_pipe_lsu_wavefronts% \
            l1tex__data_pipe_lsu_wavefronts.sum sm__pipe_fma_cycles_active% \
            sm__pipe_alu_cycles_active% sm__inst_executed_pipe_xu% lts__d_sectors% \
            lts__xbar2lts_cycles_active% lts__lts2xbar_cycles_active% lts__t_tag_requests% \
            sm__pipe_fp64_cycles_active% +sm__inst_executed_pipe_lsu%",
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
            +sm__inst_executed_pipe_lsu% sm__inst_executed_pipe_adu%",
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
    Set {
        name: "coalescing",
        purpose: "sectors for each request to global memory",
        exact: "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum \
            l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum \
            l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum \
            l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
        sampled: "",
    },
    Set {
        name: "banks",
        purpose: "bank conflicts in shared memory",
        exact: "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum \
            l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum \
            l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum \
            l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
        sampled: "",
    },
    Set {
        name: "local",
        purpose: "traffic to local memory, from arrays and spilled registers",
        exact: "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum \
            l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum \
            l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum \
            l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
        sampled: "",
    },
    Set {
        name: "atomics",
        purpose: "atomics in global memory, and how few addresses they go to",
        exact: "lts__d_atomic_input_cycles_active.sum lts__d_atomic_input_cycles_active.max \
            lts__d_atomic_input_cycles_active% \
            lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed",
        sampled: "",
    },
    Set {
        name: "divergence",
        purpose: "how many of a warp's threads take part in an instruction",
        exact: "sm__inst_executed.sum smsp__thread_inst_executed_pred_on.sum",
        sampled: "",
    },
    Set {
        name: "double",
        purpose: "double-precision arithmetic, and the pipe that converts floats for it",
        exact: "sm__inst_executed.sum sm__inst_executed_pipe_fp64.sum \
            sm__pipe_fp64_cycles_active% sm__inst_executed_pipe_xu%",
        sampled: "",
    },
    Set {
        name: STALLS,
        purpose: "what a kernel's warps wait for, by source line",
        exact: "",
        sampled: "",
    },
];

fn find_set(word: &str) -> Option<&'static Set> {
    SETS.iter().find(|set| set.name == word)
}

pub fn is_set(word: &str) -> bool {
    find_set(word).is_some()
}

impl Set {
    /// Whether the set can be collected in this mode.
    pub fn works_in(&self, mode: Mode) -> bool {
        mode == Mode::Exact || !self.sampled.is_empty()
    }
}

/// What the words of `--counters` ask for.
pub struct Wanted {
    pub requests: Vec<CounterRequest>,
    pub triggers: Vec<CounterTrigger>,
    pub stalls: StallSampling,
}

/// Reads the words of `--counters`. Whether a GPU has the metrics is not checked here.
pub fn wanted(words: &[String], mode: Mode) -> Result<Wanted> {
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
    for set in words.iter().filter_map(|word| find_set(word)) {
        if !set.works_in(mode) {
            bail!(
                "--counters: {} cannot be had with --counter-mode sampled. Leave that option out",
                set.name
            );
        }
        add_set(&mut requests, set, mode);
    }

    let mut triggers = Vec::new();
    let mut stalls = StallSampling::Off;
    if mode == Mode::Exact && words.iter().any(|word| word == DEFAULT) {
        triggers = complete_default(&mut requests);
        stalls = StallSampling::WhereSafe;
    }
    if words.iter().any(|word| word == STALLS) {
        stalls = StallSampling::On;
    }

    if requests.len() > MAX_COUNTERS {
        bail!(
            "--counters: that makes {} metrics, and a recording takes {MAX_COUNTERS}. Split them \
             over runs",
            requests.len()
        );
    }
    Ok(Wanted {
        requests,
        triggers,
        stalls,
    })
}

/// Adds the other sets that `default` has, and gives the triggers of those that it only may take.
/// They come last, so that a metric which has been asked for anyway waits for nothing.
fn complete_default(requests: &mut Vec<CounterRequest>) -> Vec<CounterTrigger> {
    for set in PARTS_OF_DEFAULT.into_iter().filter_map(find_set) {
        add_set(requests, set, Mode::Exact);
    }
    let mut triggers = Vec::new();
    for follow_up in FOLLOW_UPS {
        let first = requests.len();
        if let Some(set) = find_set(follow_up.set) {
            add_set(requests, set, Mode::Exact);
        }
        for &(sign, min_percent) in follow_up.signs {
            let name = sign.replace('%', OF_PEAK);
            let Some(position) = requests.iter().position(|request| request.name == name) else {
                continue;
            };
            triggers.extend((first..requests.len()).map(|request| CounterTrigger {
                request,
                counter: CounterId(position as u32),
                min_percent,
            }));
        }
    }
    triggers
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
    fn all_sets_fit_one_recording_and_one_that_is_named_waits_for_nothing() {
        let waiting = |words: &[String]| {
            let wanted = wanted(words, Mode::Exact).unwrap();
            let triggers = wanted.triggers.iter();
            let names = triggers.map(|trigger| wanted.requests[trigger.request].name.as_str());
            names.collect::<Vec<_>>().join(" ")
        };
        let by_default = waiting(&[DEFAULT.into()]);
        assert!(by_default.contains("bank_conflicts") && by_default.contains("mem_local"));
        assert!(!by_default.contains("mem_global"));
        assert_eq!(waiting(&SETS.map(|set| set.name.to_owned())), "");
    }

    #[test]
    fn a_metric_named_outright_loses_the_conditions_of_its_set() {
        const METRIC: &str = "lts__t_sectors_aperture_sysmem.sum";
        let alone = wanted(&["memory".into()], Mode::Exact).unwrap().requests;
        let named = wanted(&["memory".into(), METRIC.into()], Mode::Exact)
            .unwrap()
            .requests;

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
