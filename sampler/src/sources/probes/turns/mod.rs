//! `--every`: records in turns, and accounts for the time between them.
//!
//! To a probe, each turn is a recording of its own, on a connection of its own. To the trace, a
//! process goes on from turn to turn, and the time between two turns is a hole of the node.
//!
//! No thread is in charge of the turns. Whoever asks brings them up to date from the clock: the
//! main thread at each tick, the watcher before it wakes probes, and a connection when its probe
//! says hello. Each connection also ends its own [`Visit`].

mod correlations;
mod growth;
mod identity;
mod member;
mod visit;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use printable::counted;
use wire::ProcessId;
use wire::codes::{HoleCause, Level};
use wire::measure::Span;
use wire::record::Hole;

pub use self::identity::Caller;
use self::identity::Identity;
use self::member::Member;
pub use self::member::Recorded;
use self::visit::Turn;
pub use self::visit::Visit;
use crate::hub::Hub;
use crate::sources::schedule::Schedule;

/// How often the sleeping processes are looked at and get a checkpoint. A rotated file and a
/// snapshot wait for that.
const ACCOUNTING_PERIOD_NS: u64 = 1_000_000_000;

/// The turns of one recording.
pub struct Turns {
    hub: Arc<Hub>,
    schedule: Schedule,
    /// Whether only the processes of the sampler's command take part. Those are known because each
    /// calls the sampler as it starts.
    pub is_for_command: bool,
    /// This lock is taken before the hub's, and never after it.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The turn that is under way, or else the last one.
    latest: Option<Arc<Turn>>,
    /// The time up to which all lies in a turn or has been marked as not recorded.
    covered_ns: u64,
    /// The processes whose probes are asleep. Any other belongs to its visit.
    sleepers: HashMap<Identity, Member>,
    /// When the sleepers were last accounted for.
    accounted_ns: u64,
    has_met_process: bool,
    /// One in how many of the schedule's turns is taken, or 0 for all.
    spacing: u64,
    /// The number of turns so far, and their time up to the end of the latest.
    count: u64,
    recorded_ns: u64,
}

impl State {
    fn current(&self, now: u64) -> Option<&Arc<Turn>> {
        self.latest.as_ref().filter(|turn| now < turn.span.end)
    }

    fn latest_span(&self) -> Span {
        self.latest
            .as_ref()
            .map_or(Span::default(), |turn| turn.span)
    }

    fn recorded_seconds(&self, now: u64) -> f64 {
        let to_come_ns = self.latest_span().end.saturating_sub(now);
        self.recorded_ns.saturating_sub(to_come_ns) as f64 / 1e9
    }
}

/// The turns as they are at one moment.
struct Moment<'a> {
    state: MutexGuard<'a, State>,
    now: u64,
}

impl Turns {
    /// Begins the turns of a recording whose stream starts at `begin_ns`.
    pub fn new(
        hub: Arc<Hub>,
        schedule: Schedule,
        begin_ns: u64,
        is_for_command: bool,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            covered_ns: begin_ns,
            ..State::default()
        });
        Arc::new(Turns {
            hub,
            schedule,
            is_for_command,
            state,
        })
    }

    /// Locks the state, after starting a turn if one is due.
    fn lock(&self) -> Moment<'_> {
        let mut state = self.state.lock();
        let now = self.hub.clock.now();
        let next = self.schedule_of(&state).next(now);
        if state.current(now).is_none() && next.start <= now {
            self.start_turn(&mut state, Span::new(now, next.end));
        }
        Moment { state, now }
    }

    /// The turns that are taken, which are all unless a process has had too many.
    fn schedule_of(&self, state: &State) -> Schedule {
        let every_ns = self.schedule.every_ns.saturating_mul(state.spacing.max(1));
        Schedule {
            every_ns,
            ..self.schedule
        }
    }

    fn start_turn(&self, state: &mut State, span: Span) {
        self.cover(state, span.start);
        self.account_for_sleepers(state, span.start);
        for member in state.sleepers.values_mut() {
            member.expect_in_turn();
        }
        state.latest = Some(Arc::new(Turn::new(span)));
        state.covered_ns = span.end;
        state.count += 1;
        state.recorded_ns += span.duration();
    }

    /// Marks the time between turns up to `now`.
    fn cover(&self, state: &mut State, now: u64) {
        self.mark_between_turns(Span::new(state.covered_ns, now));
        state.covered_ns = state.covered_ns.max(now);
    }

    fn mark_between_turns(&self, span: Span) {
        if !span.is_empty() {
            self.hub.publish(not_recorded(ProcessId::NODE, span));
        }
    }

    /// Ends the sleeping processes that have gone, and says of the others that no records of theirs
    /// are on the way. The time up to `now` must be covered.
    fn account_for_sleepers(&self, state: &mut State, now: u64) {
        let latest = state.latest_span();
        state.accounted_ns = now;
        state.sleepers.retain(|_, member| {
            let is_there = member.is_there();
            if is_there {
                member.account(&self.hub, latest, now);
            } else {
                member.end(&self.hub);
            }
            is_there
        });
        // During a turn, the processes that take part are not among the sleepers.
        if state.current(now).is_none() {
            let spacings = state.sleepers.values().filter_map(|member| member.spacing);
            state.spacing = spacings.max().unwrap_or(1);
        }
    }

    /// Publishes what is known of the time that has passed. It must be called a few times a second.
    pub fn tick(&self) {
        let Moment { mut state, now } = self.lock();
        self.cover(&mut state, now);
        if now >= state.accounted_ns + ACCOUNTING_PERIOD_NS {
            self.account_for_sleepers(&mut state, now);
        }
    }

    /// Ends every process, once no connection is left. Returns the time at which the recording
    /// ends.
    pub fn close(&self) -> u64 {
        let mut state = self.state.lock();
        let now = self.hub.clock.now();
        self.cover(&mut state, now);
        self.account_for_sleepers(&mut state, now);
        for (_, member) in state.sleepers.drain() {
            member.end(&self.hub);
        }
        now
    }

    /// The time until the next turn, or `None` during one.
    pub fn until_next(&self) -> Option<Duration> {
        let Moment { state, now } = self.lock();
        if state.current(now).is_some() {
            return None;
        }
        Some(Duration::from_nanos(
            self.schedule_of(&state).next(now).start - now,
        ))
    }

    /// Whether the probe that sleeps at a socket of this name may belong to the recording.
    pub fn may_wake(&self, socket_name: &OsStr) -> bool {
        if !self.is_for_command {
            return true;
        }
        let pid = wire::probe::standby::pid_in(&socket_name.to_string_lossy());
        self.state
            .lock()
            .sleepers
            .values()
            .any(|member| Some(member.pid) == pid)
    }

    /// Lets a probe that has said hello into the turn. Returns `None` if it is to sleep instead.
    pub fn admit(self: &Arc<Self>, caller: &Caller) -> Option<Visit> {
        let newcomer = Member::new(caller);
        let Moment { mut state, now } = self.lock();
        let known = state.sleepers.remove(&newcomer.identity);
        // A program in a container may have the same pid as one of the command's.
        if self.is_for_command && known.is_none() && caller.standby_socket.is_some() {
            return None;
        }
        state.has_met_process = true;

        let earlier_spacing = known.as_ref().map_or(Some(1), |member| member.spacing);
        let mut member = newcomer.continuing(known);
        self.tell_of_growth(&member, earlier_spacing);
        let Some(turn) = state.current(now).filter(|_| member.spacing.is_some()) else {
            state.sleepers.insert(member.identity.clone(), member);
            return None;
        };
        member.account(&self.hub, turn.span, now);
        Some(Visit::new(self.clone(), turn.clone(), member))
    }

    /// Warns as a process begins to space the turns out, and as it is left out.
    fn tell_of_growth(&self, member: &Member, earlier_spacing: Option<u64>) {
        let text = match (earlier_spacing, member.spacing) {
            (Some(1), Some(2..)) => growth::SPACED_OUT,
            (Some(_), None) => growth::LEFT_OUT,
            _ => return,
        };
        self.hub
            .note(Level::WARNING, &format!("process {}: {text}", member.pid));
    }

    /// Takes back a process whose visit has ended.
    fn put_to_sleep(&self, mut member: Member) {
        let mut state = self.state.lock();
        // A probe that was slow to stop has missed the turns that came meanwhile.
        let meanwhile = Span::new(member.complete_ns, state.latest_span().start);
        if !meanwhile.is_empty() {
            member.account(&self.hub, meanwhile, meanwhile.end);
        }
        // After an `exec`, the new program can call before the old one's connection has ended.
        if member.identity == Identity::Gone || state.sleepers.contains_key(&member.identity) {
            member.end(&self.hub);
        } else {
            state.sleepers.insert(member.identity.clone(), member);
        }
    }

    /// Takes from the start of a turn the time in which its first probe was waking.
    fn start_late(&self, turn: &Turn, waking: Span) {
        let mut state = self.state.lock();
        self.mark_between_turns(waking);
        state.recorded_ns -= waking.duration();
        if waking == turn.span {
            state.count -= 1;
        }
    }

    /// Whether any probe has said hello, in a turn or between two.
    pub fn has_met_process(&self) -> bool {
        self.state.lock().has_met_process
    }

    /// Tells how much has been recorded, as in "11.8 s in 12 turns".
    pub fn describe_recorded(&self) -> String {
        let state = self.state.lock();
        format!(
            "{:.1} s in {}",
            state.recorded_seconds(self.hub.clock.now()),
            counted(state.count, "turn")
        )
    }

    /// Tells the turns in few words, for the status line.
    pub fn describe_briefly(&self) -> String {
        let until_next = self.until_next();
        let count = self.state.lock().count;
        match until_next {
            Some(time) => format!(
                "{}, next in {}",
                counted(count, "turn"),
                in_whole_seconds(time)
            ),
            None => format!("in turn {count}"),
        }
    }

    /// Gives the line for `sampler status`.
    pub fn describe(&self) -> String {
        let length = humantime::format_duration(Duration::from_nanos(self.schedule.turn_ns));
        let period = humantime::format_duration(Duration::from_nanos(self.schedule.every_ns));
        let outlook = match self.until_next() {
            Some(time) => format!("the next is in {}", in_whole_seconds(time)),
            None => "one is under way".to_owned(),
        };
        format!(
            "turns: {length} every {period}; {} so far, and {outlook}",
            self.describe_recorded()
        )
    }
}

fn not_recorded(process: ProcessId, span: Span) -> Hole {
    Hole {
        process,
        start_ns: span.start,
        end_ns: span.end,
        cause: HoleCause::NOT_RECORDED,
        events: 0,
    }
}

/// Writes a time, rounded up to seconds.
fn in_whole_seconds(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs_f64().ceil() as u64)).to_string()
}
