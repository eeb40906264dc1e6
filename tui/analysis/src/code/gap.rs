//! Says where the time of one gap went.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use trace::{ByCause, Cause, Doing, Job, LocationId, Role, Span, Stack, Total, View, Window};
use wire::DeviceId;

/// The time of a gap that one location took in one way.
#[derive(Clone, Debug)]
pub struct GapShare {
    /// The costliest of the stacks with that location. It is `None` for samples that found a
    /// thread's state but not its stack.
    pub stack: Option<Arc<Stack>>,
    /// The call, or the thread's state. [`words::doing`](super::words::doing) writes it.
    pub doing: Doing,
    pub role: Role,
    pub ns: u64,
    /// How many samples the time rests on. It is 0 for time in calls, which is measured.
    pub samples: u64,
}

/// Where the time of a gap went.
#[derive(Clone, Debug, Default)]
pub struct GapTime {
    pub causes: ByCause,
    /// The parts of the `host` time, most first.
    pub shares: Vec<GapShare>,
    /// The rest of the `host` time, which no call covers and in which no sample was taken.
    pub unattributed_ns: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct ShareKey {
    location: Option<LocationId>,
    doing: Doing,
    role: Role,
}

impl GapTime {
    /// Explains a device's idle time in `span`, which may also hold several gaps or part of one.
    /// This reads the span's events. The result is `None` if the job was cancelled.
    pub fn new(view: &View, device: DeviceId, span: Span, job: &Job) -> Option<GapTime> {
        let window = Window {
            from: Some(span.start),
            to: Some(span.end),
        };
        let totals = view.try_totals(window, job)?;
        let Some(device) = totals.devices.get(&device) else {
            return Some(GapTime::default());
        };

        let names = view.names();
        let mut shares = Vec::<GapShare>::new();
        let mut indices = HashMap::new();
        // The costliest stack comes first, and so stands for its location.
        for share in device.idle_by_stack() {
            let stack = share.stack.map(|stack| names.stack(stack));
            let key = ShareKey {
                location: stack.map(|stack| stack.location_id()),
                doing: share.doing,
                role: share.role,
            };
            let index = *indices.entry(key).or_insert(shares.len());
            if let Some(known) = shares.get_mut(index) {
                known.ns += share.ns;
                known.samples = known.samples.saturating_add(share.samples);
            } else {
                shares.push(GapShare {
                    stack: stack.cloned(),
                    doing: share.doing,
                    role: share.role,
                    ns: share.ns,
                    samples: share.samples,
                });
            }
        }
        shares.sort_by_key(|share| Reverse(share.ns));

        let causes = device.idle.causes;
        let attributed_ns = shares.iter().map(|share| share.ns).total();
        Some(GapTime {
            causes,
            shares,
            unattributed_ns: causes[Cause::Host].saturating_sub(attributed_ns),
        })
    }
}
