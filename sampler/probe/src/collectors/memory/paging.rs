//! Has page faults and migrations recorded once the program has managed memory, or says why not.

use cupti::Tracing;
use wire::codes::Level;

use crate::outbox::Outbox;

const FROM_HERE_ON: &str = "it has managed memory, so page faults and migrations are recorded from \
    here on. That makes each of them slower. --memory off leaves them alone";

const TOO_LATE: &str = "it has managed memory, but its page faults and migrations are not recorded: \
    CUPTI gives them only if it has traced the program from its start";

#[derive(Default)]
pub struct PagingWatch {
    /// How often CUPTI had been taken out when the records were turned on, if they have been.
    turned_on_after: Option<u32>,
    /// Whether this recording has been told how things stand.
    is_settled: bool,
}

impl PagingWatch {
    pub fn begin_recording(&mut self) {
        self.is_settled = false;
    }

    /// After a late start or a restart, CUPTI would slow each fault and still report none.
    pub fn begin(&mut self, tracing: &Tracing, is_late: bool, outbox: &Outbox) {
        let is_on = self.turned_on_after == Some(tracing.finalizations());
        if is_on || std::mem::replace(&mut self.is_settled, true) {
            return;
        }
        if is_late || tracing.finalizations() > 0 {
            return outbox.note(Level::INFO, TOO_LATE);
        }
        match tracing.record_paging() {
            Ok(()) => {
                self.turned_on_after = Some(tracing.finalizations());
                self.is_settled = false;
                outbox.note(Level::INFO, FROM_HERE_ON);
            }
            Err(error) => {
                let text = format!(
                    "it has managed memory, but CUPTI has no page faults or migrations on this \
                     machine, as on any Jetson ({} gave error {})",
                    error.call, error.code
                );
                outbox.note(Level::INFO, &text);
            }
        }
    }
}
