//! What the two collectors of stacks know about the process: its Python and its libraries.

use std::sync::OnceLock;

use native::Modules;
use python::Interpreter;
use wire::codes::Level;

use crate::outbox::Outbox;

#[derive(Default)]
pub struct StackSources {
    interpreter: OnceLock<Interpreter>,
    pub modules: Modules,
}

impl StackSources {
    /// Looks at the process as a recording begins, and says if its Python cannot be read.
    pub fn prepare(&self, outbox: &Outbox) {
        self.modules.refresh();
        if self.interpreter.get().is_some() {
            return;
        }
        match Interpreter::find() {
            Ok(Some(interpreter)) => _ = self.interpreter.set(interpreter),
            Ok(None) => {}
            Err(reason) => outbox.note(Level::INFO, &reason.to_string()),
        }
    }

    #[inline]
    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.interpreter.get()
    }
}
