//! Gives each sensor its turns, so that none can hold up another.
//!
//! A thread per sensor would spend more on waking than on reading. Instead one reader works through what is due,
//! cheapest first, and whenever it has been inside one sensor for [`TIMEOUT`] another reader takes over the rest.
//! A sensor is out of the pool while it is read, so one that hangs ties up one thread and is never asked twice.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use wire::codes::Level;

use crate::Output;
use crate::hub::Hub;
use crate::sensor::{Sensor, Turn};

const TIMEOUT: Duration = Duration::from_millis(4);
const MIN_INTERVAL: Duration = Duration::from_millis(1);
/// A sensor is slowed down until it is being read for at most one part in this many of the time.
const DUTY: u32 = 10;
/// A sensor that is over its allowance is still read once in this many ticks.
const MAX_THRIFT: u128 = 16;
const REVIEW_EVERY: Duration = Duration::from_millis(500);
/// After this long in one reading, the trace gets a note. Initialising NVML alone can take seconds.
const HUNG: Duration = Duration::from_secs(10);

pub struct Pool {
    hub: Hub,
    interval: Duration,
    began: Instant,
    state: Mutex<State>,
    wake_reader: Condvar,
    wake_clock: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<Job>,
    due: VecDeque<Job>,
    /// Every sensor by name, with the start of the reading that it is in, until that has been reported as hung.
    names: HashMap<String, Option<Instant>>,
    last_taken: Option<Instant>,
    busy_readers: usize,
    idle_readers: usize,
    stopped: bool,
}

struct Job {
    sensor: Sensor,
    next_tick: u64,
    /// The latest readings' durations. The least of them is the sensor's own; the rest may be the scheduler's.
    costs: [Duration; 4],
}

impl Job {
    fn cost(&self) -> Duration {
        self.costs.into_iter().min().unwrap_or_default()
    }

    /// Ticks between turns. Slowing down goes by doubling, so that the declared pace seldom changes.
    fn stride(&self, interval: Duration) -> u32 {
        let ticks = |time: Duration| time.as_nanos().div_ceil(interval.as_nanos()).clamp(1, 1 << 20) as u32;
        let allowed = self.cost().as_nanos().div_ceil(self.sensor.allowance.as_nanos()).min(MAX_THRIFT) as u32;
        ticks(self.sensor.least_period).max(ticks(self.cost() * DUTY).max(allowed).next_power_of_two())
    }
}

impl State {
    fn set_reading(&mut self, job: &Job, began: Option<Instant>) {
        if let Some(since) = self.names.get_mut(&job.sensor.name) {
            *since = began;
        }
    }

    fn add(&mut self, sensors: Vec<Sensor>) {
        for sensor in sensors {
            if !self.names.contains_key(&sensor.name) {
                self.names.insert(sensor.name.clone(), None);
                self.due.push_back(Job { sensor, next_tick: 0, costs: Default::default() });
            }
        }
    }
}

impl Pool {
    pub fn start(hub: Hub, interval: Duration, sensors: Vec<Sensor>) -> Arc<Pool> {
        let mut state = State::default();
        state.add(sensors);
        let pool = Arc::new(Pool {
            hub,
            interval: interval.max(MIN_INTERVAL),
            began: Instant::now(),
            state: Mutex::new(state),
            wake_reader: Condvar::new(),
            wake_clock: Condvar::new(),
        });
        if let Err(error) = pool.spawn("sensor clock", Pool::keep_time) {
            pool.hub
                .emit(Output::Note(Level::WARNING, format!("No sensors are recorded: no thread starts ({error}).")));
            pool.hub.emit(Output::Discovered);
        }
        pool
    }

    pub fn stop(&self) {
        self.lock().stopped = true;
        self.wake_clock.notify_all();
        self.wake_reader.notify_all();
        self.hub.close();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(self: &Arc<Self>, name: &str, work: fn(Arc<Pool>)) -> std::io::Result<()> {
        let pool = Arc::clone(self);
        std::thread::Builder::new().name(name.to_owned()).spawn(move || work(pool)).map(drop)
    }

    fn tick(&self) -> u64 {
        (self.began.elapsed().as_nanos() / self.interval.as_nanos()) as u64
    }

    fn keep_time(self: Arc<Self>) {
        let mut reviewed = Instant::now();
        let mut state = self.lock();
        while !state.stopped {
            if reviewed.elapsed() >= REVIEW_EVERY {
                reviewed = Instant::now();
                self.report_hung(&mut state);
                self.hub.review();
            }
            let tick = self.tick();
            let State { waiting, due, .. } = &mut *state;
            due.extend(waiting.extract_if(.., |job| job.next_tick <= tick));
            due.make_contiguous().sort_by_key(|job| job.cost() > TIMEOUT / 4);

            let next_tick = Duration::from_nanos((self.interval.as_nanos() as u64).saturating_mul(tick + 1));
            let mut pause = next_tick.saturating_sub(self.began.elapsed()).min(REVIEW_EVERY);
            if !state.due.is_empty() {
                pause = pause.min(TIMEOUT);
                if state.busy_readers == 0 || state.last_taken.is_none_or(|taken| taken.elapsed() >= TIMEOUT) {
                    self.call_reader(&mut state);
                }
            }
            state = self.wake_clock.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn call_reader(self: &Arc<Self>, state: &mut State) {
        if state.idle_readers > 0 {
            self.wake_reader.notify_one();
        } else if self.spawn("sensors", Pool::read).is_ok() {
            state.idle_readers += 1;
        }
    }

    fn report_hung(&self, state: &mut State) {
        for (name, since) in &mut state.names {
            if since.take_if(|since| since.elapsed() >= HUNG).is_some() {
                let text = format!("Reading {name} has hung for {} s. The other sensors go on.", HUNG.as_secs());
                self.hub.emit(Output::Note(Level::WARNING, text));
            }
        }
    }

    fn read(self: Arc<Self>) {
        let mut state = self.lock();
        while !state.stopped {
            if let Some(job) = state.due.pop_front() {
                state = self.take_turn(state, job);
            } else {
                self.hub.flush();
                if state.idle_readers > 2 {
                    break;
                }
                state = self.wake_reader.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
        state.idle_readers -= 1;
    }

    fn take_turn<'a>(&'a self, mut state: MutexGuard<'a, State>, mut job: Job) -> MutexGuard<'a, State> {
        let began = Instant::now();
        state.last_taken = Some(began);
        state.idle_readers -= 1;
        state.busy_readers += 1;
        state.set_reading(&job, Some(began));
        drop(state);

        let stride = job.stride(self.interval);
        let period = self.interval.saturating_mul(stride);
        let mut turn = Turn { hub: &self.hub, period, found: Vec::new(), retire: false };
        job.next_tick = self.tick() + u64::from(stride);
        (job.sensor.read)(&mut turn);
        job.costs.rotate_right(1);
        job.costs[0] = began.elapsed();

        let mut state = self.lock();
        state.busy_readers -= 1;
        state.idle_readers += 1;
        if turn.retire {
            state.names.remove(&job.sensor.name);
        } else {
            state.set_reading(&job, None);
            state.waiting.push(job);
        }
        if !turn.found.is_empty() {
            state.add(turn.found);
            self.wake_clock.notify_one();
        }
        state
    }
}
