//! Measures exact counters, one launch at a time. Each launch is one pass, so nothing is replayed,
//! saved or restored.

use wire::counters::CounterRequest;

use super::host::{Config, Host, Mode};
use super::host_choice::open_host;
use super::library::Library;
use super::newer_session::NewerSession;
use super::older_session::{self, OlderSession};
use super::plan::{Group, Plan};
use super::refusal::Refusal;
use super::session::Session;
use crate::driver::{Context, Driver};
use crate::error::Error;

/// The raw counts of a group's passes so far, which a later launch can add to.
#[derive(Default)]
pub struct Image(Vec<u8>);

/// Measures launches of one context, which must be current for every call and for the drop.
pub struct Profiler {
    library: Library,
    context: Context,
    /// The hold on the counters. It refers to the plan, and so is declared, and dropped, first.
    session: Option<Box<dyn Session>>,
    host: Box<dyn Host>,
    pub plan: Plan,
    /// An image without counts. It takes as long to make as a session does, so it is empty until
    /// the first pass.
    blank: Vec<u8>,
}

impl Profiler {
    /// Plans the passes for `requests` on the GPU of the current context.
    pub fn new(
        library: Library,
        driver: Driver,
        context: Context,
        requests: &[CounterRequest],
    ) -> Result<Self, Refusal> {
        let chip = library.chip_of(&driver.current_gpu()?)?;
        let host = open_host(library, &chip, Mode::Exact)?;
        let plan = Plan::new(&*host, requests);
        if plan.groups.is_empty() {
            return Err(Refusal::NothingToCount);
        }
        Ok(Profiler {
            library,
            context,
            host,
            plan,
            session: None,
            blank: Vec::new(),
        })
    }

    /// Counts one pass of a group during the next launch. A pass after the first continues an
    /// `earlier` image.
    pub fn begin(
        &mut self,
        group: usize,
        pass: usize,
        earlier: Option<&Image>,
    ) -> Result<(), Error> {
        self.library.wake()?;
        if self.blank.is_empty() {
            self.blank = self.blank_image()?;
        }
        let config = &self.plan.groups[group].config;
        // Passes add up by the number of their launch within a session, so each pass of a group
        // that has several gets a session of its own. The old one must end before the next opens.
        let reusable = self
            .session
            .take()
            .filter(|session| config.passes == 1 && session.accepts(config));
        let mut session = match reusable {
            Some(session) => session,
            None => self.open(config)?,
        };
        match earlier {
            Some(Image(bytes)) if bytes.len() == session.image().len() => {
                session.image().copy_from_slice(bytes)
            }
            _ => session.clear_image()?,
        }
        session.begin(config, pass)?;
        self.session = Some(session);
        Ok(())
    }

    /// Opens a session.
    ///
    /// The older kind is preferred wherever it still works. It changes its configuration in place,
    /// while the newer one must be opened anew for that, which takes ten times as long as a pass.
    fn open(&self, config: &Config) -> Result<Box<dyn Session>, Error> {
        match OlderSession::open(self.library, self.context, self.blank.clone(), config) {
            Ok(older) => Ok(Box::new(older)),
            Err(error) if !self.library.has_range_profiler() => Err(error),
            Err(_) => Ok(Box::new(NewerSession::open(
                self.library,
                self.context,
                &self.plan.names(),
            )?)),
        }
    }

    fn blank_image(&self) -> Result<Vec<u8>, Error> {
        let names = self.plan.names();
        if self.library.has_range_profiler() {
            let mut session = NewerSession::open(self.library, self.context, &names)?;
            Ok(session.image().to_vec())
        } else {
            let prefix = self.host.image_prefix(&names)?;
            older_session::blank_image(self.library, &prefix)
        }
    }

    /// Waits for the launch, and returns all that its group has counted so far.
    pub fn end(&mut self) -> Result<Image, Error> {
        const INVALID_OPERATION: u32 = 7;
        let mut session = self.session.take().ok_or(Error {
            call: "ending a pass",
            code: INVALID_OPERATION,
        })?;
        session.end()?;
        let image = Image(session.image().to_vec());
        self.session = Some(session);
        Ok(image)
    }

    /// Computes the metrics for which the image has all counts, each with its position among the
    /// requests.
    pub fn evaluate(
        &self,
        group: &Group,
        Image(image): &Image,
    ) -> Result<Vec<(usize, f64)>, Error> {
        let values = self.host.evaluate(image, 0, &group.names)?;
        let values = group.requests.iter().copied().zip(values);
        Ok(values.filter(|(_, value)| value.is_finite()).collect())
    }

    /// Whether a session is open, which keeps other tools from the counters.
    pub fn holds_counters(&self) -> bool {
        self.session.is_some()
    }

    /// Leaves the counters to other tools until the next [`begin`](Self::begin).
    pub fn release(&mut self) {
        self.session = None;
    }
}
