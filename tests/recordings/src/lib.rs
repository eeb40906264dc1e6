//! Real runs on an H200, as CUPTI reported them and in its order of arrival. `data/README.md`
//! describes each.

mod counters;
mod decoded;
mod dynamic;
mod rows;
mod trace;
pub mod variations;

pub use counters::with_counter_samples;
pub use decoded::{Decoded, Resolved};
pub use dynamic::DynamicRun;
pub use rows::{Row, RowKind, parse_rows, rows, table};
pub use trace::{Recording, load};

/// Figures of a recording that were computed from its text, independently of this project's code.
pub struct Totals {
    pub name: &'static str,
    pub kernels: u64,
    pub kernel_ns: u64,
    pub busy_ns: u64,
    /// From the first GPU event's start to the last one's end.
    pub span_ns: u64,
}

const fn totals(
    name: &'static str,
    kernels: u64,
    kernel_ns: u64,
    busy_ns: u64,
    span_ns: u64,
) -> Totals {
    Totals {
        name,
        kernels,
        kernel_ns,
        busy_ns,
        span_ns,
    }
}

pub const ALL: [Totals; 6] = [
    totals("resnet", 45_725, 127_578_206, 139_060_177, 1_965_495_290),
    totals("decode", 38_911, 94_858_192, 95_104_281, 2_233_979_966),
    totals("train", 38_154, 978_049_936, 1_250_827_547, 2_872_837_646),
    totals("gaps", 4_002, 202_795_490, 202_798_178, 503_722_819),
    totals("graph", 20_001, 18_895_395, 18_894_947, 32_275_049),
    totals("traffic", 7_699, 474_596_351, 475_073_184, 501_047_506),
];
