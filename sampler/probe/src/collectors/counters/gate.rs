//! The gate at which other launches wait while one is measured. The profiler counts whichever
//! kernel comes next, and cannot start during a graph capture.

#[derive(Default)]
pub struct Gate {
    is_closed: bool,
    /// Whether a thread's wait has timed out. Until it opens, the gate then holds no launch.
    was_forced: bool,
    /// Whether the wait of a capture has timed out. Until it opens, the gate then holds no capture.
    was_forced_by_capture: bool,
    /// How many calls have passed and not yet returned.
    calls_under_way: u32,
    /// The streams on which a capture has begun and not ended.
    captures: Vec<usize>,
}

impl Gate {
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether a call has gone through the closed gate, which spoils the pass.
    pub fn was_forced(&self) -> bool {
        self.was_forced
    }

    pub fn has_calls_under_way(&self) -> bool {
        self.calls_under_way > 0
    }

    pub fn has_captures(&self) -> bool {
        !self.captures.is_empty()
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Closes the gate for the worker's own purposes if nothing is going on, and says whether it
    /// did.
    pub fn close_if_quiet(&mut self) -> bool {
        let is_quiet = !self.is_closed && !self.has_calls_under_way() && !self.has_captures();
        self.is_closed |= is_quiet;
        is_quiet
    }

    pub fn open(&mut self) {
        self.is_closed = false;
        self.was_forced = false;
        self.was_forced_by_capture = false;
    }

    /// Whether a call must wait.
    pub fn holds(&self, begins_capture: bool) -> bool {
        let has_given_way = if begins_capture {
            self.was_forced_by_capture
        } else {
            self.was_forced
        };
        self.is_closed && !has_given_way
    }

    /// Notes that a call has stopped waiting, whether or not the gate has opened.
    pub fn stop_waiting(&mut self, begins_capture: bool) {
        self.was_forced = self.is_closed;
        self.was_forced_by_capture |= self.is_closed && begins_capture;
    }

    pub fn call_has_passed(&mut self) {
        self.calls_under_way += 1;
    }

    pub fn call_has_returned(&mut self) {
        self.calls_under_way = self.calls_under_way.saturating_sub(1);
    }

    pub fn begin_capture(&mut self, stream: usize) {
        self.captures.push(stream);
    }

    pub fn end_capture(&mut self, stream: usize) {
        if let Some(index) = self
            .captures
            .iter()
            .position(|&capturing| capturing == stream)
        {
            self.captures.swap_remove(index);
        }
    }
}
