//! Numbers the metrics of an imported file.

use rustc_hash::FxHashMap;
use wire::MetricId;
use wire::record::Metric;

use crate::{Error, limits};

/// The metrics of an import, numbered from 1 in order of appearance.
#[derive(Default)]
pub struct MetricTable {
    ids: FxHashMap<String, MetricId>,
    metrics: Vec<Metric<String>>,
}

impl MetricTable {
    /// The id of the metric with this name. For a new name, `describe` gives all fields but the id
    /// and the name.
    pub fn id(
        &mut self,
        name: &str,
        describe: impl FnOnce() -> Metric<String>,
    ) -> Result<MetricId, Error> {
        let name = wire::limits::clip(name);
        if let Some(&id) = self.ids.get(name) {
            return Ok(id);
        }
        if self.metrics.len() == limits::METRICS {
            return Err(Error::limit("the number of metrics", limits::METRICS));
        }
        let id = MetricId(self.metrics.len() as u32 + 1);
        self.metrics.push(Metric {
            id,
            name: name.to_owned(),
            ..describe()
        });
        self.ids.insert(name.to_owned(), id);
        Ok(id)
    }

    pub fn all(&self) -> &[Metric<String>] {
        &self.metrics
    }
}
