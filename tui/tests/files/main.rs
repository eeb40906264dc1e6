//! Other tools' files in, and `gptui save` out, through the real program.

mod cut;
mod every_kind;
mod folder;
mod frames;
mod import;
mod missing_work;
mod perfetto;
mod pytorch;
mod save;
