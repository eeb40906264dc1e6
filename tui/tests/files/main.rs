//! Other tools' files in, and `gptui save` out, through the real program.

mod cut;
mod folder;
mod import;
mod missing_work;
mod perfetto;
mod save;
