//! Holds a record that was read to the format's limits.

use crate::any_record::Record;
use crate::record::{Header, Holdings, Outline, Totals};
use crate::{Error, limits};

/// Refuses a record whose lists or times are beyond the limits. Long text is cut instead, because
/// the rest of its record is still true.
pub(crate) fn enforce(record: &mut Record) -> Result<(), Error> {
    check_fields(record)?;
    check_time(record.latest_time())
}

/// Checks all but the times that [`Record::latest_time`] covers, and cuts the texts.
fn check_fields(record: &mut Record) -> Result<(), Error> {
    match record {
        Record::Header(Header {
            producer,
            host,
            board,
            system,
            driver,
            command,
            ..
        }) => {
            clip([producer, host, board, system, driver, command]);
        }
        Record::Name(name) => clip([&mut name.text]),
        Record::Note(note) => clip([&mut note.text]),
        Record::Device(device) => clip([&mut device.name]),
        Record::Thread(thread) => clip([&mut thread.name]),
        Record::Metric(metric) => clip([&mut metric.name, &mut metric.unit, &mut metric.source]),
        Record::Process(process) => {
            clip([&mut process.name, &mut process.cupti, &mut process.job]);
        }
        Record::Trigger(trigger) => clip([&mut trigger.rule, &mut trigger.subject]),
        Record::Counter(counter) => clip([&mut counter.name, &mut counter.unit]),
        Record::Hole(hole) => {
            if hole.start_ns > hole.end_ns {
                return Err(Error::Malformed("Hole record"));
            }
        }
        Record::Holdings(holdings) => check_holdings(holdings)?,
        Record::Stack(stack) => check_list(&stack.entries)?,
        Record::Counts(counts) => check_list(&counts.values)?,
        Record::Stalls(stalls) => {
            check_list(&stalls.reasons)?;
            check_list(&stalls.files)?;
            check_list(&stalls.places)?;
            check_list(&stalls.spots)?;
            stalls.files.iter_mut().for_each(|file| clip([file]));
        }
        Record::Cut(cut) => check_time(cut.to_ns.unwrap_or(0))?,
        Record::Outline(outline) => check_outline(outline)?,
        Record::Totals(totals) => check_totals(totals)?,
        // The program's output may be as long as a frame.
        Record::Output(_) => {}
        Record::Checkpoint(_)
        | Record::Shape(_)
        | Record::ProcessEnd(_)
        | Record::Exit(_)
        | Record::End(_) => {}
    }
    Ok(())
}

fn check_holdings(holdings: &Holdings) -> Result<(), Error> {
    check_list(&holdings.holders)?;
    let is_in_order = (holdings.since_ns..=holdings.time_ns).contains(&holdings.peak_ns);
    // A heap's code is one byte.
    if !is_in_order || holdings.peaks.len() > usize::from(u8::MAX) {
        return Err(Error::Malformed("Holdings record"));
    }
    Ok(())
}

fn check_outline(outline: &Outline) -> Result<(), Error> {
    check_list(&outline.busy_ns)?;
    check_list(&outline.gaps)?;
    for gap in &outline.gaps {
        check_time(gap.start_ns.saturating_add(gap.duration_ns))?;
    }
    Ok(())
}

fn check_totals(totals: &Totals) -> Result<(), Error> {
    check_list(&totals.devices)?;
    check_list(&totals.work)?;
    for device in &totals.devices {
        check_time(device.first_ns.max(device.last_ns).max(device.busy_ns))?;
    }
    Ok(())
}

fn check_list<T>(list: &[T]) -> Result<(), Error> {
    if list.len() > limits::LIST_ITEMS {
        Err(Error::TooLarge("a list"))
    } else {
        Ok(())
    }
}

fn check_time(time_ns: u64) -> Result<(), Error> {
    if time_ns >= limits::TIME_NS {
        Err(Error::TooLarge("a time"))
    } else {
        Ok(())
    }
}

fn clip<const N: usize>(texts: [&mut String; N]) {
    for text in texts {
        if text.len() > limits::TEXT_BYTES {
            *text = limits::clip(text).to_owned();
        }
    }
}
