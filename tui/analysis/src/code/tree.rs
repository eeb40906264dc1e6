//! Merges the stacks of a window into a tree, from their outermost entries inwards.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use trace::{Stack, StackEntry, StackId};
use wire::stack::EntryKind;

use super::costs::{Cost, Costs, Measure};

/// A tree has at most this many nodes. The cheapest stacks then end at the deepest node they share.
const MAX_NODES: usize = 1 << 20;

/// What a tree does with the entries that are not the user's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libraries {
    /// Of those that follow each other, only the one that the user's code called is kept. A stack
    /// with no code of the user's keeps only its location. NVTX ranges always stay.
    Folded,
    Shown,
}

/// An entry of a [`CallTree`], as called by way of its parents.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Only the root has none.
    pub entry: Option<Arc<StackEntry>>,
    /// The index of the parent. Only the root has none.
    pub parent: Option<usize>,
    /// The indices of the children, costliest first.
    pub children: Vec<usize>,
    /// How many nodes lie above this one.
    pub depth: usize,
    /// The cost of the node with all below it.
    pub total: Cost,
    /// The cost of the stacks that end here.
    pub own: Cost,
    /// The stacks that end here, costliest first.
    pub stacks: Vec<StackId>,
}

/// The stacks that take any time by one measure, as a tree.
#[derive(Clone, Debug)]
pub struct CallTree {
    pub measure: Measure,
    /// The [root](Self::ROOT) comes first, and each node after its parent.
    pub nodes: Vec<Node>,
    /// What has no stack, and so is not in the root's total.
    pub unattributed: Cost,
}

/// What tells a node from the others.
#[derive(PartialEq, Eq, Hash)]
struct NodeKey {
    parent: usize,
    /// Stacks share their equal entries, so an entry's address stands for its long texts.
    entry: *const StackEntry,
}

impl CallTree {
    /// The index of the node that stands for all stacks together.
    pub const ROOT: usize = 0;

    pub fn new(costs: &Costs, measure: Measure, libraries: Libraries) -> Self {
        let mut stacks: Vec<_> = costs.stacks.iter().collect();
        stacks.retain(|stack| stack.cost.ns(measure) > 0);
        stacks.sort_by_key(|stack| Reverse(stack.cost.ns(measure)));

        let mut tree = CallTree {
            measure,
            nodes: vec![Node::default()],
            unattributed: costs.unattributed,
        };
        let mut indices = HashMap::new();
        for stack in stacks {
            let mut index = Self::ROOT;
            tree.nodes[index].total.add(&stack.cost);
            for entry in shown_entries(&stack.stack, libraries) {
                let Some(child) = tree.child(index, entry, &mut indices) else {
                    break;
                };
                index = child;
                tree.nodes[index].total.add(&stack.cost);
            }
            tree.nodes[index].own.add(&stack.cost);
            tree.nodes[index].stacks.push(stack.id);
        }

        for index in 0..tree.nodes.len() {
            let mut children = std::mem::take(&mut tree.nodes[index].children);
            children.sort_by_key(|&child| Reverse(tree.nodes[child].total.ns(measure)));
            tree.nodes[index].children = children;
        }
        tree
    }

    /// Finds or adds the child with this entry, unless the tree is full.
    fn child(
        &mut self,
        parent: usize,
        entry: &Arc<StackEntry>,
        indices: &mut HashMap<NodeKey, usize>,
    ) -> Option<usize> {
        let key = NodeKey {
            parent,
            entry: Arc::as_ptr(entry),
        };
        if let Some(&known) = indices.get(&key) {
            return Some(known);
        }
        let index = self.nodes.len();
        if index >= MAX_NODES {
            return None;
        }
        self.nodes.push(Node {
            entry: Some(entry.clone()),
            parent: Some(parent),
            depth: self.nodes[parent].depth + 1,
            ..Node::default()
        });
        self.nodes[parent].children.push(index);
        indices.insert(key, index);
        Some(index)
    }

    /// The stacks that pass through a node. [`View::with_stack`](trace::View::with_stack) finds
    /// their events, and [`Gap::stack`](trace::Gap::stack) their gaps.
    pub fn stacks_under(&self, index: usize) -> HashSet<StackId> {
        let mut stacks = HashSet::new();
        let mut pending = vec![index];
        while let Some(index) = pending.pop() {
            stacks.extend(&self.nodes[index].stacks);
            pending.extend(&self.nodes[index].children);
        }
        stacks
    }
}

fn shown_entries(stack: &Stack, libraries: Libraries) -> impl Iterator<Item = &Arc<StackEntry>> {
    let entries = stack.entries();
    let shown = entries.iter().enumerate().filter(move |&(index, entry)| {
        let is_called_by_user = index > 0 && entries[index - 1].is_own;
        libraries == Libraries::Shown
            || entry.is_own
            || is_called_by_user
            || entry.kind == EntryKind::RANGE
            || index == stack.location_index()
    });
    shown.map(|(_, entry)| entry)
}
