//! Writes each recording as a trace file, to try `gptui` on: `cargo run --example write_traces
//! FOLDER`.

fn main() -> std::io::Result<()> {
    let folder = std::path::PathBuf::from(std::env::args_os().nth(1).unwrap_or_else(|| ".".into()));
    std::fs::create_dir_all(&folder)?;
    for totals in recordings::ALL {
        std::fs::write(
            folder.join(totals.name).with_extension("bin"),
            recordings::load(totals.name).to_trace(),
        )?;
    }
    Ok(())
}
