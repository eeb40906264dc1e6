//! Saves several sources: as one export, or as a folder with a file of our format for each.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use analysis::session::{self, Recording};
use anyhow::{Context, Result, anyhow, bail};
use formats::Progress;
use trace::Window;

use super::{
    FileFormat, Options, Stopped, cannot_write, save_one, say_saved, stop_flag, write_in_background,
};
use crate::destination::Destination;
use crate::messages::{Warnings, say, say_error};
use crate::source::Source;
use crate::{folder, loading};

/// Saves all that the options name.
pub fn run(options: &Options, format: FileFormat) -> Result<()> {
    let sources = options.sources.list()?;
    if format != FileFormat::Ours {
        return export(options, &sources, format);
    }
    let paths = folder::prepare(&options.file, &sources)?;
    if options.bounds.from.is_none() && options.bounds.to.is_none() {
        copy(options, &sources, paths)
    } else {
        cut(options, &sources, &paths)
    }
}

/// Copies each source to its file. Links are recorded at the same time, and one that fails does not
/// stop the others.
fn copy(options: &Options, sources: &[Source], paths: Vec<PathBuf>) -> Result<()> {
    let copy_one = |source: &Source, file: PathBuf, stop_requested| {
        let options = Options {
            file,
            ..options.clone()
        };
        match save_one(&options, source, FileFormat::Ours, stop_requested) {
            Err(error) if error.is::<Stopped>() => Err(error),
            Err(error) => loading::leave_out(source, error).map(|warning| say(&warning)),
            Ok(()) => Ok(()),
        }
    };
    let (files, links): (Vec<_>, Vec<_>) = sources
        .iter()
        .zip(paths)
        .partition(|(source, _)| source.path.is_file());

    let stop_requested = stop_flag()?;
    let mut results = Vec::new();
    thread::scope(|scope| {
        let mut recorders = Vec::new();
        for (source, path) in links {
            recorders.push(scope.spawn(move || copy_one(source, path, stop_flag()?)));
        }
        for (source, path) in files {
            let result = copy_one(source, path, stop_requested.clone());
            let is_stopped = result.as_ref().is_err_and(|error| error.is::<Stopped>());
            results.push(result);
            if is_stopped {
                break;
            }
        }
        for recorder in recorders {
            let joined = recorder
                .join()
                .map_err(|_| anyhow!("a link's reader failed"));
            results.push(joined.and_then(|result| result));
        }
    });

    let (saved, failed): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    for error in failed.into_iter().filter_map(Result::err) {
        if !error.is::<Stopped>() {
            say_error(&error);
        }
    }
    if saved.len() < sources.len() {
        bail!(
            "only {} of the {} sources were saved",
            saved.len(),
            sources.len()
        );
    }
    Ok(())
}

/// The recordings on their axis, with the window to save.
struct Read {
    recordings: Vec<Recording>,
    window: Window,
    stop_requested: Arc<AtomicBool>,
}

fn read(options: &Options) -> Result<Read> {
    let recordings = loading::read_all(&options.sources, &options.bounds)?;
    Warnings::of(&recordings).say(true);
    for note in session::clock_notes(&recordings) {
        say(&note);
    }
    let window = options.bounds.resolve_among(&recordings)?;
    if !recordings
        .iter()
        .any(|own| own.view.span().falls_in(window.span()))
    {
        bail!("none of the recordings has a moment in this window");
    }
    Ok(Read {
        recordings,
        window,
        stop_requested: stop_flag()?,
    })
}

/// Writes the same window of each recording to its file, with the times of the common axis.
fn cut(options: &Options, sources: &[Source], paths: &[PathBuf]) -> Result<()> {
    let read = read(options)?;
    let window = read.window;
    for (source, path) in sources.iter().zip(paths) {
        let mut recordings = read.recordings.iter();
        let Some(Recording { name, view, .. }) = recordings.find(|own| own.name == source.name())
        else {
            continue;
        };
        if !view.span().falls_in(window.span()) {
            say(&format!(
                "{name} has no moment in this window, and is left out"
            ));
            continue;
        }
        let destination = Destination::create(path, &source.path, options.force)?;
        let view = view.clone();
        write(
            destination,
            path,
            &read.stop_requested,
            move |out, progress| formats::write_cut(&view, window, out, progress),
        )?;
    }
    Ok(())
}

/// Writes one file with all recordings, in another tool's format.
fn export(options: &Options, sources: &[Source], format: FileFormat) -> Result<()> {
    folder::refuse_source(&options.file, sources)?;
    let destination = Destination::create(&options.file, &sources[0].path, options.force)?;
    let Read {
        recordings,
        window,
        stop_requested,
    } = read(options)?;
    write(
        destination,
        &options.file,
        &stop_requested,
        move |out, progress| {
            let parts = formats::Part::of_recordings(&recordings);
            match format {
                FileFormat::Pprof => formats::write_pprof_of(&parts, window, out),
                FileFormat::Folded => formats::write_folded_of(&parts, window, out),
                FileFormat::Perfetto | FileFormat::Ours => {
                    formats::write_perfetto_of(&parts, window, out, progress)
                }
            }
        },
    )
}

fn write(
    mut destination: Destination,
    path: &Path,
    stop_requested: &AtomicBool,
    contents: impl FnOnce(&mut dyn std::io::Write, &Progress) -> Result<(), formats::Error>
    + Send
    + 'static,
) -> Result<()> {
    if stop_requested.load(Relaxed) {
        bail!("stopped before {} was saved", path.display());
    }
    write_in_background(&destination, path, stop_requested, contents)?;
    destination.publish().with_context(|| cannot_write(path))?;
    say_saved(&destination, path);
    Ok(())
}
