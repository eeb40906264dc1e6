//! What the sensors hand to their caller.

use wire::Event;
use wire::codes::Level;
use wire::record::{Device, Metric};

/// One message from the sensors.
#[derive(Clone, Debug)]
pub enum Output {
    /// A GPU. Its UUID is all zeros if only CUDA can tell it, as on most Jetsons.
    Gpu(Device<String>),
    /// A MIG instance, which counts as a GPU. The card that it is part of does not.
    MigInstance {
        instance: Device<String>,
        card_uuid: [u8; 16],
    },
    /// The version of NVIDIA's driver.
    Driver(String),
    /// A metric's definition. It precedes the samples, and is repeated if the metric's interval or
    /// source changes.
    Metric(Metric<String>),
    Samples(Vec<Event>),
    Note(Level, String),
    /// Every `Gpu`, `MigInstance` and `Driver` has been sent.
    Discovered,
}
