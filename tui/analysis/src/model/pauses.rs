//! The pauses that a cost makes, and how their lengths are distributed.

use trace::Span;

use crate::units::{counted, duration, percent};

/// Two pauses are one if no more than one part in this many of their length lies between them.
const JOINED_PARTS: u64 = 1000;

/// So many groups of pauses of about one length are told, if each has this share of the time.
const MAX_GROUPS: usize = 2;
const MIN_GROUP_SHARE: f64 = 0.15;

/// A time in which something was held up.
#[derive(Clone, Copy)]
struct Pause {
    span: Span,
    /// The part of it that the cost took.
    ns: u64,
    /// How many pauses it stands for.
    weight: f64,
}

impl Pause {
    fn scaled_ns(&self) -> f64 {
        self.ns as f64 * self.weight
    }
}

/// The pauses that one cost makes.
#[derive(Default)]
pub struct Pauses(Vec<Pause>);

impl Pauses {
    /// Adds a pause in which `ns` were lost.
    pub fn add(&mut self, span: Span, ns: u64, weight: f64) {
        self.0.push(Pause { span, ns, weight });
    }

    /// Adds a wait of one of several streams. What overlaps the last wait counts once.
    pub fn add_wait(&mut self, span: Span, weight: f64) {
        match self.0.last() {
            Some(last) if span.falls_in(last.span) => {
                let ns = last.span.hull(span).duration() - last.span.duration();
                self.extend_last(span, ns);
            }
            _ => self.add(span, span.duration(), weight),
        }
    }

    /// Whether so little lies between the last pause and a loss of `ns` in `span` that they are one.
    pub(super) fn is_barely_over(&self, span: Span, ns: u64) -> bool {
        self.0.last().is_some_and(|last| {
            let between_ns = span.start.checked_sub(last.span.end);
            between_ns.is_some_and(|between_ns| between_ns <= last.ns.min(ns) / JOINED_PARTS)
        })
    }

    pub(super) fn extend_last(&mut self, span: Span, ns: u64) {
        if let Some(last) = self.0.last_mut() {
            last.span = last.span.hull(span);
            last.ns = last.ns.saturating_add(ns).min(last.span.duration());
        }
    }

    /// Where the longest is.
    pub fn longest(&self) -> Option<Span> {
        let longest = self.0.iter().rev().max_by_key(|pause| pause.ns)?;
        Some(longest.span)
    }

    pub fn longest_ns(&self) -> u64 {
        self.0.iter().map(|pause| pause.ns).max().unwrap_or(0)
    }

    /// How many take at least `min_ns`.
    pub fn count_from(&self, min_ns: u64) -> u64 {
        let long = self.0.iter().filter(|pause| pause.ns >= min_ns);
        long.map(|pause| pause.weight).sum::<f64>().round() as u64
    }

    /// The time of those that take at least `min_ns`.
    pub fn ns_from(&self, min_ns: u64) -> u64 {
        let long = self.0.iter().filter(|pause| pause.ns >= min_ns);
        long.map(Pause::scaled_ns).sum::<f64>() as u64
    }

    /// Says how the time is distributed, such as `6 pauses of about 670 ms`. Several groups each
    /// get their share.
    pub fn describe(&self, noun: &str) -> String {
        let mut rest = self.0.clone();
        rest.sort_by_key(|pause| pause.ns);
        let all_ns: f64 = rest.iter().map(Pause::scaled_ns).sum();

        let mut groups = Vec::new();
        while groups.len() < MAX_GROUPS
            && let Some(group) = take_costliest_group(&mut rest)
        {
            if !groups.is_empty() && group.ns < all_ns * MIN_GROUP_SHARE {
                break;
            }
            groups.push(group);
        }
        let is_all = groups.first().is_some_and(|main| main.ns >= all_ns * 0.9);
        let mut phrases = Vec::new();
        for Group { count, ns } in groups {
            let pauses = counted(count.round() as u64, noun);
            let about = if count < 1.5 { "" } else { "about " };
            let mut phrase = format!("{pauses} of {about}{}", duration((ns / count) as u64));
            if !is_all {
                phrase += &format!(" ({} of it)", percent(ns / all_ns));
            }
            phrases.push(phrase);
        }
        phrases.join(", and ")
    }
}

/// Pauses whose lengths are within a factor of two.
struct Group {
    count: f64,
    ns: f64,
}

/// Takes the group with the most time out of `pauses`, which are in order of length.
fn take_costliest_group(pauses: &mut Vec<Pause>) -> Option<Group> {
    let mut best = 0..0;
    let mut best_ns = 0.0;
    let mut first = 0;
    let mut ns = 0.0;
    for (last, pause) in pauses.iter().enumerate() {
        ns += pause.scaled_ns();
        while pauses[first].ns < pause.ns / 2 {
            ns -= pauses[first].scaled_ns();
            first += 1;
        }
        if ns > best_ns {
            best = first..last + 1;
            best_ns = ns;
        }
    }
    let count = pauses.drain(best).map(|pause| pause.weight).sum();
    (best_ns > 0.0).then_some(Group { count, ns: best_ns })
}
