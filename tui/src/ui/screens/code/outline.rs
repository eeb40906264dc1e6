//! Keeps a call tree, which of its nodes are open, and the user's place in it.

use std::collections::HashMap;
use std::sync::Arc;

use analysis::Analysis;
use analysis::code::{CallTree, Costs, Libraries, Measure, Node, words};
use analysis::table::Table;
use analysis::tables::lines::LineTable;
use trace::{Direction, StackEntry};

use crate::ui::cursor::Cursor;

/// A node starts open if it has one such part of all the time.
const OPEN_FROM_PARTS: u64 = 10;

/// A call tree as the user has arranged it. Nodes are given by their indices.
pub struct Outline {
    pub analysis: Arc<Analysis>,
    pub costs: Costs,
    pub tree: CallTree,
    /// The root is selected only if the tree is empty.
    pub selected: usize,
    /// The node that the flame graph gives its whole width.
    pub zoom: usize,
    /// The nodes that are not hidden in a closed one, from top to bottom, without the root.
    pub rows: Vec<usize>,
    /// The place of the selected node among `rows`.
    pub cursor: Cursor,
    is_open: Vec<bool>,
    libraries: Libraries,
}

impl Outline {
    /// Makes a tree that is open down to the line that `gptui lines` puts first. Without a
    /// `measure`, it is by the one that says more.
    pub fn new(analysis: Arc<Analysis>, measure: Option<Measure>, libraries: Libraries) -> Self {
        let costs = Costs::new(&analysis.view, &analysis.totals);
        let measure = measure.unwrap_or(costs.telling_measure());
        let tree = CallTree::new(&costs, measure, libraries);
        let open_from_ns = tree.nodes[CallTree::ROOT].total.ns(measure) / OPEN_FROM_PARTS;
        let nodes = tree.nodes.iter();
        let mut outline = Outline {
            is_open: nodes
                .map(|node| node.total.ns(measure) >= open_from_ns)
                .collect(),
            analysis,
            costs,
            tree,
            selected: CallTree::ROOT,
            zoom: CallTree::ROOT,
            rows: Vec::new(),
            cursor: Cursor::default(),
            libraries,
        };
        let first = outline.node(CallTree::ROOT).children.first().copied();
        if let Some(node) = outline.node_of_top_line().or(first) {
            outline.select(node);
        }
        outline
    }

    /// Finds the costliest node of the line that is most worth changing.
    fn node_of_top_line(&self) -> Option<usize> {
        let measure = self.tree.measure;
        let analysis = &self.analysis;
        let steady = analysis.steady_totals.as_ref();
        let mut lines = LineTable::new(&analysis.view, &analysis.totals, steady, None);
        if lines.measure() != measure {
            lines = LineTable::new(&analysis.view, &analysis.totals, None, Some(measure));
        }
        if lines.is_empty() {
            return None;
        }
        let top_line = lines.row(0);
        let location = top_line.location()?;
        (0..self.tree.nodes.len())
            .filter(|&node| self.entry(node) == Some(location))
            .max_by_key(|&node| self.ns(node))
    }

    /// Takes over what the user has opened and selected in an older tree by the same measure.
    pub fn take_place_from(&mut self, old: &Outline) {
        if old.is_empty() || self.is_empty() || old.tree.measure != self.tree.measure {
            return;
        }
        if old.libraries != self.libraries {
            return self.select_like(old);
        }
        // Each node comes after its parent, so one pass pairs them all.
        let mut counterparts = HashMap::from([(CallTree::ROOT, CallTree::ROOT)]);
        for index in 0..old.tree.nodes.len() {
            let Some(&own) = counterparts.get(&index) else {
                continue;
            };
            self.is_open[own] = old.is_open[index];
            let children = self.node(own).children.iter();
            let by_entry: HashMap<_, _> = children.map(|&own| (self.entry(own), own)).collect();
            for &child in &old.node(index).children {
                if let Some(&own) = by_entry.get(&old.entry(child)) {
                    counterparts.insert(child, own);
                }
            }
        }
        self.zoom = counterparts.get(&old.zoom).copied().unwrap_or(self.zoom);
        self.cursor = old.cursor;
        let selected = counterparts.get(&old.selected).copied();
        self.select(selected.unwrap_or(self.selected));
    }

    /// Selects what is selected in a tree with other entries of the same stacks, or else the
    /// nearest of its callers that this tree has.
    fn select_like(&mut self, old: &Outline) {
        let mut leaf = old.selected;
        while old.node(leaf).stacks.is_empty() {
            leaf = old.node(leaf).children[0];
        }
        let stack = old.node(leaf).stacks[0];
        let mut nodes = self.tree.nodes.iter();
        let Some(own_leaf) = nodes.position(|node| node.stacks.contains(&stack)) else {
            return;
        };
        let same = old.path_up(old.selected).find_map(|old_node| {
            self.path_up(own_leaf)
                .find(|&node| self.entry(node) == old.entry(old_node))
        });
        self.select(same.unwrap_or(own_leaf));
    }

    pub fn is_empty(&self) -> bool {
        self.tree.nodes.len() == 1
    }

    pub fn node(&self, node: usize) -> &Node {
        &self.tree.nodes[node]
    }

    /// Gives a node's entry. Only the root has none.
    pub fn entry(&self, node: usize) -> Option<&StackEntry> {
        self.node(node).entry.as_deref()
    }

    /// Gives the time of a node with all below it.
    pub fn ns(&self, node: usize) -> u64 {
        self.node(node).total.ns(self.tree.measure)
    }

    /// Whether a node's time rests on samples.
    pub fn is_estimate(&self, node: usize) -> bool {
        self.tree.measure == Measure::IdleTime && self.node(node).total.samples > 0
    }

    /// Gives the time that has no stack.
    pub fn unattributed_ns(&self) -> u64 {
        self.tree.unattributed.ns(self.tree.measure)
    }

    /// Gives the time that shares are of, with what has no stack.
    pub fn whole_ns(&self) -> u64 {
        self.ns(CallTree::ROOT)
            .saturating_add(self.unattributed_ns())
    }

    pub fn is_open(&self, node: usize) -> bool {
        self.is_open[node]
    }

    /// Lists a node and then its callers, without the root.
    pub fn path_up(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| self.node(node).parent)
            .filter(|&node| node != CallTree::ROOT)
    }

    /// Selects a node, and opens its callers.
    pub fn select(&mut self, node: usize) {
        self.selected = node;
        let callers: Vec<usize> = self.path_up(node).skip(1).collect();
        for caller in callers {
            self.is_open[caller] = true;
        }
        self.rows = self.in_order(|node| self.is_open[node]);
        self.cursor.set_length(self.rows.len());
        self.cursor.index = self.rows.iter().position(|&row| row == node).unwrap_or(0);
    }

    /// Lists the nodes from top to bottom, without the root and what lies in a closed node.
    fn in_order(&self, is_open: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut nodes = Vec::new();
        let mut pending = self.node(CallTree::ROOT).children.clone();
        pending.reverse();
        while let Some(node) = pending.pop() {
            nodes.push(node);
            if is_open(node) {
                pending.extend(self.node(node).children.iter().rev());
            }
        }
        nodes
    }

    /// Moves down by `rows`, or up if that is negative.
    pub fn move_rows(&mut self, rows: isize) {
        self.cursor.move_by(rows);
        if let Some(&node) = self.rows.get(self.cursor.index) {
            self.selected = node;
        }
    }

    /// Goes to the costliest callee this many times, or to the caller if the number is negative.
    pub fn move_inwards(&mut self, levels: isize) {
        let first_callee = |&node: &usize| self.node(node).children.first().copied();
        let path: Vec<usize> = if levels < 0 {
            self.path_up(self.selected).collect()
        } else {
            std::iter::successors(Some(self.selected), first_callee).collect()
        };
        if let Some(&node) = path.get(levels.unsigned_abs()).or(path.last()) {
            self.select(node);
        }
    }

    /// Goes to the node of the same depth that lies this far to the right in the flame graph.
    pub fn move_sideways(&mut self, distance: isize) {
        let depth = self.node(self.selected).depth;
        let mut level = self.in_order(|node| self.node(node).depth < depth);
        level.retain(|&node| self.node(node).depth == depth);
        let position = level.iter().position(|&node| node == self.selected);
        if let Some(&node) = position.and_then(|at| level.get(at.checked_add_signed(distance)?)) {
            self.select(node);
        }
    }

    pub fn toggle_open(&mut self) {
        self.is_open[self.selected] ^= true;
        self.select(self.selected);
    }

    /// Closes the selected node, or else goes to its caller.
    pub fn close_or_leave(&mut self) {
        if self.is_open[self.selected] && !self.node(self.selected).children.is_empty() {
            self.toggle_open();
        } else {
            self.move_inwards(-1);
        }
    }

    /// Opens the selected node, or else goes to its costliest callee.
    pub fn open_or_enter(&mut self) {
        if self.is_open[self.selected] {
            self.move_inwards(1);
        } else {
            self.toggle_open();
        }
    }

    /// Selects the next node that has `query` in its file, line or function, open or not. Returns
    /// whether there is one.
    pub fn search(&mut self, query: &str, direction: Direction) -> bool {
        let query = query.to_lowercase();
        let nodes = self.in_order(|_| true);
        let mut cursor = Cursor::default();
        cursor.index = nodes
            .iter()
            .position(|&node| node == self.selected)
            .unwrap_or(0);
        let is_found = cursor.search(nodes.len(), direction, |place| {
            let text = self.entry(nodes[place]).map(words::entry_with_path);
            text.is_some_and(|text| text.to_lowercase().contains(&query))
        });
        if is_found {
            self.select(nodes[cursor.index]);
        }
        is_found
    }
}
