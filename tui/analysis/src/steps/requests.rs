//! The requests of a program that generates tokens.

use std::collections::BTreeMap;

use trace::{Distribution, Span, Step, StepKind, StepList};

/// One request: a prefill, which gives the first token, and a step for each further token.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The time from its first call to the end of its last work.
    pub span: Span,
    /// When the work of its prefill ended.
    pub first_token: u64,
    pub tokens: u64,
}

impl Request {
    /// The time to the first token. It lacks the time for which the request was queued.
    pub fn first_token_ns(&self) -> u64 {
        self.first_token - self.span.start
    }

    /// The time in which the tokens after the first are made.
    pub fn decoding(&self) -> Span {
        Span::new(self.first_token, self.span.end)
    }

    /// The mean time of the tokens after the first.
    pub fn token_ns(&self) -> Option<u64> {
        self.decoding().duration().checked_div(self.tokens - 1)
    }
}

/// The requests that begin in a window, without those that a pause in the recording has cut.
pub struct Requests {
    /// There is at least one, and they are in order.
    pub all: Vec<Request>,
    /// Each request's [`Request::first_token_ns`].
    pub first_token: Distribution,
    /// Each request's [`Request::token_ns`].
    pub token: Distribution,
}

impl Requests {
    /// Gathers the requests that steps serve, if there are any.
    pub fn of(list: &StepList) -> Option<Requests> {
        let mut by_number = BTreeMap::<u32, Request>::new();
        for step in list.steps.iter() {
            if let Some(number) = step.request {
                add(&mut by_number, number, step);
            }
        }
        let all: Vec<Request> = by_number.into_values().collect();
        if all.is_empty() {
            return None;
        }
        Some(Requests {
            first_token: all.iter().map(Request::first_token_ns).collect(),
            token: all.iter().filter_map(Request::token_ns).collect(),
            all,
        })
    }
}

fn add(requests: &mut BTreeMap<u32, Request>, number: u32, step: &Step) {
    if step.is_cut {
        requests.remove(&number);
    } else if step.kind == StepKind::Prefill {
        let request = Request {
            span: step.latency,
            first_token: step.latency.end,
            tokens: 1,
        };
        requests.insert(number, request);
    } else if let Some(request) = requests.get_mut(&number) {
        request.span.end = request.span.end.max(step.latency.end);
        request.tokens += 1;
    }
}
