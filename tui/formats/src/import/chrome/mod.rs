//! Chrome's trace event JSON, as PyTorch's profiler (Kineto) and other frameworks write it: an
//! array of events, or an object with one. trtexec's times are a JSON array too.

mod cuda;
mod dialects;
mod event;
mod importer;
mod json;
mod losses;
mod ranks;
mod stream;
mod trtexec;

use std::io::Read;
use std::path::Path;

use wire::codes::Level;

use self::event::TraceEvent;
use self::importer::Importer;
use self::json::{ScanError, Scanner};
use self::stream::{JsonStream, Scanned};
use super::hints::UnreadableFormat;
use super::timeline::Timeline;
use crate::Error;

/// How the list of events ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ListEnd {
    Closed,
    /// The list is whole, and the file ends in one of the members that follow it.
    ClosedInCutObject,
    Truncated,
}

/// What one member of the top-level object is.
enum Member {
    /// The list of events. Only its opening bracket has been read.
    Events,
    /// A member that shows the file to be of another format.
    Unreadable(UnreadableFormat),
    Other,
    /// The object has no more members.
    End,
}

/// What the first item of a top-level list shows the file to be.
enum FirstItem {
    Inference,
    Unreadable(UnreadableFormat),
    Other,
}

pub fn read(reader: &mut dyn Read, path: Option<&Path>) -> Result<Timeline, Error> {
    let mut stream = JsonStream::new(reader);
    let is_list = matches!(
        stream.scan(|scanner| scanner.take(b'['))?,
        Scanned::Found(true)
    );
    let first_item = if is_list {
        stream.scan(peek_first_item)?
    } else {
        Scanned::Found(FirstItem::Other)
    };
    let (mut timeline, is_closed) = match first_item {
        Scanned::Found(FirstItem::Inference) => {
            let timeline = trtexec::read(&mut stream)?;
            let is_closed = timeline.cut_at.is_none();
            (timeline, is_closed)
        }
        Scanned::Found(FirstItem::Unreadable(format)) => return Err(format.error(path)),
        _ => {
            let mut importer = Importer::new();
            let list_end = if is_list {
                read_events(&mut stream, &mut importer)?
            } else {
                read_object(&mut stream, &mut importer, path)?
            };
            if importer.has_seen_only_other_json() {
                return Err(not_a_trace("is a JSON list, but not of trace events"));
            }
            let timeline = importer.finish(list_end == ListEnd::Truncated)?;
            (timeline, list_end == ListEnd::Closed)
        }
    };
    if is_closed && let Scanned::Found(byte) = stream.scan(|scanner| scanner.peek())? {
        let position = stream.position();
        let text = if matches!(byte, b'{' | b'[') {
            format!(
                "More JSON follows the trace at byte {position} and was not read. Open each trace \
                    by itself."
            )
        } else {
            format!(
                "Bytes that are no part of the trace follow it from byte {position}, and were not \
                    read. If several ranks wrote to one file, give each a name of its own."
            )
        };
        timeline.note(Level::WARNING, text);
    }
    Ok(timeline)
}

/// Looks at the next item of a list, and consumes nothing.
fn peek_first_item(scanner: &mut Scanner) -> Result<FirstItem, ScanError> {
    let position = scanner.position;
    let item = scanner.value();
    scanner.position = position;
    let item = item?;
    let keys: Vec<_> = item.members().take(2).map(|(key, _)| key).collect();
    Ok(if trtexec::is_inference(item) {
        FirstItem::Inference
    } else if keys == [b"count"] {
        FirstItem::Unreadable(UnreadableFormat::TrtexecLayers)
    } else {
        FirstItem::Other
    })
}

/// Reads the top-level object. Once it has given a list of events, damage in the rest of it is not
/// an error.
fn read_object(
    stream: &mut JsonStream,
    importer: &mut Importer,
    path: Option<&Path>,
) -> Result<ListEnd, Error> {
    stream.scan(|scanner| scanner.take(b'{'))?;
    let mut has_events = false;
    let cause = loop {
        match stream.scan(|scanner| scan_member(scanner, importer, has_events))? {
            Scanned::Found(Member::Events) => {
                if read_events(stream, importer)? == ListEnd::Truncated {
                    return Ok(ListEnd::Truncated);
                }
                has_events = true;
            }
            Scanned::Found(Member::Other) => {}
            Scanned::Found(Member::Unreadable(format)) => return Err(format.error(path)),
            Scanned::Truncated if has_events => return Ok(ListEnd::ClosedInCutObject),
            _ if has_events => return Ok(ListEnd::Closed),
            Scanned::Found(Member::End) => {
                break "is JSON, but has no list of `traceEvents`".to_owned();
            }
            Scanned::Truncated => {
                break "is JSON that ends before any list of `traceEvents`".to_owned();
            }
            Scanned::Damaged => {
                break format!(
                    "is JSON that is damaged at byte {}, before its events",
                    stream.position()
                );
            }
        }
    };
    Err(not_a_trace(&cause))
}

fn scan_member(
    scanner: &mut Scanner,
    importer: &mut Importer,
    has_events: bool,
) -> Result<Member, ScanError> {
    let Some(key) = scanner.key()? else {
        return Ok(Member::End);
    };
    if key == b"traceEvents" && scanner.take(b'[')? {
        return Ok(Member::Events);
    }
    if !has_events && let Some(format) = UnreadableFormat::by_json_key(key) {
        return Ok(Member::Unreadable(format));
    }
    importer.add_top_level_member(key, scanner.value()?);
    Ok(Member::Other)
}

/// Reads the list of events, from after its opening bracket.
fn read_events(stream: &mut JsonStream, importer: &mut Importer) -> Result<ListEnd, Error> {
    loop {
        // An event borrows from the stream's window, so it is imported during the scan.
        let scanned = stream.scan(|scanner| {
            if scanner.take(b']')? {
                return Ok(None);
            }
            let event = TraceEvent::scan(scanner)?;
            Ok(Some(importer.add_event(&event)))
        })?;
        match scanned {
            Scanned::Found(Some(imported)) => imported?,
            Scanned::Found(None) => return Ok(ListEnd::Closed),
            Scanned::Truncated => return Ok(ListEnd::Truncated),
            Scanned::Damaged => {
                importer.add_damage(stream.position());
                stream.skip_to_next_event()?;
            }
        }
    }
}

fn not_a_trace(cause: &str) -> Error {
    Error::Malformed(format!(
        "it {cause}. Of JSON files gptui reads Chrome traces, as PyTorch, JAX, TensorFlow \
         and ONNX Runtime write them, and `trtexec --exportTimes`; \
         from Nsight Systems it needs `nsys export --type sqlite`"
    ))
}
