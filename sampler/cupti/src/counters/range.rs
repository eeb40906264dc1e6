//! Exact counters for one launch at a time. Each launch is one pass, so nothing is replayed, saved or restored.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::ptr::null_mut;

use wire::counters::CounterRequest;

use super::host::{Config, Host, Mode, pointers};
use super::library::{Handle, invoke};
use super::older_range::{self, OlderSession};
use super::{Group, Library, Plan, Refusal};
use crate::Error;
use crate::driver::{Context, Driver};

pub(super) const RANGE_FOR_EACH_KERNEL: u32 = 1;
pub(super) const REPLAY_BY_RERUN: u32 = 1;
pub(super) const REPLAY_BY_CALLER: u32 = 3;

/// A hold on a context's counters, which ends when it is dropped.
pub(super) trait Session {
    /// Holds one range of all the plan's metrics. It stays at one address.
    fn image(&mut self) -> &mut [u8];
    fn clear_image(&mut self) -> Result<(), Error>;
    /// Whether it can go on with this configuration, or must give way to a new session.
    fn accepts(&self, config: &Config) -> bool;
    fn begin(&mut self, config: &Config, pass: usize) -> Result<(), Error>;
    /// Waits for the kernel, and adds its counts to the image.
    fn end(&mut self) -> Result<(), Error>;
}

/// The counts of a group's first passes, to be continued on a later launch.
#[derive(Default)]
pub struct Image(Vec<u8>);

/// Measures launches of one context, which must be current for every call and for the drop.
pub struct Profiler {
    library: Library,
    context: Context,
    /// It refers to the plan, and so is dropped first.
    session: Option<Box<dyn Session>>,
    host: Box<dyn Host>,
    pub plan: Plan,
    /// An image without counts, which takes as long to make as a session does. Empty at first.
    blank: Vec<u8>,
}

impl Profiler {
    pub fn new(library: Library, driver: Driver, context: Context, wishes: &[CounterRequest]) -> Result<Self, Refusal> {
        let host = library.host(&library.chip_of(&driver.current_gpu()?)?, Mode::Exact)?;
        let plan = Plan::new(&*host, wishes);
        if plan.groups.is_empty() {
            return Err(Refusal::NothingToCount);
        }
        Ok(Profiler { library, context, host, plan, session: None, blank: Vec::new() })
    }

    /// Counts one pass of a group during the next launch. A pass after the first continues an `earlier` image.
    pub fn begin(&mut self, group: usize, pass: usize, earlier: Option<&Image>) -> Result<(), Error> {
        self.library.wake()?;
        if self.blank.is_empty() {
            self.blank = self.blank_image()?;
        }
        let config = &self.plan.groups[group].config;
        // Passes add up by the number of their launch within a session, so each gets a session of its own.
        let mut session = self
            .session
            .take()
            .filter(|it| config.passes == 1 && it.accepts(config))
            .map_or_else(|| self.open(config), Ok)?;
        match earlier {
            Some(Image(bytes)) if bytes.len() == session.image().len() => session.image().copy_from_slice(bytes),
            _ => session.clear_image()?,
        }
        session.begin(config, pass)?;
        self.session = Some(session);
        Ok(())
    }

    /// The older session is preferred wherever it still works. It changes its configuration in place, while the newer
    /// one must be opened anew for that, which takes ten times as long as a pass.
    fn open(&self, config: &Config) -> Result<Box<dyn Session>, Error> {
        match OlderSession::open(self.library, self.context, self.blank.clone(), config) {
            Ok(older) => Ok(Box::new(older)),
            Err(error) if !self.library.has_range_profiler() => Err(error),
            Err(_) => Ok(Box::new(NewerSession::open(self.library, self.context, &self.plan.names())?)),
        }
    }

    fn blank_image(&self) -> Result<Vec<u8>, Error> {
        if self.library.has_range_profiler() {
            Ok(NewerSession::open(self.library, self.context, &self.plan.names())?.image.clone())
        } else {
            older_range::blank_image(self.library, &self.host.image_prefix(&self.plan.names())?)
        }
    }

    /// Waits for the launch, and returns all that its group has counted so far.
    pub fn end(&mut self) -> Result<Image, Error> {
        const INVALID_OPERATION: u32 = 7;
        let mut session = self.session.take().ok_or(Error { call: "ending a pass", code: INVALID_OPERATION })?;
        session.end()?;
        let image = Image(session.image().to_vec());
        self.session = Some(session);
        Ok(image)
    }

    /// The values that the image suffices for, each with its position among the wishes.
    pub fn evaluate(&self, group: &Group, Image(image): &Image) -> Result<Vec<(usize, f64)>, Error> {
        let values = group.wishes.iter().copied().zip(self.host.evaluate(image, 0, &group.names)?);
        Ok(values.filter(|(_, value)| value.is_finite()).collect())
    }

    pub fn holds_counters(&self) -> bool {
        self.session.is_some()
    }

    /// Leaves the counters to other tools until the next [`begin`](Self::begin).
    pub fn release(&mut self) {
        self.session = None;
    }
}

struct NewerSession {
    library: Library,
    object: Handle,
    image: Vec<u8>,
    /// The first that it was given. It goes on counting that one, whatever it is told later.
    config: Option<Config>,
}

impl NewerSession {
    fn open(library: Library, context: Context, names: &[CString]) -> Result<Self, Error> {
        let names = pointers(names);
        // SAFETY: the context is alive, and the names come with their count.
        unsafe {
            let enabled = invoke!(
                library,
                cuptiRangeProfilerEnable { ctx: usize = context.0, pRangeProfilerObject: Handle = null_mut() }
            )?;
            let mut session =
                NewerSession { library, object: enabled.pRangeProfilerObject, image: Vec::new(), config: None };
            let size = invoke!(library, cuptiRangeProfilerGetCounterDataSize {
                pRangeProfilerObject: Handle = session.object,
                pMetricNames: *const *const c_char = names.as_ptr(),
                numMetrics: usize = names.len(),
                maxNumOfRanges: usize = 1,
                maxNumRangeTreeNodes: u32 = 1,
                counterDataSize: usize = 0,
            })?;
            session.image = vec![0; size.counterDataSize];
            session.clear_image()?;
            Ok(session)
        }
    }
}

impl Session for NewerSession {
    fn image(&mut self) -> &mut [u8] {
        &mut self.image
    }

    fn clear_image(&mut self) -> Result<(), Error> {
        self.image.fill(0);
        // SAFETY: the object is alive, and the image has the size that it asked for.
        unsafe {
            invoke!(self.library, cuptiRangeProfilerCounterDataImageInitialize {
                pRangeProfilerObject: Handle = self.object,
                counterDataSize: usize = self.image.len(),
                pCounterData: *mut u8 = self.image.as_mut_ptr(),
            })
        }
        .map(drop)
    }

    fn accepts(&self, config: &Config) -> bool {
        self.config.as_ref().is_none_or(|first| first.image == config.image)
    }

    fn begin(&mut self, config: &Config, pass: usize) -> Result<(), Error> {
        self.config.get_or_insert_with(|| config.clone());
        // SAFETY: the image lives as long as the object, and the profiler keeps its plan as long as its session.
        unsafe {
            invoke!(self.library, cuptiRangeProfilerSetConfig {
                pRangeProfilerObject: Handle = self.object,
                configSize: usize = config.image.len(),
                pConfig: *const u8 = config.image.as_ptr(),
                counterDataImageSize: usize = self.image.len(),
                pCounterDataImage: *mut u8 = self.image.as_mut_ptr(),
                range: u32 = RANGE_FOR_EACH_KERNEL,
                replayMode: u32 = REPLAY_BY_CALLER,
                maxRangesPerPass: usize = 1,
                numNestingLevels: u16 = 1,
                minNestingLevel: u16 = 1,
                passIndex: usize = pass,
                targetNestingLevel: u16 = 1,
            })?;
            invoke!(self.library, cuptiRangeProfilerStart { pRangeProfilerObject: Handle = self.object }).map(drop)
        }
    }

    fn end(&mut self) -> Result<(), Error> {
        // SAFETY: the object is alive, and so is the image that it writes to.
        unsafe {
            invoke!(
                self.library,
                cuptiRangeProfilerStop {
                    pRangeProfilerObject: Handle = self.object,
                    passIndex: usize = 0,
                    targetNestingLevel: usize = 0,
                    isAllPassSubmitted: u8 = 0,
                }
            )?;
            invoke!(
                self.library,
                cuptiRangeProfilerDecodeData {
                    pRangeProfilerObject: Handle = self.object,
                    numOfRangeDropped: usize = 0
                }
            )
            .map(drop)
        }
    }
}

impl Drop for NewerSession {
    fn drop(&mut self) {
        // SAFETY: the object is not used again.
        let _ =
            unsafe { invoke!(self.library, cuptiRangeProfilerDisable { pRangeProfilerObject: Handle = self.object }) };
    }
}
