//! The other parts of the probe that the collector of GPU work deals with.

use std::sync::Mutex;

use crate::collectors::call_stacks::CallStackCollector;
use crate::collectors::counters::CounterCollector;
use crate::collectors::demand::Demand;
use crate::collectors::memory::MemoryCollector;
use crate::collectors::output::Output;
use crate::collectors::threads::ThreadCollector;
use crate::outbox::Outbox;
use crate::process::Process;

#[derive(Clone, Copy)]
pub struct Neighbours {
    pub outbox: &'static Outbox,
    pub output: &'static Mutex<Output>,
    pub process: &'static Process,
    pub demand: &'static Demand,
    pub counters: &'static CounterCollector,
    pub threads: &'static ThreadCollector,
    pub call_stacks: &'static CallStackCollector,
    pub memory: &'static MemoryCollector,
}
