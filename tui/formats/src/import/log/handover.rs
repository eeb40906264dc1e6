//! Holds a log's first lines back until they show how the log is to be read.

use std::io::Write;

use crate::Error;

/// Turns the lines of one kind of log into a recording.
pub trait LineWriter {
    type Line;

    fn add(&mut self, line: &Self::Line) -> Result<(), Error>;
}

/// The way of a log's lines to their writer, which is made only once enough of them have come.
pub struct Handover<'a, W: LineWriter> {
    /// Where the frames go, until `writer` takes it over.
    out: Option<&'a mut dyn Write>,
    held: Vec<W::Line>,
    pub writer: Option<W>,
}

impl<'a, W: LineWriter> Handover<'a, W> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Handover {
            out: Some(out),
            held: Vec::new(),
            writer: None,
        }
    }

    /// Whether any line has come.
    pub fn has_lines(&self) -> bool {
        self.writer.is_some() || !self.held.is_empty()
    }

    /// Writes a line, or holds it if there is no writer yet.
    pub fn add(&mut self, line: W::Line) -> Result<(), Error> {
        match &mut self.writer {
            Some(writer) => writer.add(&line),
            None => {
                self.held.push(line);
                Ok(())
            }
        }
    }

    /// Begins to write if lines are held, and `choose` can tell from them how to read the log.
    /// `new_writer` gets that choice and the first line.
    pub fn try_begin<C>(
        &mut self,
        choose: impl FnOnce(&[W::Line]) -> Option<C>,
        new_writer: impl FnOnce(C, &W::Line, &'a mut dyn Write) -> W,
    ) -> Result<(), Error> {
        if let Some(first) = self.held.first()
            && let Some(choice) = choose(&self.held)
            && let Some(out) = self.out.take()
        {
            let writer = self.writer.insert(new_writer(choice, first, out));
            for line in self.held.drain(..) {
                writer.add(&line)?;
            }
        }
        Ok(())
    }
}
