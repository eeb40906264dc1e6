//! Turns a kernel's samples by instruction into its record, which has them by line.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use wire::stalls::{
    self, Instructions, MAX_FILES, MAX_PATH_BYTES, MAX_PLACES, MAX_SPOTS, Operation, Place, Spot,
    StallReason, Stalls,
};

use super::tally::{Position, SampledFunction};
use crate::cubin::{Code, SourceLine};

/// A line is followed through this many inlined calls at most.
const MAX_INLINING: usize = 64;

/// The samples at one instruction for one reason.
struct Sampled<'a> {
    code: Code<'a>,
    position: Position,
    samples: u64,
}

/// A spot without its samples.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SpotKey {
    at: Instructions,
    reason: StallReason,
    awaited: Option<Instructions>,
}

#[derive(Default)]
pub struct RecordBuilder<'a> {
    record: Stalls<&'a str>,
    sampled: Vec<Sampled<'a>>,
    /// Whether the code of one of the kernel's functions is missing.
    lacks_code: bool,
    place_numbers: FxHashMap<Place, u32>,
}

impl<'a> RecordBuilder<'a> {
    pub fn add(&mut self, function: &'a SampledFunction) {
        let record = &mut self.record;
        for (&reason, &samples) in &function.reasons {
            match record
                .reasons
                .iter_mut()
                .find(|(known, _)| *known == reason)
            {
                Some((_, sum)) => *sum += samples,
                None => record.reasons.push((reason, samples)),
            }
        }

        let name = function.name.to_string_lossy();
        let Some(code) = function
            .module
            .as_ref()
            .and_then(|module| module.function(&name))
        else {
            self.lacks_code = true;
            return;
        };
        record.code = record.code.max(if code.has_lines() {
            stalls::Code::WITH_LINES
        } else {
            stalls::Code::WITHOUT_LINES
        });
        record.load_bytes = record.load_bytes.max(code.widest(Operation::GLOBAL_LOAD));
        record.store_bytes = record.store_bytes.max(code.widest(Operation::GLOBAL_STORE));
        for (&position, &samples) in &function.positions {
            self.sampled.push(Sampled {
                code,
                position,
                samples,
            });
        }
    }

    /// Makes the record of the kernel whose name has this hash.
    pub fn finish(mut self, kernel: u64) -> Stalls<&'a str> {
        // The instructions with the most samples come first, since the room for places is limited.
        let mut all = std::mem::take(&mut self.sampled);
        all.sort_unstable_by_key(|sampled| Reverse(sampled.samples));
        let mut spots = FxHashMap::<SpotKey, u64>::default();
        for Sampled {
            code,
            position,
            samples,
        } in all
        {
            let awaited = code.awaited(position.offset, position.reason);
            let key = SpotKey {
                at: self.instructions(code, position.offset),
                reason: position.reason,
                awaited: awaited.map(|offset| self.instructions(code, offset)),
            };
            *spots.entry(key).or_default() += samples;
        }

        let mut record = self.record;
        record.kernel = kernel;
        record
            .spots
            .extend(spots.into_iter().map(|(key, samples)| Spot {
                at: key.at,
                reason: key.reason,
                awaited: key.awaited,
                samples,
            }));
        record
            .spots
            .sort_unstable_by_key(|spot| Reverse(spot.samples));
        record.spots.truncate(MAX_SPOTS);
        if self.lacks_code {
            // The missing code may have wider accesses.
            record.load_bytes = 0;
            record.store_bytes = 0;
        }
        record
    }

    fn instructions(&mut self, code: Code<'a>, offset: u64) -> Instructions {
        let inlined = std::iter::successors(code.line(offset), |line| line.caller());
        let lines: Vec<SourceLine<'a>> = inlined.take(MAX_INLINING).collect();
        // Where the room runs out, the line that calls the rest stands for it.
        let mut place = 0;
        for &line in lines.iter().rev() {
            let Some(number) = self.place_number(line, place) else {
                break;
            };
            place = number;
        }
        Instructions {
            place,
            operation: code.operation(offset),
        }
    }

    fn place_number(&mut self, line: SourceLine<'a>, caller: u32) -> Option<u32> {
        let place = Place {
            file: self.file_position(line.file)?,
            line: line.line,
            caller,
        };
        let places = &mut self.record.places;
        if !self.place_numbers.contains_key(&place) && places.len() < MAX_PLACES {
            places.push(place);
            self.place_numbers.insert(place, places.len() as u32);
        }
        self.place_numbers.get(&place).copied()
    }

    fn file_position(&mut self, path: &'a str) -> Option<u32> {
        let files = &mut self.record.files;
        if !files.contains(&path) && files.len() < MAX_FILES && path.len() <= MAX_PATH_BYTES {
            files.push(path);
        }
        files
            .iter()
            .position(|&known| known == path)
            .map(|position| position as u32)
    }
}
