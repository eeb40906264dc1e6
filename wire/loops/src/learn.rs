//! Learns a program's loops from a sample of its acts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use wire::ThreadId;

use crate::acts::{Act, Deed, Owner, Symbol};
use crate::choice::{Levels, Shape};
use crate::level::{FEW_TURNS, Level};
use crate::median::median;
use crate::names::Vocabulary;
use crate::pattern::{Cut, Pattern};
use crate::sequence::Sequence;
use crate::{passes, serving};

/// The most loops that are looked for beside the first.
const MAX_FURTHER_LOOPS: usize = 3;

/// The most threads that are looked at as later stages of the steps.
const MAX_STAGES: usize = 8;

/// What a sample shows.
#[derive(Clone)]
pub enum Lesson<P> {
    Loops(P),
    /// All that repeats are the layers of one pass.
    OnePass,
    Nothing,
}

/// Learns from `acts`, which are in order.
///
/// Names come first, since a loop's shapes may vary, and its warm-up has other stacks. Those decide
/// where names show no loop, or only one that may be of equal layers.
pub fn learn(acts: &[Act], owner: Owner, names: &dyn Vocabulary) -> Lesson<Pattern> {
    let sequence = Sequence::new(untangle(acts), false);
    let levels = Levels::new(&sequence, |_| true);
    let by_name = match levels.shape() {
        Shape::OnePass => return Lesson::OnePass,
        Shape::Loop(level) => Some(level),
        Shape::Irregular => None,
    };

    if by_name.as_ref().is_none_or(|level| !level.stands_alone()) {
        let detailed = Sequence::new(sequence.acts.clone(), true);
        if detailed.symbols.len() > sequence.symbols.len()
            && let levels = Levels::new(&detailed, |_| true)
            && let Shape::Loop(level) = levels.shape()
            && by_name.as_ref().is_none_or(|inner| level.is_made_of(inner))
        {
            return describe(&levels, level, owner, names);
        }
    }
    by_name.map_or(Lesson::Nothing, |level| {
        describe(&levels, level, owner, names)
    })
}

/// Makes the pattern whose steps are the turns of `level`.
fn describe<'a>(
    levels: &Levels<'a>,
    mut level: Level<'a>,
    owner: Owner,
    names: &dyn Vocabulary,
) -> Lesson<Pattern> {
    let sequence = level.sequence;
    let is_detailed = sequence.is_detailed;
    let mut pattern = Pattern {
        owner,
        is_detailed,
        may_be_layers: false,
        cuts: Vec::new(),
        roles: FxHashMap::default(),
    };
    let serving = serving::anchors(levels, &level, names);
    if let Some(anchors) = &serving {
        level = Level::new(sequence, anchors.token);
        let request = sequence.symbols[anchors.request];
        pattern.roles.entry(request).or_default().begins_request = true;
    }

    let leaders = leaders(&level);
    give_bits(&mut pattern, &level);
    let own = sequence.part(|act| leaders.contains(&act.thread));
    let anchor = sequence.symbols[level.anchor];
    let Some(own_anchor) = own.symbols.iter().position(|&symbol| symbol == anchor) else {
        return Lesson::Nothing;
    };
    let own_level = Level::new(&own, own_anchor);
    // A token begins with its pass through the model, wherever the GPU pauses in that.
    let opener = if serving.is_some() {
        own_anchor
    } else {
        opener(&own_level)
    };
    add_cut(&mut pattern, &own_level, opener, None);

    add_stages(&mut pattern, &level, &leaders);
    if serving.is_none() {
        add_further_loops(&mut pattern, &own_level);
        pattern.may_be_layers = pattern.cuts.len() == 1 && passes::may_be_layers(&level, names);
    }
    Lesson::Loops(pattern)
}

/// The acts in an order in which loops show. Threads that do the same thing side by side would mix
/// their turns, so their acts are put one thread after the other.
fn untangle(acts: &[Act]) -> Vec<Act> {
    #[derive(Default)]
    struct Habits {
        acts: usize,
        deeds: FxHashSet<Deed>,
    }
    let mut threads = BTreeMap::<ThreadId, Habits>::new();
    for run in acts.chunk_by(|a, b| a.thread == b.thread) {
        let habits = threads.entry(run[0].thread).or_default();
        habits.acts += run.len();
        habits.deeds.extend(run.iter().map(|act| act.deed));
    }
    let Some(busiest) = threads.values().max_by_key(|habits| habits.acts) else {
        return Vec::new();
    };

    let mut peers = FxHashSet::default();
    let mut their_acts = 0;
    for (&thread, habits) in &threads {
        let shared = habits.deeds.intersection(&busiest.deeds).count();
        if shared * 4 >= habits.deeds.len().max(busiest.deeds.len()) * 3 {
            peers.insert(thread);
            their_acts += habits.acts;
        }
    }
    let mut acts = acts.to_vec();
    let changes = acts.windows(2).filter(|pair| {
        pair[0].thread != pair[1].thread && pair.iter().all(|act| peers.contains(&act.thread))
    });
    let are_mixed = changes.count() > 2 * peers.len();
    if are_mixed && busiest.acts * 4 <= their_acts * 3 {
        acts.sort_by_key(|act| act.thread);
    }
    acts
}

/// The threads that begin steps.
fn leaders(level: &Level<'_>) -> FxHashSet<ThreadId> {
    let anchors = level.anchors().iter();
    anchors
        .map(|&position| level.sequence.acts[position as usize].thread)
        .collect()
}

/// Notes the parts of a level's loop, and spreads the bits evenly over them.
fn give_bits(pattern: &mut Pattern, level: &Level<'_>) {
    let sequence = level.sequence;
    let symbols = 0..sequence.symbols.len();
    let parts: Vec<usize> = symbols.filter(|&symbol| level.is_part(symbol)).collect();
    let mut last_bit = 0;
    for (index, &symbol) in parts.iter().enumerate() {
        let role = pattern.roles.entry(sequence.symbols[symbol]).or_default();
        role.is_part = true;
        let bit = 1 << (index * 64 / parts.len());
        if bit != last_bit {
            role.bit = bit;
            last_bit = bit;
        }
    }
}

/// The bits of a level's members.
fn bits_of(pattern: &Pattern, level: &Level<'_>) -> u64 {
    let symbols = level.members().map(|symbol| level.sequence.symbols[symbol]);
    let roles = symbols.filter_map(|symbol| pattern.roles.get(&symbol));
    roles.fold(0, |bits, role| bits | role.bit)
}

fn add_cut(pattern: &mut Pattern, level: &Level<'_>, opener: usize, stage: Option<ThreadId>) {
    let sequence = level.sequence;
    let leads = level.turns().map(|turn| {
        let after_anchor = &sequence.numbers[turn.start + 1..turn.end];
        let opening = after_anchor.iter().position(|&at| at as usize == opener);
        opening.map_or(0, |opening| after_anchor.len() - opening)
    });
    let usual_lead = median(leads) as u32;
    let cut = Cut {
        anchor: sequence.symbols[level.anchor],
        opener: sequence.symbols[opener],
        max_lead: if usual_lead <= 8 {
            usual_lead + 1
        } else {
            usual_lead.saturating_mul(16)
        },
        usual_bits: bits_of(pattern, level),
        stage,
    };
    for symbol in [cut.anchor, cut.opener] {
        pattern.roles.entry(symbol).or_default().cuts = true;
    }
    pattern.cuts.push(cut);
}

fn is_part(pattern: &Pattern, symbol: Symbol) -> bool {
    pattern.roles.get(&symbol).is_some_and(|role| role.is_part)
}

/// The symbol with which a level's turns begin: the one before which the GPU pauses for much of a
/// turn, or else the one with which the first turn began, or else their input.
fn opener(level: &Level<'_>) -> usize {
    let sequence = level.sequence;
    let usual_length = level.usual_length();
    let Some(usual_turn) = level.turns().find(|turn| turn.len() == usual_length) else {
        return level.anchor;
    };

    // Only a symbol's first act after the anchor can be recognised.
    let mut seen = FxHashSet::default();
    let mut openings = Vec::new();
    for position in usual_turn.start + 1..=usual_turn.end {
        let symbol = sequence.at(position);
        if seen.insert(symbol) && level.has_in(symbol, 90) && sequence.deed(symbol) != Deed::Wait {
            openings.push(position);
        }
    }

    let pauses_ns = first_pauses_ns(level);
    let longest = openings
        .iter()
        .map(|&position| sequence.at(position))
        .max_by_key(|&symbol| pauses_ns[symbol]);
    if let Some(symbol) = longest
        && pauses_ns[symbol] > level.usual_period_ns() / 4
    {
        return symbol;
    }

    // The order of the first turn tells nothing if the recording began within the loop.
    let before_first = &sequence.numbers[..level.anchors()[0] as usize];
    let is_member = |&&number: &&u32| level.is_member(number as usize);
    let lead = before_first.iter().rev().take_while(is_member).count();
    let mut symbols = openings.iter().map(|&position| sequence.at(position));
    if lead == before_first.len()
        && let Some(input) = symbols.find(|&at| matches!(sequence.deed(at), Deed::Upload(_)))
    {
        return input;
    }

    let first_lead = &before_first[before_first.len() - lead..];
    let opening = openings.into_iter().find(|&position| {
        sequence.deed(level.anchor) == Deed::Wait
            || (usual_turn.end - position <= lead
                && first_lead.contains(&sequence.numbers[position]))
    });
    opening.map_or(level.anchor, |position| sequence.at(position))
}

/// For each symbol, the median pause before its first act after an anchor.
fn first_pauses_ns(level: &Level<'_>) -> Vec<u64> {
    const TURNS: usize = 64;
    let sequence = level.sequence;
    let mut pauses_ns = vec![Vec::new(); sequence.symbols.len()];
    let mut last_turn = vec![None; sequence.symbols.len()];
    for turn in level.turns().step_by(level.count().div_ceil(TURNS)) {
        for position in turn.start + 1..=turn.end {
            let symbol = sequence.at(position);
            if last_turn[symbol].replace(turn.start) != Some(turn.start) {
                pauses_ns[symbol].push(sequence.pauses_ns[position]);
            }
        }
    }
    pauses_ns.into_iter().map(median).collect()
}

/// Adds a cut for each other thread that does something once in most steps of one kind, as a later
/// stage of a pipeline does, or the thread of the backward pass.
fn add_stages(pattern: &mut Pattern, steps: &Level<'_>, leaders: &FxHashSet<ThreadId>) {
    let mut threads = BTreeMap::<ThreadId, Vec<Act>>::new();
    for act in &steps.sequence.acts {
        if !leaders.contains(&act.thread) {
            threads.entry(act.thread).or_default().push(*act);
        }
    }
    let mut threads: Vec<_> = threads.into_iter().collect();
    threads.sort_by_key(|(_, acts)| Reverse(acts.len()));
    threads.truncate(MAX_STAGES);

    // A pipeline may be a few steps deep where the sample begins.
    let max_count = steps.count() + steps.count() / 20;
    for (thread, acts) in threads {
        let sequence = Sequence::new(acts, pattern.is_detailed);
        let levels = Levels::new(&sequence, |symbol| {
            (steps.count() / 5..=max_count).contains(&sequence.count(symbol))
        });
        if let Some(level) = levels.all.first() {
            let level = levels.anchored_at_start(level);
            add_cut(pattern, &level, opener(&level), Some(thread));
        }
    }
}

/// Adds the loops that run before, between and after the turns of `first`.
fn add_further_loops(pattern: &mut Pattern, first: &Level<'_>) {
    let mut acts = acts_outside(first);
    for _ in 0..MAX_FURTHER_LOOPS {
        let sequence = Sequence::new(acts, pattern.is_detailed);
        let levels = Levels::new(&sequence, |symbol| {
            sequence.count(symbol) >= FEW_TURNS && !is_part(pattern, sequence.symbols[symbol])
        });
        let Shape::Loop(level) = levels.shape() else {
            return;
        };
        // Loading weights and trying out kernels are loops too, but of one thing.
        let kernels = level.members();
        let kernels = kernels.filter(|&symbol| sequence.deed(symbol).computes());
        if kernels.count() < 2 || !level.stands_alone() {
            return;
        }

        // A part of another loop would cut that one's turns in two.
        let opener = Some(opener(&level)).filter(|&at| !is_part(pattern, sequence.symbols[at]));
        add_cut(pattern, &level, opener.unwrap_or(level.anchor), None);
        for symbol in level.members() {
            let role = pattern.roles.entry(sequence.symbols[symbol]).or_default();
            role.is_part = true;
        }
        acts = acts_outside(&level);
    }
}

/// The acts that are too far from an anchor to be of its turn.
fn acts_outside(level: &Level<'_>) -> Vec<Act> {
    let acts = &level.sequence.acts;
    let anchors = level.anchors();
    let length = level.usual_length();
    let mut outside = acts[..anchors[0] as usize].to_vec();
    let last_turn = anchors[anchors.len() - 1] as usize..acts.len();
    for turn in level.turns().chain([last_turn]) {
        if turn.len() > 2 * length {
            outside.extend_from_slice(&acts[turn.start + length..turn.end]);
        }
    }
    outside
}
