//! Bounds what turns add to a service's memory.
//!
//! Each time that CUPTI is started and finalized, it leaks 75 to 105 KiB, whatever it was asked to
//! record. So the turns get rarer as a process has had more of them, and in the end leave it out.

/// What one turn is taken to add. It is above the leak, as the heap also fragments.
const BYTES_A_TURN: u64 = 256 << 10;

/// A process takes part in no turn once it is taken to have grown by this much.
const MAX_GROWTH_BYTES: u64 = 56 << 20;

/// How many turns a process has at the period that the user chose.
const TURNS_AT_FULL_RATE: u32 = 112;

/// After those, the period doubles each time that it has had this many more.
const TURNS_A_DOUBLING: u32 = 12;

/// What the user is told about a process that spaces the turns out.
pub const SPACED_OUT: &str = "CUPTI leaks about 0.1 MiB in each turn, so from now on turns get \
    rarer, to keep it from growing by 64 MiB. Restart it to have them all again";

/// What the user is told about a process that is left out.
pub const LEFT_OUT: &str = "it is left out of all further turns, as CUPTI's leak would make it grow \
    by 64 MiB. Restart it to record it again";

/// One in how many turns a process can bear, after CUPTI has been taken out of it this often. It
/// is `None` if it can bear no more.
pub fn spacing(finalizations: u32) -> Option<u64> {
    if u64::from(finalizations) * BYTES_A_TURN >= MAX_GROWTH_BYTES {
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
        assert!(spacings.len() as u64 * BYTES_A_TURN < 64 << 20);
        assert!(spacings.is_sorted());
        assert_eq!(spacings[112], 1);
        assert_eq!(spacings[113], 2);
        assert!(spacings.iter().sum::<u64>() > 10 * 24 * 60);
    }
}
