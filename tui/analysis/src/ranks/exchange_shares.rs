//! Estimates from samples how much of a pause a rank spent in a call that exchanges data.
//!
//! Most pauses have only a sample or two. So the samples of a rank's pauses before one launch are
//! pooled, among pauses of about the same length.

use rustc_hash::FxHashMap;

use super::activity::{Launch, Samples};

/// A pause with this many samples is judged by its own.
const ENOUGH_SAMPLES: u32 = 10;

/// A length of time that is known only roughly.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub ns: u64,
    /// Its standard error.
    pub error_ns: u64,
}

/// The samples of one rank's pauses before one launch, by the logarithm of their length.
pub(super) struct ExchangeShares(FxHashMap<u32, Samples>);

impl ExchangeShares {
    pub fn new<'a>(launches: impl Iterator<Item = &'a Launch>) -> Self {
        let mut pools = FxHashMap::<u32, Samples>::default();
        for launch in launches.filter(|launch| launch.samples.all > 0) {
            let pool = pools.entry(pool_of(launch)).or_default();
            *pool = pool.plus(launch.samples);
        }
        ExchangeShares(pools)
    }

    /// The share of all the samples that found the rank in an exchange.
    pub fn overall(&self) -> f64 {
        let all = self.0.values().copied().reduce(Samples::plus);
        all.map_or(0.0, Samples::share)
    }

    /// The part of a launch's pause that was spent in an exchange. Without samples, it may be all.
    pub fn time_in_exchange(&self, launch: &Launch) -> Option<Estimate> {
        let pause_ns = launch.pause_ns?;
        let Some(samples) = self.samples_for(launch) else {
            return Some(Estimate {
                ns: pause_ns,
                error_ns: 0,
            });
        };
        let share = samples.share();
        let count = f64::from(samples.all);
        // Even samples that all agree leave room for one that does not.
        let error = (share * (1.0 - share) / count + 1.0 / (count * count)).sqrt();
        Some(Estimate {
            ns: (pause_ns as f64 * share) as u64,
            error_ns: (pause_ns as f64 * error) as u64,
        })
    }

    /// Whether the rank is seen in an exchange in pauses like that of `launch`.
    pub fn is_seen_in_exchange(&self, launch: &Launch) -> bool {
        self.samples_for(launch)
            .is_some_and(|samples| samples.in_exchange > 0)
    }

    fn samples_for(&self, launch: &Launch) -> Option<Samples> {
        if launch.samples.all >= ENOUGH_SAMPLES {
            Some(launch.samples)
        } else {
            self.0.get(&pool_of(launch)).copied()
        }
    }
}

fn pool_of(launch: &Launch) -> u32 {
    launch.pause_ns.and_then(u64::checked_ilog2).unwrap_or(0)
}
