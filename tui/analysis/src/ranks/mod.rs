//! Compares the ranks of a job: who waits for whom, by how much, in which steps, and why.
//!
//! Ranks **meet** where none can go on before all have come: in a collective kernel, or in a wait on
//! the host. They leave a meeting together, so the one that came last spent the least time in it,
//! and what each of the others spent beyond that was waiting. `docs/ranks.md` has the limits.
//!
//! Each module uses only those before it in this list:
//!
//! | Modules | Job |
//! |---|---|
//! | `peers`, `stretches` | The processes to compare, and the pieces of time that are read at once |
//! | `activity` | What one process did in a stretch |
//! | `meeting`, `collectives`, `exchange_shares`, `host_waits` | Finding the meetings |
//! | `tally`, `cause` | Adding them up by step, and finding what a late rank does more of |
//! | `compare`, `table` | Putting those together, and showing the result |
//! | `skew` | Matching the clocks of nodes by their meetings |

mod activity;
mod cause;
mod collectives;
mod compare;
mod exchange_shares;
mod host_waits;
mod meeting;
mod peers;
mod skew;
mod stretches;
mod table;
mod tally;

pub use self::cause::{Cause, SlowClock};
pub use self::compare::{Comparison, Effort, Rank, Ranks};
pub use self::peers::Peer;
pub use self::skew::align;
pub use self::table::{LateStepTable, RankTable};
pub use self::tally::{LateStep, Standing, Wait};
