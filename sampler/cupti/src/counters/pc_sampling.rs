//! Samples the program counter and the state of warps, while kernels run as they otherwise would.
//!
//! These rules were found with CUPTI 13.0 on an H100:
//!
//! - Starting or ending while another thread launches a kernel can hang the program.
//! - Ending waits for the queued work without a limit, and spoils a graph capture.
//! - A start that finds the counters taken by another process makes CUPTI shut itself down, which
//!   ends all tracing in this one. Asking which counters the GPU has fails too, and does no harm.
//!   Asking that of a context would wait for the queued work, and spoil a graph capture.
//! - An exact pass meanwhile crashes, even while sampling is paused.
//! - A graph gets samples only if sampling was on at its first traced launch. It may be ended and
//!   started again after that.
//! - CUDA loads each new module whole meanwhile, as it does for exact counters.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::ptr::null;

use wire::stalls::StallReason;

use super::library::{Library, invoke};
use super::refusal::Refusal;
use super::sampling::availability;
use crate::driver::{Context, Driver, Gpu};
use crate::error::Error;
use crate::version::Release;

/// The values of `CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_*`.
mod attribute {
    pub const SAMPLING_PERIOD: u32 = 1;
    pub const STALL_REASON: u32 = 2;
    pub const HARDWARE_BUFFER_SIZE: u32 = 4;
    pub const COLLECTION_MODE: u32 = 5;
    pub const ENABLE_START_STOP_CONTROL: u32 = 6;
    pub const SAMPLING_DATA_BUFFER: u32 = 8;
}

/// The mode in which kernels are not run one at a time.
const CONTINUOUS: usize = 1;

/// The room that CUPTI wants for the name of a reason.
const REASON_NAME_BYTES: usize = 128;

/// The first release that can be asked for a GPU's counters.
const FIRST_RELEASE: Release = Release(12, 6);

/// The size of the buffer that the GPU writes to. CUPTI empties it ten times a second, and would
/// take 512 MB if it were not told.
const HARDWARE_BUFFER_BYTES: usize = 8 << 20;

/// How many records are fetched at a time.
const BATCH_RECORDS: usize = 1024;

/// How many batches one read takes at most, so that it ends even if samples keep coming.
const MAX_BATCHES: usize = 1024;

/// `CUpti_PCSamplingConfigurationInfo`.
#[repr(C)]
struct Setting {
    attribute: u32,
    status: u32,
    data: [usize; 3],
}

impl Setting {
    fn new(attribute: u32, first: usize, second: usize) -> Self {
        Setting {
            attribute,
            status: 0,
            data: [first, second, 0],
        }
    }
}

/// `CUpti_PCSamplingStallReason`.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
struct ReasonCount {
    index: u32,
    samples: u32,
}

/// `CUpti_PCSamplingPCData`.
#[repr(C)]
struct PcRecord {
    size: usize,
    module: u64,
    offset: u64,
    function_index: u32,
    padding: u32,
    function: *const c_char,
    reason_count: usize,
    reasons: *mut ReasonCount,
    correlation: u32,
}

/// `CUpti_PCSamplingData`.
#[repr(C)]
struct BatchHeader {
    size: usize,
    capacity: usize,
    total_samples: u64,
    dropped_samples: u64,
    record_count: usize,
    remaining_records: usize,
    range: u64,
    records: *mut PcRecord,
    other_samples: u64,
    was_full: u8,
}

/// Room for CUPTI to write records to. The parts are on the heap, since they point to each other.
struct Batch {
    header: Box<BatchHeader>,
    records: Vec<PcRecord>,
    /// An equal share of these belongs to each record.
    counts: Vec<ReasonCount>,
}

// SAFETY: the pointers lead to the batch's own parts, and to names that any thread may read.
unsafe impl Send for Batch {}

impl Batch {
    fn new(reason_count: usize) -> Self {
        let mut counts = vec![ReasonCount::default(); BATCH_RECORDS * reason_count];
        let shares = counts.chunks_exact_mut(reason_count);
        let mut records: Vec<PcRecord> = shares
            .map(|share| PcRecord {
                size: size_of::<PcRecord>(),
                module: 0,
                offset: 0,
                function_index: 0,
                padding: 0,
                function: null(),
                reason_count: 0,
                reasons: share.as_mut_ptr(),
                correlation: 0,
            })
            .collect();
        let header = Box::new(BatchHeader {
            size: size_of::<BatchHeader>(),
            capacity: records.len(),
            total_samples: 0,
            dropped_samples: 0,
            record_count: 0,
            remaining_records: 0,
            range: 0,
            records: records.as_mut_ptr(),
            other_samples: 0,
            was_full: 0,
        });
        Batch {
            header,
            records,
            counts,
        }
    }
}

/// The samples that found warps at one instruction for one reason.
pub struct PcSamples<'a> {
    /// The [checksum](Library::module_checksum) of the module.
    pub module: u64,
    /// The mangled name of the function.
    pub function: &'a CStr,
    /// The instruction's distance from the start of the function, in bytes.
    pub offset: u64,
    pub reason: StallReason,
    pub count: u32,
}

/// A reason as this GPU numbers it.
struct NumberedReason {
    index: u32,
    reason: StallReason,
}

/// Samples the kernels of one context until [`end`](Self::end). No other context of the GPU can be
/// sampled meanwhile, and the rules at the top of this file hold.
pub struct PcSampler {
    library: Library,
    pub context: Context,
    is_running: bool,
    reasons: Vec<NumberedReason>,
    batch: Batch,
    /// CUPTI writes what is left to this as sampling ends, so it is freed only after that.
    leftovers: ManuallyDrop<Batch>,
}

impl PcSampler {
    /// Fails if this CUPTI cannot sample.
    pub fn check_release(release: Release) -> Result<(), Refusal> {
        if release < FIRST_RELEASE {
            return Err(Refusal::CuptiWithoutStalls(release));
        }
        Ok(())
    }

    /// Starts to sample `context`, which must be current.
    pub fn start(library: Library, driver: Driver, context: Context) -> Result<Self, Refusal> {
        let gpu = driver.current_gpu()?;
        if gpu.compute_capability < [7, 5] {
            return Err(Refusal::GpuWithoutStalls(gpu.compute_capability));
        }
        library.wake()?;
        // To describe the counters, CUPTI takes them for a moment.
        availability(library, &gpu)?;
        // SAFETY: the context is alive.
        unsafe {
            invoke!(
                library,
                cuptiPCSamplingEnable {
                    ctx: usize = context.0
                }
            )
        }?;

        let names = match reason_names(library, context) {
            Ok(names) => names,
            Err(error) => {
                let _ = disable(library, context);
                return Err(error.into());
            }
        };
        let room = names.len().max(1);
        let mut sampler = PcSampler {
            library,
            context,
            is_running: false,
            reasons: names.iter().filter_map(ReasonName::wanted).collect(),
            batch: Batch::new(room),
            leftovers: ManuallyDrop::new(Batch::new(room)),
        };
        if let Err(error) = sampler.begin(&gpu) {
            sampler.end();
            return Err(error.into());
        }
        Ok(sampler)
    }

    fn begin(&mut self, gpu: &Gpu) -> Result<(), Error> {
        let mut indices: Vec<u32> = self.reasons.iter().map(|reason| reason.index).collect();
        let indices_address = indices.as_mut_ptr().expose_provenance();
        let leftovers_address = (&raw mut *self.leftovers.header).expose_provenance();
        let mut settings = [
            Setting::new(attribute::STALL_REASON, indices.len(), indices_address),
            Setting::new(attribute::SAMPLING_DATA_BUFFER, leftovers_address, 0),
            Setting::new(attribute::SAMPLING_PERIOD, period_exponent(gpu), 0),
            Setting::new(attribute::COLLECTION_MODE, CONTINUOUS, 0),
            Setting::new(attribute::HARDWARE_BUFFER_SIZE, HARDWARE_BUFFER_BYTES, 0),
            Setting::new(attribute::ENABLE_START_STOP_CONTROL, 1, 0),
        ];
        // SAFETY: the settings come with their count. CUPTI copies the indices, and the leftovers
        // live until sampling has ended.
        unsafe {
            invoke!(self.library, cuptiPCSamplingSetConfigurationAttribute {
                ctx: usize = self.context.0,
                numAttributes: usize = settings.len(),
                pPCSamplingConfigurationInfo: *mut Setting = settings.as_mut_ptr(),
            })
        }?;
        self.resume()
    }

    /// Takes samples, unless it does already.
    pub fn resume(&mut self) -> Result<(), Error> {
        if !self.is_running {
            // SAFETY: it takes no pointer, and CUPTI checks the context.
            unsafe {
                invoke!(
                    self.library,
                    cuptiPCSamplingStart {
                        ctx: usize = self.context.0
                    }
                )
            }?;
            self.is_running = true;
        }
        Ok(())
    }

    /// Hands over the samples that CUPTI has decoded, which lag by up to 0.2 s. It waits for no
    /// kernel, and may run beside the program's calls.
    pub fn read(&mut self, take: &mut dyn FnMut(PcSamples<'_>)) -> Result<(), Error> {
        for _ in 0..MAX_BATCHES {
            // SAFETY: the header leads to as many records as it says, each with room for every
            // reason.
            unsafe {
                invoke!(self.library, cuptiPCSamplingGetData {
                    ctx: usize = self.context.0,
                    pcSamplingData: *mut BatchHeader = &raw mut *self.batch.header,
                })
            }?;
            self.hand_over(take);
            if self.batch.header.remaining_records == 0 {
                break;
            }
        }
        Ok(())
    }

    fn hand_over(&self, take: &mut dyn FnMut(PcSamples<'_>)) {
        let Batch {
            header,
            records,
            counts,
        } = &self.batch;
        let shares = counts.chunks_exact(counts.len() / records.len());
        for (record, share) in records.iter().zip(shares).take(header.record_count) {
            if record.function.is_null() {
                continue;
            }
            // SAFETY: CUPTI has written a C string's address. The name is shared with its activity
            // records, so nobody frees it.
            let function = unsafe { CStr::from_ptr(record.function) };
            for count in share.iter().take(record.reason_count) {
                if let Some(known) = self.reasons.iter().find(|known| known.index == count.index) {
                    take(PcSamples {
                        module: record.module,
                        function,
                        offset: record.offset,
                        reason: known.reason,
                        count: count.samples,
                    });
                }
            }
        }
    }

    /// Takes no more samples, and has CUPTI decode all that it has for the next read.
    pub fn pause(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.is_running) {
            // SAFETY: it takes no pointer, and CUPTI checks the context.
            unsafe {
                invoke!(
                    self.library,
                    cuptiPCSamplingStop {
                        ctx: usize = self.context.0
                    }
                )
            }?;
        }
        Ok(())
    }

    /// Leaves the GPU's counters to others.
    pub fn end(self) {
        if disable(self.library, self.context).is_ok() {
            drop(ManuallyDrop::into_inner(self.leftovers));
        }
    }
}

fn disable(library: Library, context: Context) -> Result<(), Error> {
    // SAFETY: it takes no pointer, and CUPTI checks the context.
    unsafe {
        invoke!(
            library,
            cuptiPCSamplingDisable {
                ctx: usize = context.0
            }
        )
    }
    .map(drop)
}

/// Each SM takes a sample every two to this power of cycles. That makes about half a million
/// samples a second on any GPU, which costs little to decode and finds a line within a millisecond.
fn period_exponent(gpu: &Gpu) -> usize {
    // A much shorter period gives no samples, and no error.
    const SHORTEST: u32 = 15;
    (12 + gpu.sm_count.max(1).ilog2()).max(SHORTEST) as usize
}

/// One of the things that the GPU can count at an instruction.
struct ReasonName {
    index: u32,
    name: String,
}

impl ReasonName {
    /// Picks the reasons that divide all samples among them. The rest are totals and subsets.
    fn wanted(&self) -> Option<NumberedReason> {
        let (_, name) = self.name.split_once("_stalled_")?;
        if name.ends_with("_not_issued") {
            return None;
        }
        Some(NumberedReason {
            index: self.index,
            reason: StallReason::named(name),
        })
    }
}

fn reason_names(library: Library, context: Context) -> Result<Vec<ReasonName>, Error> {
    let mut count = 0;
    // SAFETY: the pointer is valid for the call.
    unsafe {
        invoke!(library, cuptiPCSamplingGetNumStallReasons {
            ctx: usize = context.0,
            numStallReasons: *mut usize = &raw mut count,
        })
    }?;

    let mut indices = vec![0; count];
    let mut names = vec![[0; REASON_NAME_BYTES]; count];
    let mut addresses: Vec<*mut u8> = names.iter_mut().map(|name| name.as_mut_ptr()).collect();
    // SAFETY: both lists have `count` items, and each name has the room that CUPTI asks for.
    unsafe {
        invoke!(library, cuptiPCSamplingGetStallReasons {
            ctx: usize = context.0,
            numStallReasons: usize = count,
            stallReasonIndex: *mut u32 = indices.as_mut_ptr(),
            stallReasons: *mut *mut u8 = addresses.as_mut_ptr(),
        })
    }?;
    let reasons = indices.into_iter().zip(&names).map(|(index, name)| {
        let name = CStr::from_bytes_until_nul(name).unwrap_or_default();
        ReasonName {
            index,
            name: name.to_string_lossy().into_owned(),
        }
    });
    Ok(reasons.collect())
}

impl Library {
    /// The number by which samples name the module with this image.
    pub fn module_checksum(self, image: &[u8]) -> Result<u64, Error> {
        /// `CUpti_GetCubinCrcParams`, which lacks the second field of all other parameter structs.
        #[repr(C)]
        struct ChecksumParams {
            size: usize,
            image_bytes: usize,
            image: *const u8,
            checksum: u64,
        }
        let mut params = ChecksumParams {
            size: size_of::<ChecksumParams>(),
            image_bytes: image.len(),
            image: image.as_ptr(),
            checksum: 0,
        };
        // SAFETY: this is the function's struct, and the image comes with its size.
        unsafe { self.call("cuptiGetCubinCrc\0", (&raw mut params).cast()) }?;
        Ok(params.checksum)
    }
}
