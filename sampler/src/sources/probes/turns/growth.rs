//! Bounds what turns add to a service's memory.
//!
//! CUPTI leaks a little each time that it is started and finalized. So the turns get rarer as a
//! process has had more of them, and in the end leave it out.

use cupti::finalize::MAX_FINALIZATIONS;

/// How many turns a process has at the period that the user chose.
const TURNS_AT_FULL_RATE: u32 = 72;

/// After those, the period doubles each time that it has had this many more.
const TURNS_A_DOUBLING: u32 = 7;

/// What the user is told about a process that spaces the turns out.
pub const SPACED_OUT: &str = "CUPTI leaks a little in each turn, so from now on turns get \
    rarer, to keep the process from growing by 64 MiB. Restart the process to have them all again";

/// What the user is told about a process that is left out.
pub const LEFT_OUT: &str = "it is left out of all further turns, as CUPTI's leak would make the \
    process grow by 64 MiB. Restart the process to record it again";

/// One in how many turns a process can bear, after CUPTI has been taken out of it this often. It
/// is `None` if it can bear no more.
pub fn spacing(finalizations: u32) -> Option<u64> {
    if finalizations >= MAX_FINALIZATIONS {
        return None;
    }
    let doublings = finalizations
        .saturating_sub(TURNS_AT_FULL_RATE)
        .div_ceil(TURNS_A_DOUBLING);
    Some(1 << doublings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_a_minute_lasts_ten_days_and_stays_under_64_mib() {
        let spacings: Vec<u64> = (0..).map_while(spacing).collect();
        assert!(spacings.len() * (384 << 10) < 64 << 20);
        assert!(spacings.is_sorted());
        assert_eq!(spacings[72], 1);
        assert_eq!(spacings[73], 2);
        assert!(spacings.iter().sum::<u64>() > 10 * 24 * 60);
    }
}
