//! Polls each sensor at its interval, so that none can hold up another.
//!
//! A thread per sensor would spend more on waking than on reading. Instead one reader thread works
//! through what is due, cheapest first, and whenever it has been inside one sensor for
//! [`HANDOVER_TIMEOUT`] another reader takes over the rest. A sensor is out of the pool while it is
//! read, so one that hangs ties up one thread and is never asked twice.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use wire::codes::Level;

use crate::output::Output;
use crate::publisher::Publisher;
use crate::sensor::{Poll, Sensor};

/// The time in one sensor after which another reader takes over the sensors that are due.
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(4);

/// The time in one sensor after which the trace gets a note. Starting NVML alone can take seconds.
const HANG_TIMEOUT: Duration = Duration::from_secs(10);

/// The time between checks for sensors that hang or have fallen silent.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// A sensor is slowed down until its period is at least this many times what a poll takes.
const MIN_PERIOD_PER_COST: u32 = 10;

/// A sensor that is over its time budget is still polled once in this many ticks.
const MAX_BUDGET_STRIDE: u128 = 16;

const MAX_IDLE_READERS: usize = 2;

/// The threads that poll the sensors: a timer, and as many readers as hanging sensors require.
pub struct Pool {
    publisher: Publisher,
    /// The length of a tick.
    interval: Duration,
    began: Instant,
    state: Mutex<PoolState>,
    wake_reader: Condvar,
    wake_timer: Condvar,
}

#[derive(Default)]
struct PoolState {
    waiting: Vec<Job>,
    due: VecDeque<Job>,
    /// Every sensor by name. One that is being polled has the start of that poll, until it has
    /// been reported as hung.
    poll_starts: HashMap<String, Option<Instant>>,
    /// The last time at which a reader took a job.
    last_taken: Option<Instant>,
    busy_readers: usize,
    idle_readers: usize,
    stopped: bool,
}

/// A sensor with its schedule.
struct Job {
    sensor: Sensor,
    next_tick: u64,
    /// The durations of the latest polls.
    costs: [Duration; 4],
}

impl Job {
    /// The time that a poll takes. Anything above the shortest may be the scheduler's doing.
    fn cost(&self) -> Duration {
        self.costs.into_iter().min().unwrap_or_default()
    }

    /// The number of ticks between polls.
    fn stride(&self, interval: Duration) -> u32 {
        let cost = self.cost();
        let for_cost = ticks_in(cost * MIN_PERIOD_PER_COST, interval);
        let budgets = cost.as_nanos().div_ceil(self.sensor.time_budget.as_nanos());
        let for_budget = budgets.min(MAX_BUDGET_STRIDE) as u32;

        // Slowing down goes by doubling, so that the declared interval seldom changes.
        let slowed = for_cost.max(for_budget).next_power_of_two();
        slowed.max(ticks_in(self.sensor.min_period, interval))
    }
}

fn ticks_in(time: Duration, interval: Duration) -> u32 {
    time.as_nanos()
        .div_ceil(interval.as_nanos())
        .clamp(1, 1 << 20) as u32
}

impl PoolState {
    fn set_poll_start(&mut self, job: &Job, began: Option<Instant>) {
        if let Some(start) = self.poll_starts.get_mut(&job.sensor.name) {
            *start = began;
        }
    }

    /// Adds the sensors whose names are new. They are due at once.
    fn add(&mut self, sensors: Vec<Sensor>) {
        for sensor in sensors {
            if !self.poll_starts.contains_key(&sensor.name) {
                self.poll_starts.insert(sensor.name.clone(), None);
                self.due.push_back(Job {
                    sensor,
                    next_tick: 0,
                    costs: Default::default(),
                });
            }
        }
    }

    /// Queues the jobs whose tick has come, with the expensive ones last.
    fn queue_due_jobs(&mut self, tick: u64) {
        self.due
            .extend(self.waiting.extract_if(.., |job| job.next_tick <= tick));
        self.due
            .make_contiguous()
            .sort_by_key(|job| job.cost() > HANDOVER_TIMEOUT / 4);
    }

    /// Whether no reader is working through the queue, because all are idle or stuck.
    fn needs_reader(&self) -> bool {
        self.busy_readers == 0
            || self
                .last_taken
                .is_none_or(|taken| taken.elapsed() >= HANDOVER_TIMEOUT)
    }
}

impl Pool {
    pub fn start(publisher: Publisher, interval: Duration, sensors: Vec<Sensor>) -> Arc<Pool> {
        let mut state = PoolState::default();
        state.add(sensors);
        let pool = Arc::new(Pool {
            publisher,
            interval: interval.max(MIN_INTERVAL),
            began: Instant::now(),
            state: Mutex::new(state),
            wake_reader: Condvar::new(),
            wake_timer: Condvar::new(),
        });

        if let Err(error) = pool.spawn("sensor clock", Pool::run_timer) {
            let text = format!("No sensors are recorded: no thread starts ({error}).");
            pool.publisher.emit(Output::Note(Level::WARNING, text));
            pool.publisher.emit(Output::Discovered);
        }
        pool
    }

    pub fn stop(&self) {
        self.lock().stopped = true;
        self.wake_timer.notify_all();
        self.wake_reader.notify_all();
        self.publisher.close();
    }

    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(self: &Arc<Self>, name: &str, work: fn(Arc<Pool>)) -> std::io::Result<()> {
        let pool = Arc::clone(self);
        std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || work(pool))?;
        Ok(())
    }

    fn current_tick(&self) -> u64 {
        (self.began.elapsed().as_nanos() / self.interval.as_nanos()) as u64
    }

    fn time_until(&self, tick: u64) -> Duration {
        let tick_ns = (self.interval.as_nanos() as u64).saturating_mul(tick);
        Duration::from_nanos(tick_ns).saturating_sub(self.began.elapsed())
    }

    /// The timer's loop, which queues what is due and sees to it that a reader is at work.
    fn run_timer(self: Arc<Self>) {
        let mut last_check = Instant::now();
        let mut state = self.lock();
        while !state.stopped {
            if last_check.elapsed() >= CHECK_INTERVAL {
                last_check = Instant::now();
                self.report_hung(&mut state);
                self.publisher.report_missing();
            }

            let tick = self.current_tick();
            state.queue_due_jobs(tick);
            let mut pause = self.time_until(tick + 1).min(CHECK_INTERVAL);
            if !state.due.is_empty() {
                pause = pause.min(HANDOVER_TIMEOUT);
                if state.needs_reader() {
                    self.wake_or_spawn_reader(&mut state);
                }
            }
            state = self
                .wake_timer
                .wait_timeout(state, pause)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    fn wake_or_spawn_reader(self: &Arc<Self>, state: &mut PoolState) {
        if state.idle_readers > 0 {
            self.wake_reader.notify_one();
        } else if self.spawn("sensors", Pool::run_reader).is_ok() {
            state.idle_readers += 1;
        }
    }

    fn report_hung(&self, state: &mut PoolState) {
        for (name, start) in &mut state.poll_starts {
            if start.is_some_and(|start| start.elapsed() >= HANG_TIMEOUT) {
                *start = None;
                let seconds = HANG_TIMEOUT.as_secs();
                let text =
                    format!("Reading {name} has hung for {seconds} s. The other sensors go on.");
                self.publisher.emit(Output::Note(Level::WARNING, text));
            }
        }
    }

    /// A reader's loop, which ends when the pool stops or has more idle readers than it needs.
    fn run_reader(self: Arc<Self>) {
        let mut state = self.lock();
        while !state.stopped {
            if let Some(job) = state.due.pop_front() {
                state = self.run_job(state, job);
                continue;
            }
            self.publisher.flush();
            if state.idle_readers > MAX_IDLE_READERS {
                break;
            }
            state = self
                .wake_reader
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
        state.idle_readers -= 1;
    }

    /// Polls one sensor with the lock released, and puts it back unless it has retired.
    fn run_job<'a>(
        &'a self,
        mut state: MutexGuard<'a, PoolState>,
        mut job: Job,
    ) -> MutexGuard<'a, PoolState> {
        let began = Instant::now();
        state.last_taken = Some(began);
        state.idle_readers -= 1;
        state.busy_readers += 1;
        state.set_poll_start(&job, Some(began));
        drop(state);

        let stride = job.stride(self.interval);
        let mut poll = Poll::new(&self.publisher, self.interval.saturating_mul(stride));
        job.next_tick = self.current_tick() + u64::from(stride);
        (job.sensor.read)(&mut poll);
        job.costs.rotate_right(1);
        job.costs[0] = began.elapsed();

        let mut state = self.lock();
        state.busy_readers -= 1;
        state.idle_readers += 1;
        if poll.retire {
            state.poll_starts.remove(&job.sensor.name);
        } else {
            state.set_poll_start(&job, None);
            state.waiting.push(job);
        }
        if !poll.found.is_empty() {
            state.add(poll.found);
            self.wake_timer.notify_one();
        }
        state
    }
}
