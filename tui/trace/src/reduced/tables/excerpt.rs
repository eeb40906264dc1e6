//! The tables that a cut carries over.

use wire::DefinitionId;
use wire::Kind;
use wire::measure::Span;
use wire::record::{Subject, Totals};

use crate::{NameId, View, lock};

impl View {
    /// The whole tables that end in `span` or at its end, each series in order.
    pub fn tables_in(&self, span: Span) -> impl Iterator<Item = &Totals> {
        let all = self.state.reduced.tables.series.values().flatten().map(|table| &**table);
        all.filter(move |table| (span.start..=span.end).contains(&table.until_ns))
    }

    /// The name that a subject, or an event of a later release, gives by its id in the stream.
    pub fn defined_name(&self, id: DefinitionId) -> NameId {
        lock(&self.shared.names).subject(Subject { kind: Kind::Kernel, op: id.0 })
    }
}
