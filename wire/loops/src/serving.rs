//! Recognises a program that generates tokens for requests.

use crate::acts::Deed;
use crate::choice::Levels;
use crate::level::Level;
use crate::median::median;
use crate::names::Vocabulary;

/// Words in the names of kernels that attend to earlier tokens, or choose the next. A solver also
/// takes a varying number of steps for each task, but has none of them.
const DECODING_WORDS: [&str; 11] = [
    "argmax",
    "attention",
    "attn",
    "decod",
    "flash",
    "fmha",
    "multinomial",
    "sample",
    "sampling",
    "sdpa",
    "token",
];

/// The median request has at least this many tokens.
const MIN_TOKENS: usize = 3;

/// The symbols by which requests and their tokens are told apart.
pub(crate) struct Anchors {
    /// What happens once at the start of each request.
    pub request: usize,
    /// The first thing after it that happens once for each token.
    pub token: usize,
}

/// Finds the anchors, if `steps` are tokens.
pub(crate) fn anchors<'a>(
    levels: &Levels<'a>,
    steps: &Level<'a>,
    names: &dyn Vocabulary,
) -> Option<Anchors> {
    if !steps.has_member(|deed| is_decoding(deed, names)) || steps.changes_thread() {
        return None;
    }
    let sequence = steps.sequence;
    let outer = levels.all.iter().filter(|outer| {
        outer.count() * 2 <= steps.count()
            && sequence.deed(outer.anchor) != Deed::Wait
            && median(outer.trips_of(steps)) >= MIN_TOKENS
            && is_apart(outer, steps)
    });
    // A kernel that only some lengths need comes in bursts, and few others come as often.
    let requests = outer.max_by_key(|outer| (own_members(outer, steps).count(), outer.count()))?;

    let requests = levels.anchored_at_start(requests);
    if !are_requests(&requests, steps) {
        return None;
    }
    let peers = levels.peers(steps);
    let first_request = requests.turns().next()?;
    let mut symbols = first_request.map(|position| sequence.at(position));
    Some(Anchors {
        request: requests.anchor,
        token: symbols.find(|symbol| peers.contains(symbol))?,
    })
}

/// Whether the turns of `outer` each begin with a prompt, and are not just a fixed number of `steps`
/// after which something is logged, saved or allocated.
fn are_requests(outer: &Level<'_>, steps: &Level<'_>) -> bool {
    let sequence = steps.sequence;
    let is_upload = |deed| matches!(deed, Deed::Upload(_));
    let deeds: Vec<Deed> = own_members(outer, steps)
        .map(|symbol| sequence.deed(symbol))
        .collect();
    if !deeds.iter().any(|&deed| deed.computes() || is_upload(deed)) {
        return false;
    }

    let mut trips = outer.trips_of(steps);
    // The last is what the window has left over.
    trips.pop();
    let varies = trips.iter().any(|&count| count != trips[0]);
    let follows_pause = sequence.usual_pause_ns(outer.anchor) > steps.usual_period_ns();
    // Steps that each get an input and come in equal groups are batches, with work between epochs.
    varies || (!steps.has_member(is_upload) && (follows_pause || deeds.len() >= 3))
}

fn is_decoding(deed: Deed, names: &dyn Vocabulary) -> bool {
    let Deed::Kernel(name) = deed else {
        return false;
    };
    let name = names.text(name).to_ascii_lowercase();
    // Scaling an image is not choosing a token.
    let name = name.replace("upsampl", "").replace("resampl", "");
    DECODING_WORDS.iter().any(|word| name.contains(word))
}

/// Whether nearly each turn of `outer` holds a step.
fn is_apart(outer: &Level<'_>, steps: &Level<'_>) -> bool {
    let trips = outer.trips_of(steps);
    let empty = trips.iter().filter(|&&count| count == 0).count();
    empty * 10 <= trips.len()
}

/// The symbols that come once in each turn of `outer`.
fn own_members(outer: &Level<'_>, steps: &Level<'_>) -> impl Iterator<Item = usize> {
    outer
        .members()
        .filter(|&symbol| outer.sequence.count(symbol) == outer.count() && !steps.is_member(symbol))
}
