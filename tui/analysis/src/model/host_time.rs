//! Divides the host time of excerpts among activities and stacks.
//!
//! Calls have their own stacks. The code between them is known only from samples, and most of its
//! stretches are too short to have one. So stretches of about the same length between the same two
//! calls pool their samples, and each is taken to be made up like the pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use trace::{Excerpt, HostCall, Names, Replay, Sampled, Span, StackId};

use super::activity::{Activity, Classifier};
use super::pace;
use super::share::{MIN_PACED_SHARE, Mix, Piece, Share};

/// Code between two calls that is over sooner is part of the cost of launching.
const MIN_CODE_NS: u64 = 100_000;

/// So is a library's code up to this length, if it leads to a launch from the same line.
const MAX_DISPATCH_NS: u64 = 1_000_000;

/// A stretch of this length has enough samples of its own. More than this without any means that
/// its thread was not sampled.
const WELL_SAMPLED_NS: u64 = 25_000_000;

/// What the host time of one excerpt was spent on.
pub struct HostTime {
    /// In the order of their calls.
    pub(super) pieces: Vec<Piece>,
    /// The mixes of all excerpts.
    pub(super) mixes: Arc<[Mix]>,
    /// What each call is part of.
    pub call_activities: Vec<Activity>,
    /// The calls that follow a sleep until a set time.
    paced_calls: Vec<usize>,
}

impl HostTime {
    /// Labels the host time of each excerpt. `period_ns` is that of the steps, if they keep a pace.
    pub(super) fn of_all(
        excerpts: &[Excerpt],
        names: &Names,
        period_ns: Option<u64>,
    ) -> Vec<HostTime> {
        let mut labeller = Labeller {
            classifier: Classifier::new(names),
            mixes: Vec::new(),
            single: FxHashMap::default(),
            pools: FxHashMap::default(),
            pool_mixes: FxHashMap::default(),
        };
        for excerpt in excerpts {
            labeller.fill_pools(excerpt);
        }
        let mut hosts: Vec<HostTime> = excerpts.iter().map(|own| labeller.label(own)).collect();

        let pieces: Vec<&[Piece]> = hosts.iter().map(|host| &host.pieces[..]).collect();
        pace::relabel(&mut labeller.mixes, excerpts, &pieces, names, period_ns);
        let mixes: Arc<[Mix]> = labeller.mixes.into();
        for host in &mut hosts {
            host.mixes = mixes.clone();
            let paced = host.fractions(|share| share.activity == Activity::KeepingPace);
            for piece in &host.pieces {
                if paced[piece.mix as usize] >= MIN_PACED_SHARE {
                    host.paced_calls.push(piece.call as usize);
                }
            }
        }
        hosts
    }

    /// The `wanted` fraction of each mix.
    pub(super) fn fractions(&self, wanted: impl Fn(&Share) -> bool) -> Vec<f64> {
        let mut fractions = Vec::with_capacity(self.mixes.len());
        for mix in self.mixes.iter() {
            let own = mix.iter().filter(|(share, _)| wanted(share));
            fractions.push(own.map(|(_, fraction)| fraction).sum());
        }
        fractions
    }

    /// Takes the `wanted` time out of a replay. Launches stay, and cost the host nothing. Any other
    /// call goes with its wait and its work.
    pub fn remove(&self, replay: &mut Replay<'_>, wanted: impl Fn(&Share) -> bool) {
        let fractions = self.fractions(wanted);
        for piece in &self.pieces {
            let fraction = fractions[piece.mix as usize];
            if fraction <= 0.0 {
                continue;
            }
            let call = piece.call as usize;
            let ns = (piece.ns as f64 * fraction) as u64;
            if !piece.is_call {
                replay.shorten_before(call, ns);
            } else if self.call_activities[call] == Activity::Launching {
                replay.shorten_call(call, ns);
            } else {
                replay.remove_call(call);
            }
        }
    }

    pub(super) fn keeps_pace(&self) -> bool {
        !self.paced_calls.is_empty()
    }

    pub(super) fn keep_pace(&self, replay: &mut Replay<'_>) {
        for &call in &self.paced_calls {
            replay.keep_time(call);
        }
    }
}

/// Which stretches share their samples.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PoolKey {
    /// The lengths in a pool are within a factor of four.
    length_class: u32,
    /// The stacks of the calls on either side, or `None` for the pool of all with that length.
    sides: Option<[Option<StackId>; 2]>,
}

impl PoolKey {
    /// The pools of the code before the call at `position`, the closer one first.
    fn both(excerpt: &Excerpt, position: usize) -> [PoolKey; 2] {
        let call = &excerpt.calls[position];
        let earlier = position
            .checked_sub(1)
            .and_then(|at| excerpt.calls[at].stack);
        let length_class = call.before.duration().max(1).ilog2() / 2;
        [Some([earlier, call.stack]), None].map(|sides| PoolKey {
            length_class,
            sides,
        })
    }
}

/// The time of samples, by what they found.
type Pool = BTreeMap<Share, f64>;

struct Labeller<'a> {
    classifier: Classifier<'a>,
    mixes: Vec<Mix>,
    /// The mixes that have one share.
    single: FxHashMap<Share, u32>,
    pools: FxHashMap<PoolKey, Pool>,
    pool_mixes: FxHashMap<PoolKey, u32>,
}

impl Labeller<'_> {
    fn fill_pools(&mut self, excerpt: &Excerpt) {
        for sampled in &excerpt.samples {
            let call = &excerpt.calls[sampled.call];
            if (MIN_CODE_NS..WELL_SAMPLED_NS).contains(&call.before.duration()) {
                let share = self.share_of_sample(sampled, call);
                for key in PoolKey::both(excerpt, sampled.call) {
                    let pool = self.pools.entry(key).or_default();
                    *pool.entry(share).or_default() += sampled.share.ns as f64;
                }
            }
        }
    }

    fn share_of_sample(&mut self, sampled: &Sampled, call: &HostCall) -> Share {
        let activity = self.classifier.of_sample(&sampled.share);
        let Some(id) = sampled.share.stack else {
            return match activity {
                Activity::HostCode => self.share_before(call),
                _ => share_before_stack(activity, call),
            };
        };
        let mut share = Share {
            activity,
            stack: Some(id),
            is_before_stack: false,
        };
        if activity == Activity::HostCode {
            if self.prepares_load(call) {
                share.activity = Activity::Compiling;
            } else if self.dispatches(id, call) {
                share.activity = Activity::Launching;
            }
        }
        share
    }

    /// Whether the code before a call is taken to compile what the call then loads.
    fn prepares_load(&self, call: &HostCall) -> bool {
        self.classifier.loads_code(call)
    }

    /// Whether a sample's `stack` shows a line on its way to launch with `call`.
    fn dispatches(&self, stack: StackId, call: &HostCall) -> bool {
        let names = self.classifier.names;
        let location = names.stack(stack).location_id();
        call.before.duration() < MAX_DISPATCH_NS
            && call
                .stack
                .is_some_and(|own| names.stack(own).location_id() == location)
    }

    /// What the code before a call is taken to be where no stack shows it.
    fn share_before(&mut self, call: &HostCall) -> Share {
        let activity = match self.classifier.of_call(call) {
            task @ (Activity::Compiling | Activity::SavingFiles) => task,
            _ if call.before.duration() < MIN_CODE_NS => Activity::Launching,
            _ => Activity::HostCode,
        };
        share_before_stack(activity, call)
    }

    fn label(&mut self, excerpt: &Excerpt) -> HostTime {
        let mut host = HostTime {
            pieces: Vec::with_capacity(2 * excerpt.calls.len()),
            mixes: Arc::default(),
            call_activities: Vec::with_capacity(excerpt.calls.len()),
            paced_calls: Vec::new(),
        };
        let mut samples = &excerpt.samples[..];
        for (position, call) in excerpt.calls.iter().enumerate() {
            let count = samples
                .iter()
                .take_while(|own| own.call == position)
                .count();
            let (own_samples, later) = samples.split_at(count);
            samples = later;
            let mut add = |is_call: bool, mix: u32, span: Span, ns: u64| {
                host.pieces.push(Piece {
                    call: position as u32,
                    is_call,
                    mix,
                    ns,
                    idle_ns: excerpt.idle_ns(span.clip(excerpt.span)).min(ns),
                });
            };

            let mix = self.mix_before(excerpt, position, own_samples);
            let code_ns = call.before.duration() - call.stalled_before_ns;
            add(false, mix, call.before, code_ns);

            let activity = self.classifier.of_call(call);
            let mut own_ns = call.own_ns().saturating_sub(call.stalled_ns);
            if activity == Activity::Launching && call.loading_ns > 0 {
                let loading_ns = call.loading_ns.min(own_ns);
                let mix = self.mix_of_call(Activity::Compiling, call);
                add(true, mix, call.span, loading_ns);
                own_ns -= loading_ns;
            }
            add(true, self.mix_of_call(activity, call), call.span, own_ns);
            host.call_activities.push(activity);
        }
        host
    }

    fn mix_of_call(&mut self, activity: Activity, call: &HostCall) -> u32 {
        self.single_mix(Share {
            activity,
            stack: call.stack,
            is_before_stack: false,
        })
    }

    fn mix_before(&mut self, excerpt: &Excerpt, position: usize, samples: &[Sampled]) -> u32 {
        let call = &excerpt.calls[position];
        let ns = call.before.duration();
        if ns >= WELL_SAMPLED_NS {
            return self.own_mix(call, samples);
        }
        if ns >= MIN_CODE_NS {
            for key in PoolKey::both(excerpt, position) {
                if let Some(pool) = self.pools.remove(&key) {
                    let mix = self.add_mix(pool);
                    self.pool_mixes.insert(key, mix);
                }
                if let Some(&mix) = self.pool_mixes.get(&key) {
                    return mix;
                }
            }
        }
        let share = self.share_before(call);
        self.single_mix(share)
    }

    fn own_mix(&mut self, call: &HostCall, samples: &[Sampled]) -> u32 {
        let mut pool = Pool::new();
        let mut unsampled_ns = call.before.duration();
        for sampled in samples {
            let share = self.share_of_sample(sampled, call);
            *pool.entry(share).or_default() += sampled.share.ns as f64;
            unsampled_ns = unsampled_ns.saturating_sub(sampled.share.ns);
        }
        if unsampled_ns >= WELL_SAMPLED_NS {
            // A server starts a thread for each request, and is not slow while it has none.
            let share = if call.is_of_new_thread() {
                share_before_stack(Activity::AwaitingRequest, call)
            } else {
                self.share_before(call)
            };
            *pool.entry(share).or_default() += unsampled_ns as f64;
        }
        self.add_mix(pool)
    }

    fn single_mix(&mut self, share: Share) -> u32 {
        *self.single.entry(share).or_insert_with(|| {
            self.mixes.push(vec![(share, 1.0)]);
            self.mixes.len() as u32 - 1
        })
    }

    fn add_mix(&mut self, pool: Pool) -> u32 {
        let all_ns = pool.values().sum::<f64>().max(1.0);
        let fractions = pool.into_iter().map(|(share, ns)| (share, ns / all_ns));
        self.mixes.push(fractions.collect());
        self.mixes.len() as u32 - 1
    }
}

fn share_before_stack(activity: Activity, call: &HostCall) -> Share {
    Share {
        activity,
        stack: call.stack,
        is_before_stack: true,
    }
}
