//! The other frameworks that write Chrome's format. Each marks its GPU work in a way of its own.

mod onnx;
mod tensorflow;
mod xla;

use std::borrow::Cow;

use wire::codes::{Direction, Level, Memory, Route};
use wire::record::Shape;
use wire::{DeviceId, Kind};

use super::event::TraceEvent;
use crate::Error;
use crate::import::timeline::{StagedEvent, TextStore, Timeline};

/// What an event with a duration is, in a dialect.
pub enum Meaning<'a> {
    Work(Work),
    Call {
        function: Cow<'a, str>,
        correlation: u32,
    },
    /// A range, with the category that PyTorch has for its like.
    Range(&'static str),
    /// An operator on a thread of this name, in the one process that the file does not name.
    Operator {
        thread: String,
    },
    /// It says nothing beyond other events.
    Restated,
}

/// A piece of GPU work, without its times and name.
pub struct Work {
    device: DeviceId,
    stream: u32,
    correlation: u32,
    operation: Operation,
}

enum Operation {
    Kernel { shape: Shape, graph: i64 },
    Graph { id: i64 },
    Copy { route: Route, bytes: i64 },
    Memset { memory: Memory, bytes: i64 },
}

impl Operation {
    /// A copy of which only the direction is known.
    fn copy(direction: Direction) -> Self {
        let route = Route {
            direction,
            ..Route::default()
        };
        Operation::Copy { route, bytes: 0 }
    }
}

impl Work {
    /// Completes `timed`, which has only its times.
    pub fn stage(
        self,
        name: &str,
        timed: StagedEvent,
        texts: &mut TextStore,
    ) -> Result<StagedEvent, Error> {
        let (kind, op, value) = match self.operation {
            Operation::Kernel { shape, graph } => {
                (Kind::Kernel, texts.add_kernel(name, shape)?, graph)
            }
            Operation::Graph { id } => (Kind::Graph, 0, id),
            Operation::Copy { route, bytes } => (Kind::Copy, route.to_op().into(), bytes),
            Operation::Memset { memory, bytes } => (Kind::Memset, memory.0.into(), bytes),
        };
        Ok(StagedEvent {
            kind,
            op,
            value,
            device: self.device,
            lane: self.stream,
            correlation: self.correlation,
            ..timed
        })
    }
}

/// The dialect of one file, as far as its events have shown it.
#[derive(Default)]
pub enum Dialect {
    /// PyTorch's, which is also taken for any file that shows no other.
    #[default]
    Kineto,
    Onnx,
    TensorFlow(tensorflow::Rows),
    Xla(xla::Rows),
}

impl Dialect {
    pub fn is_kineto(&self) -> bool {
        matches!(self, Dialect::Kineto)
    }

    /// Takes the event that names a process. Returns whether that is really a row of a GPU.
    pub fn name_process(&mut self, event: &TraceEvent, name: &str) -> bool {
        if self.is_kineto() && tensorflow::is_row_name(name) {
            *self = Dialect::TensorFlow(tensorflow::Rows::default());
        } else if self.is_kineto() && xla::is_plane_name(name) {
            *self = Dialect::Xla(xla::Rows::default());
        }
        match self {
            Dialect::TensorFlow(rows) => rows.name_process(event, name),
            Dialect::Xla(rows) => rows.name_process(event, name),
            Dialect::Kineto | Dialect::Onnx => false,
        }
    }

    pub fn name_thread(&mut self, event: &TraceEvent, name: &str) {
        if let Dialect::Xla(rows) = self {
            rows.name_thread(event, name);
        }
    }

    /// What an event with these times is. It is `None` if PyTorch's rules apply.
    pub fn meaning<'a>(
        &mut self,
        event: &TraceEvent<'a>,
        timed: &StagedEvent,
    ) -> Option<Meaning<'a>> {
        if self.is_kineto() && onnx::is_own_event(event) {
            *self = Dialect::Onnx;
        }
        match self {
            Dialect::Kineto => None,
            Dialect::Onnx => onnx::meaning(event),
            Dialect::TensorFlow(rows) => rows.meaning(event, timed),
            Dialect::Xla(rows) => Some(rows.meaning(event)),
        }
    }

    /// Corrects GPU work by what the rest of the file has shown.
    pub fn correct(&self, work: &mut StagedEvent) {
        if let Dialect::TensorFlow(rows) = self {
            rows.correct(work);
        }
    }

    /// Names the file's producer, and says what its files lack.
    pub fn describe(&self, timeline: &mut Timeline) {
        match self {
            Dialect::Kineto => {}
            Dialect::Onnx => {
                timeline.set_producer("ONNX Runtime", onnx::ADVICE_WITHOUT_WORK);
                timeline.note(Level::INFO, onnx::NOTE);
            }
            Dialect::TensorFlow(_) => {
                timeline.set_producer("TensorFlow timeline", tensorflow::ADVICE_WITHOUT_WORK);
                timeline.note(Level::INFO, tensorflow::NOTE);
            }
            Dialect::Xla(rows) => {
                timeline.set_producer("JAX or TensorFlow profiler", xla::ADVICE_WITHOUT_WORK);
                if let Some(warning) = rows.warning() {
                    timeline.note(Level::WARNING, warning);
                }
            }
        }
    }
}

/// The number with which `text` begins.
fn leading_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    let mut pieces = text.split(|character: char| !character.is_ascii_digit());
    pieces.next()?.parse().ok()
}
