//! Gives the kernels of a graph the stacks and NVTX ranges under which they were captured.
//!
//! No record says which capture a graph was made from. But CUPTI numbers a graph's nodes in the
//! order in which they were added. So a graph is taken to come from a capture that added kernels at
//! just the places at which its first run had them. Wherever that leaves a doubt, a kernel gets no
//! stack of its own, and that of the graph's launch stands for it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::ThreadId;
use wire::codes::{CallClass, CallRole};
use wire::stack::{Entry, EntryKind, SharedStack};

use crate::collectors::call_stacks::Site;

/// How many nodes all captures together may have, and likewise all graphs.
const MAX_NODES: usize = 1 << 17;

/// What a call means for a capture on its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureStep {
    Begin,
    AddKernel,
    AddOtherNode,
    /// It joins streams, after which the order of the nodes is not known.
    Branch,
    End,
    Instantiate,
    /// It may change which kernels a graph has.
    Update,
}

impl CaptureStep {
    pub fn of(call: &str) -> Option<Self> {
        if call.contains("GraphInstantiate") {
            return Some(CaptureStep::Instantiate);
        }
        if call.contains("GraphExecUpdate") {
            return Some(CaptureStep::Update);
        }
        match CallRole::of(call) {
            Some(CallRole::BeginCapture) => Some(CaptureStep::Begin),
            Some(CallRole::EndCapture) => Some(CaptureStep::End),
            Some(CallRole::JoinStream) => Some(CaptureStep::Branch),
            Some(CallRole::Launch) => Some(CaptureStep::AddKernel),
            Some(CallRole::HoldStream) => Some(CaptureStep::AddOtherNode),
            _ if CallClass::of(call) == CallClass::COPY => Some(CaptureStep::AddOtherNode),
            _ => None,
        }
    }
}

/// A kernel of a capture.
struct CapturedKernel {
    node: u32,
    stack: Option<SharedStack>,
}

#[derive(Default)]
struct Capture {
    nodes: u32,
    kernels: Vec<CapturedKernel>,
    has_branches: bool,
    /// The highest graph id that had run as the capture began. Ids rise, so its own is higher.
    earlier_graph: u32,
}

enum Graph {
    /// Its first run is being seen.
    Learning { correlation: u32, nodes: Vec<u32> },
    /// The stack of each kernel that has one, by its node.
    Known(FxHashMap<u32, SharedStack>),
}

#[derive(Default)]
pub struct GraphStacks {
    open: FxHashMap<ThreadId, Capture>,
    ended: Vec<Capture>,
    /// How many of those have not been instantiated or used for an update.
    unused_captures: usize,
    captured_nodes: usize,
    /// Whether a graph has been made from something that is not among `ended`. Any graph that
    /// runs for the first time from then on may be that one.
    has_unknown_graph: bool,
    graphs: FxHashMap<u32, Graph>,
    graph_nodes: usize,
    highest_graph: u32,
}

impl GraphStacks {
    /// Takes a call that has succeeded.
    #[inline]
    pub fn see_call(&mut self, thread: ThreadId, step: CaptureStep, site: Option<&Site>) {
        match step {
            CaptureStep::Begin => {
                let capture = Capture {
                    has_branches: self.open.contains_key(&thread),
                    earlier_graph: self.highest_graph,
                    ..Capture::default()
                };
                self.open.insert(thread, capture);
            }
            CaptureStep::AddKernel | CaptureStep::AddOtherNode | CaptureStep::Branch => {
                if !self.open.is_empty() {
                    self.add_to_capture(thread, step, site);
                }
            }
            CaptureStep::End => {
                if let Some(capture) = self.open.remove(&thread) {
                    self.ended.push(capture);
                    self.captured_nodes += 1;
                    self.unused_captures += 1;
                }
            }
            CaptureStep::Instantiate | CaptureStep::Update => {
                self.has_unknown_graph |= self.unused_captures == 0;
                self.unused_captures = self.unused_captures.saturating_sub(1);
                if step == CaptureStep::Update {
                    self.forget_graphs();
                    // The capture's nodes now belong to a graph that is older than it.
                    if let Some(capture) = self.ended.last_mut() {
                        capture.earlier_graph = 0;
                    }
                }
            }
        }
        if self.captured_nodes > MAX_NODES {
            self.open.clear();
            self.ended.clear();
            self.captured_nodes = 0;
            self.has_unknown_graph = true;
        }
    }

    fn add_to_capture(&mut self, thread: ThreadId, step: CaptureStep, site: Option<&Site>) {
        let Some(capture) = self.open.get_mut(&thread) else {
            return;
        };
        if step == CaptureStep::Branch {
            capture.has_branches = true;
            return;
        }
        if step == CaptureStep::AddKernel {
            capture.kernels.push(CapturedKernel {
                node: capture.nodes,
                stack: site.and_then(stack_with_range),
            });
        }
        capture.nodes += 1;
        self.captured_nodes += 1;
    }

    /// The stack of a kernel that has run as this node of a graph.
    #[inline]
    pub fn stack_of(&mut self, graph: u32, node: u32, run: u32) -> Option<&SharedStack> {
        self.highest_graph = self.highest_graph.max(graph);
        if self.ended.is_empty() {
            return None;
        }
        if self.graph_nodes > MAX_NODES {
            self.forget_graphs();
        }
        let state = self.graphs.entry(graph).or_insert(Graph::Learning {
            correlation: run,
            nodes: Vec::new(),
        });
        if let Graph::Learning { correlation, nodes } = state {
            if *correlation == run {
                nodes.push(node);
                self.graph_nodes += 1;
                return None;
            }
            nodes.sort_unstable();
            let mut stacks = FxHashMap::default();
            if !self.has_unknown_graph {
                stacks = agreed_stacks(&self.ended, graph, nodes);
            }
            *state = Graph::Known(stacks);
        }
        match state {
            Graph::Known(stacks) => stacks.get(&node),
            Graph::Learning { .. } => None,
        }
    }

    fn forget_graphs(&mut self) {
        self.graphs.clear();
        self.graph_nodes = 0;
    }
}

/// The stacks on which all captures agree that a graph with these kernels may come from.
fn agreed_stacks(captures: &[Capture], graph: u32, nodes: &[u32]) -> FxHashMap<u32, SharedStack> {
    let mut agreed: Option<Vec<Option<&SharedStack>>> = None;
    for capture in captures {
        if graph <= capture.earlier_graph || capture.kernels.len() != nodes.len() {
            continue;
        }
        if capture.has_branches {
            return FxHashMap::default();
        }
        let kernels = capture.kernels.iter();
        if !kernels.clone().map(|kernel| &kernel.node).eq(nodes) {
            continue;
        }
        let stacks = kernels.map(|kernel| kernel.stack.as_ref());
        let agreed = agreed.get_or_insert_with(|| stacks.clone().collect());
        for (so_far, stack) in agreed.iter_mut().zip(stacks) {
            if *so_far != stack {
                *so_far = None;
            }
        }
    }
    let stacks = nodes.iter().zip(agreed.unwrap_or_default());
    stacks
        .filter_map(|(&node, stack)| Some((node, stack?.clone())))
        .collect()
}

/// The site's stack, with its range as the innermost entry.
fn stack_with_range(site: &Site) -> Option<SharedStack> {
    let Some(range) = &site.range else {
        return site.stack.clone();
    };
    let mut entries = site.stack.as_deref().unwrap_or_default().to_vec();
    entries.push(Entry {
        kind: EntryKind::RANGE,
        function: Arc::clone(range),
        ..Entry::default()
    });
    wire::stack::shorten(&mut entries);
    Some(entries.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: ThreadId = ThreadId(1);

    /// Captures and instantiates a graph. `-` is a copy, `Y` a branch, and any other letter a kernel
    /// under a range of that name.
    fn capture(stacks: &mut GraphStacks, nodes: &str) {
        stacks.see_call(THREAD, CaptureStep::Begin, None);
        for letter in nodes.chars() {
            let step = match letter {
                '-' => CaptureStep::AddOtherNode,
                'Y' => CaptureStep::Branch,
                _ => CaptureStep::AddKernel,
            };
            let site = Site {
                stack: None,
                range: Some(letter.to_string().into()),
            };
            stacks.see_call(THREAD, step, Some(&site));
        }
        stacks.see_call(THREAD, CaptureStep::End, None);
        stacks.see_call(THREAD, CaptureStep::Instantiate, None);
    }

    /// Runs a graph twice, and gives the ranges of the second run's kernels, with `?` for none.
    fn run(stacks: &mut GraphStacks, graph: u32, nodes: &[u32]) -> String {
        for &node in nodes {
            stacks.stack_of(graph, node, 1);
        }
        let mut ranges = String::new();
        for &node in nodes {
            ranges += stacks
                .stack_of(graph, node, 2)
                .map_or("?", |stack| &stack[0].function);
        }
        ranges
    }

    #[test]
    fn each_graph_finds_its_capture_by_the_places_of_its_kernels() {
        let mut stacks = GraphStacks::default();
        capture(&mut stacks, "ab-c");
        capture(&mut stacks, "d-ef");
        assert_eq!(run(&mut stacks, 5, &[0, 2, 3]), "def");
        assert_eq!(run(&mut stacks, 2, &[3, 0, 1]), "cab");
        assert_eq!(run(&mut stacks, 8, &[0, 1, 2]), "???");
    }

    #[test]
    fn captures_that_look_alike_give_only_what_they_agree_on() {
        let mut stacks = GraphStacks::default();
        capture(&mut stacks, "abc");
        capture(&mut stacks, "axc");
        assert_eq!(run(&mut stacks, 2, &[0, 1, 2]), "a?c");
    }

    #[test]
    fn a_graph_that_ran_before_a_capture_does_not_come_from_it() {
        let mut stacks = GraphStacks::default();
        run(&mut stacks, 2, &[0]);
        capture(&mut stacks, "a");
        assert_eq!(run(&mut stacks, 2, &[0]), "?");
        assert_eq!(run(&mut stacks, 5, &[0]), "a");
    }

    #[test]
    fn branches_and_graphs_that_were_built_by_hand_leave_a_doubt() {
        let mut stacks = GraphStacks::default();
        capture(&mut stacks, "aYb");
        assert_eq!(run(&mut stacks, 2, &[0, 1]), "??");
        capture(&mut stacks, "c");
        stacks.see_call(THREAD, CaptureStep::Instantiate, None);
        assert_eq!(run(&mut stacks, 7, &[0]), "?");
    }

    #[test]
    fn an_update_takes_away_the_stacks_that_it_changes() {
        let mut stacks = GraphStacks::default();
        capture(&mut stacks, "ab");
        assert_eq!(run(&mut stacks, 2, &[0, 1]), "ab");
        for step in [
            CaptureStep::Begin,
            CaptureStep::AddKernel,
            CaptureStep::AddKernel,
            CaptureStep::End,
            CaptureStep::Update,
        ] {
            stacks.see_call(THREAD, step, None);
        }
        assert_eq!(run(&mut stacks, 2, &[0, 1]), "??");
    }
}
