//! Hides secrets in a stream that is copied as bytes.

use std::io::{self, Write};

use wire::block::{Block, Unpacker};
use wire::{Batch, Content, Frame, frame, limits};

use crate::known::{MIN_SECRET_BYTES, Secrets};

/// The most bytes that are searched for a command line, in a piece that is no frame.
const MAX_SEARCHED_BYTES: usize = 2 * limits::TEXT_BYTES;

/// Passes a stream on as it was written, without what a console did to it, except for the frames
/// that hold a secret. Dropping it writes a last frame that lacks its end.
pub struct Filter<W: Write> {
    out: W,
    secrets: Secrets,
    /// The bytes since the last zero.
    piece: Vec<u8>,
    unpacker: Unpacker,
}

impl<W: Write> Filter<W> {
    pub fn new(out: W) -> Self {
        Filter {
            out,
            secrets: Secrets::default(),
            piece: Vec::new(),
            unpacker: Unpacker::default(),
        }
    }

    /// Moves the current piece to `ready`, with its secrets hidden.
    fn finish_piece(&mut self, ready: &mut Vec<u8>) {
        wire::console::restore(&mut self.piece);
        // Blocks are nearly all of a stream, and hold no command line. A frame's kind follows its
        // first COBS code.
        let is_block = self.piece.get(1) == Some(&(wire::block::KIND as u8));
        let may_hold_secret = !is_block || !self.secrets.values.is_empty();
        if !self.piece.is_empty() && may_hold_secret {
            match Frame::parse(&mut self.piece.clone()) {
                Ok(frame) if is_block => {
                    // No reader gets labels out of a block that cannot be unpacked.
                    let _ = self.rewrite_labels(&frame);
                }
                Ok(frame) => self.rewrite_record(&frame),
                Err(_) => self.overwrite(),
            }
        }
        ready.append(&mut self.piece);
    }

    fn rewrite_record(&mut self, frame: &Frame<'_>) {
        let Ok(Content::Record(record)) = Content::parse(frame) else {
            return;
        };
        let mut hidden = record.clone();
        self.secrets.hide_in_record(&mut hidden);
        if hidden != record {
            self.replace(frame, &hidden);
        }
    }

    fn rewrite_labels(&mut self, frame: &Frame<'_>) -> Result<(), wire::Error> {
        let block = Block::parse(frame)?;
        let mut batch = Batch::default();
        self.unpacker.unpack(&block, &mut batch)?;

        let mut hidden = batch.labels.clone();
        for label in &mut hidden {
            self.secrets.hide_in_label(&mut label.text);
        }
        if hidden != batch.labels {
            self.replace(frame, &block.with_labels(&hidden, &mut Vec::new())?);
        }
        Ok(())
    }

    /// Makes the current piece a frame with the numbers of `frame` and another body.
    fn replace(&mut self, frame: &Frame<'_>, body: &impl frame::Body) {
        self.piece.clear();
        // If this fails, the frame is missing, which readers notice.
        let _ = frame::append(frame.recording, frame.sequence, body, &mut self.piece);
        self.piece.retain(|&byte| byte != 0);
    }

    /// Overwrites the secrets in a piece that is no frame. A console's text, or a header that is
    /// damaged or cut off, has the command line in the clear.
    fn overwrite(&mut self) {
        let mut secrets = self.secrets.clone();
        let searched = &self.piece[..self.piece.len().min(MAX_SEARCHED_BYTES)];
        for text in String::from_utf8_lossy(searched).split(ends_text) {
            if text.len() > MIN_SECRET_BYTES {
                secrets.hide_command(text);
            }
        }

        for value in secrets.values.iter().map(String::as_bytes) {
            for at in 0..self.piece.len() {
                if self.piece[at..].starts_with(value) {
                    self.piece[at..][..value.len()].fill(b'*');
                }
            }
        }
    }
}

fn ends_text(character: char) -> bool {
    character.is_control() || character == char::REPLACEMENT_CHARACTER
}

impl<W: Write> Write for Filter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut ready = Vec::with_capacity(self.piece.len() + bytes.len());
        let mut rest = bytes;
        while let Some(zero) = memchr::memchr(0, rest) {
            self.piece.extend_from_slice(&rest[..zero]);
            self.finish_piece(&mut ready);
            ready.push(0);
            rest = &rest[zero + 1..];
        }
        self.piece.extend_from_slice(rest);
        if self.piece.len() > limits::FRAME_BYTES {
            self.finish_piece(&mut ready);
        }
        self.out.write_all(&ready)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<W: Write> Drop for Filter<W> {
    fn drop(&mut self) {
        let mut ready = Vec::new();
        self.finish_piece(&mut ready);
        let _ = self.out.write_all(&ready);
    }
}
