//! Places recordings on one axis by the clocks in their headers.

use std::collections::BTreeMap;

use trace::{MAX_MOVE_NS, View};
use wire::record::Header;

/// What a recording's place on the axis rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// It is of the node whose clock the axis has.
    #[default]
    Node,
    /// Its node's clock was matched to an earlier node's by collectives.
    Collectives,
    /// The two nodes' wall clocks are taken to agree.
    WallClock,
    /// It does not say when it was made, so it begins where the axis does.
    Unknown,
}

impl Basis {
    /// The name that programs get.
    pub fn name(self) -> &'static str {
        match self {
            Basis::Node => "node",
            Basis::Collectives => "collectives",
            Basis::WallClock => "wall clock",
            Basis::Unknown => "unknown",
        }
    }
}

/// Where a recording lies on the axis, and how well that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// The recordings with the same number are of one node, and share its clock. That of node 0 is
    /// the axis's.
    pub node: usize,
    /// The first of the nodes whose clocks have been matched with this one's, which may be itself.
    pub matched_with: usize,
    /// Where the recording's own time 0 lies.
    pub offset_ns: u64,
    pub basis: Basis,
    /// By how much collectives showed the node's wall clock to be ahead of that first node's.
    pub skew_ns: Option<i64>,
    /// By how much the recording's times may be off against that first node's, if that is known.
    pub doubt_ns: Option<u64>,
}

/// What collectives have shown of one node's clock.
#[derive(Clone, Copy, Debug)]
pub struct Correction {
    /// The node against which it is measured.
    pub matched_with: usize,
    /// By how much its times lie too late on the axis.
    pub skew_ns: i64,
    pub doubt_ns: u64,
}

/// Applies the corrections of some nodes. The axis again begins with the earliest recording.
pub(super) fn correct(clocks: &mut [Clock], corrections: &BTreeMap<usize, Correction>) {
    let offset_of = |clock: &Clock| {
        let skew_ns = corrections.get(&clock.node).map_or(0, |own| own.skew_ns);
        i128::from(clock.offset_ns) - i128::from(skew_ns)
    };
    let earliest = clocks.iter().map(offset_of).min().unwrap_or(0);
    for clock in clocks {
        clock.offset_ns = (offset_of(clock) - earliest).min(MAX_MOVE_NS.into()) as u64;
        if let Some(correction) = corrections.get(&clock.node) {
            clock.matched_with = correction.matched_with;
            clock.skew_ns = (clock.basis == Basis::WallClock).then_some(correction.skew_ns);
            clock.doubt_ns = Some(correction.doubt_ns);
            clock.basis = Basis::Collectives;
        }
    }
}

/// Gives each recording its clock. The axis begins with the earliest of them.
pub(super) fn by_headers(views: &[View]) -> Vec<Clock> {
    let headers: Vec<&Header<String>> = views.iter().map(|view| &view.facts().header).collect();
    let mut nodes: Vec<&Header<String>> = Vec::new();
    let mut clocks = Vec::new();
    let mut origins = Vec::new();
    for &header in &headers {
        let known = nodes.iter().position(|first| is_same_node(first, header));
        let node = known.unwrap_or(nodes.len());
        if known.is_none() {
            nodes.push(header);
        }

        let origin = origin_ns(header, nodes[node]);
        let basis = match origin {
            _ if clocks.is_empty() => Basis::Node,
            Some(_) if nodes[0].wall_ns == 0 => Basis::Unknown,
            Some(_) if node == 0 => Basis::Node,
            Some(_) => Basis::WallClock,
            None => Basis::Unknown,
        };
        origins.push(origin);
        clocks.push(Clock {
            node,
            matched_with: node,
            basis,
            doubt_ns: (basis == Basis::Node).then_some(0),
            ..Clock::default()
        });
    }

    let earliest = origins.iter().flatten().min().copied().unwrap_or(0);
    for (clock, origin) in clocks.iter_mut().zip(origins) {
        let offset = origin.map_or(0, |origin| origin - earliest);
        clock.offset_ns = offset.min(MAX_MOVE_NS.into()) as u64;
    }
    clocks
}

/// Whether two recordings were made on one node. Names alone can repeat, as `localhost` does, and
/// so can the clocks of virtual machines that were copied.
fn is_same_node(a: &Header<String>, b: &Header<String>) -> bool {
    let may_share_clock = a.clock_id == b.clock_id || a.clock_id == 0 || b.clock_id == 0;
    let have_times = a.wall_ns != 0 && b.wall_ns != 0;
    !a.host.is_empty() && a.host == b.host && may_share_clock && have_times
}

/// A recording's time 0 on its node's wall clock, as that was when the node's `first` recording
/// began. The wall clock may have been set since, which the monotonic clock never is.
fn origin_ns(header: &Header<String>, first: &Header<String>) -> Option<i128> {
    if header.wall_ns == 0 {
        return None;
    }
    if header.clock_id == 0 || first.clock_id == 0 {
        return Some(header.wall_ns.into());
    }
    let later_ns = header.monotonic_ns.wrapping_sub(first.monotonic_ns) as i64;
    Some(i128::from(first.wall_ns) + i128::from(later_ns))
}
