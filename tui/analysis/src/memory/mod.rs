//! What a trace says about GPU memory: who holds it, how its layers add up, and what grows.
//!
//! ```text
//! the process, by the sensors
//! ├─ unexplained: the context and the loaded modules
//! └─ the driver's allocations
//!    ├─ reserved by PyTorch ── its tensors, by line
//!    └─ device, pool and virtual memory, by line
//! ```

pub mod gauges;
mod holders;
mod layers;
pub(crate) mod leaks;
mod statement;
mod trend;

pub use holders::{Holding, Identity};
pub use layers::Layer;
pub use statement::{Moment, Statement};

use crate::units;

/// Writes a change of a size with its sign, such as `+1.50 MiB`.
pub fn signed_bytes(bytes: f64) -> String {
    let size = units::bytes(bytes.abs() as u64);
    match bytes {
        ..0.0 => format!("-{size}"),
        0.0 => size,
        _ => format!("+{size}"),
    }
}

/// How much larger `after` is than `before`.
fn difference(before: u64, after: u64) -> i64 {
    let exact = i128::from(after) - i128::from(before);
    exact.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
