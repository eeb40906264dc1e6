//! The files that a sampler writes: claiming one, numbering them, and keeping them from being lost.

pub mod kept_file;
pub mod numbered_files;
pub mod output_file;
