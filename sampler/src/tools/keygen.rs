//! `sampler keygen`: writes a key for `--listen` and its viewers.

use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::system::{messages, sudo};

pub fn run(path: &Path) -> Result<ExitCode> {
    link::Key::generate(path)?;
    if let Ok(file) = File::open(path) {
        sudo::give_to_caller(&file);
    }

    let path = path.display();
    messages::say(&format!(
        "wrote a key to {path}. Copy it to the viewer's machine, and keep it secret"
    ));
    messages::say(&format!(
        "next: sampler --listen 0.0.0.0:{} --key {path} -- COMMAND",
        link::DEFAULT_PORT
    ));
    Ok(ExitCode::SUCCESS)
}
