//! The ids by which records and events refer to each other. Each travels as its plain integer.

use core::fmt;
use core::num::ParseIntError;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $type:ident($integer:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $type(pub $integer);

        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl FromStr for $type {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map($type)
            }
        }
    )*};
}

ids! {
    /// A recorded process, counted from 1. It is not a pid, since pids repeat in containers.
    ProcessId(u32);
    /// A thread of one process, as that process sees it.
    ThreadId(u32);
    /// A CUDA stream of one process.
    StreamId(u32);
    /// A GPU of the node. It is the N of the metrics named `gpuN.*`.
    DeviceId(u16);
    /// A [`Metric`](crate::record::Metric).
    MetricId(u32);
    /// A hardware [`Counter`](crate::record::Counter).
    CounterId(u32);
    /// A [`Name`](crate::record::Name), a [`Shape`](crate::record::Shape) or a
    /// [`Stack`](crate::record::Stack). They share one series of ids.
    DefinitionId(u32);
}

impl ProcessId {
    /// The owner of what belongs to the machine and not to a program, such as sensor samples.
    pub const NODE: ProcessId = ProcessId(0);
}

impl DefinitionId {
    /// The id that no definition has.
    pub const NONE: DefinitionId = DefinitionId(0);
}
