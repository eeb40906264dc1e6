//! Decides which CUPTI suits which GPU and driver.
//!
//! A library older than the GPU can crash the program, or report success and record nothing. So it
//! is judged by its version, before it gets to do anything.

use std::fmt;
use std::path::Path;

/// A CUDA release, by its major and its minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

impl std::str::FromStr for Release {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (major, minor) = text.split_once('.').unwrap_or((text, ""));
        Ok(Release(major.parse()?, minor.parse()?))
    }
}

/// What `cuptiGetVersion` says in CUDA 13.0 before Update 1, which JetPack 7.0 and 7.1 have. Later
/// ones end in 1 or more.
pub(crate) const CUDA_13_WITHOUT_UPDATE: u32 = 130_000;

/// The first release that reports each `cuptiGetVersion`, until 13.0 began to spell it out.
const API_VERSIONS: [(u32, Release); 14] = [
    (12, Release(10, 2)),
    (13, Release(11, 0)),
    (14, Release(11, 1)),
    (15, Release(11, 2)),
    (16, Release(11, 5)),
    (17, Release(11, 6)),
    (18, Release(11, 8)),
    (19, Release(12, 0)),
    (20, Release(12, 2)),
    (21, Release(12, 3)),
    (22, Release(12, 4)),
    (23, Release(12, 5)),
    (24, Release(12, 6)),
    (26, Release(12, 8)),
];

/// The first release that knows each compute capability.
const FIRST_SUPPORT: [([u32; 2], Release); 9] = [
    ([8, 0], Release(11, 0)),
    ([8, 6], Release(11, 1)),
    ([8, 7], Release(11, 4)),
    ([8, 9], Release(11, 8)),
    ([10, 0], Release(12, 8)),
    ([10, 3], Release(12, 9)),
    ([11, 0], Release(13, 0)),
    ([12, 0], Release(12, 8)),
    ([12, 1], Release(12, 9)),
];

/// The oldest release that is supported on any GPU.
const MIN_RELEASE: Release = Release(10, 2);

/// The compute capability of Turing, the oldest GPUs that CUDA 13 supports.
const TURING: [u32; 2] = [7, 5];

impl Release {
    /// The oldest release that may report `version`. The number lags: 11.4 says 14, and 12.1 says
    /// 18.
    pub fn at_least(version: u32) -> Self {
        match version {
            130_000.. => Release(version / 10_000, version / 100 % 100),
            27.. => Release(12, 9),
            _ => match API_VERSIONS.iter().rfind(|(first, _)| *first <= version) {
                Some(&(_, release)) => release,
                None => Release(0, 0),
            },
        }
    }

    /// The first release that knows a compute capability, unless all that are supported do.
    fn first_supporting(capability: [u32; 2]) -> Option<Self> {
        let &(_, release) = FIRST_SUPPORT
            .iter()
            .rfind(|(first, _)| *first <= capability)?;
        Some(release)
    }
}

/// What a library's name says of its release, as in `libcupti.so.11.4` or `libcupti.so.12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NamedRelease {
    pub major: u32,
    pub minor: Option<u32>,
}

impl NamedRelease {
    /// Reads the name at the end of `path`. Links are not followed.
    pub fn of(path: &Path) -> Option<Self> {
        let (_, suffix) = path.file_name()?.to_str()?.split_once(".so.")?;
        let mut numbers = suffix.split('.').map(str::parse);
        // Toolkits also number the file by year, as in libcupti.so.2024.3.0.
        let major = numbers.next()?.ok().filter(|major| *major < 100)?;
        let minor = numbers.next().and_then(Result::ok);
        Some(NamedRelease { major, minor })
    }
}

/// What a CUPTI must support.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The compute capabilities of the node's GPUs, where they are known.
    pub compute_capabilities: Vec<[u32; 2]>,
    /// The newest CUDA that the driver supports.
    pub driver: Option<Release>,
}

/// Why a CUPTI does not meet the needs, as the rest of a sentence that begins with its path.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsuitable {
    #[error("is from CUDA {0}, too old for this GPU, which needs {1} or newer")]
    TooOld(Release, Release),
    #[error("is from CUDA {major}, too new for this driver, which supports CUDA {driver}")]
    NewerThanDriver { major: u32, driver: Release },
    #[error("is from CUDA 13 or later, which dropped GPUs before Turing")]
    DroppedGpu,
}

impl Needs {
    /// Judges a release. Without its minor, only what holds for every minor is held against it.
    pub fn judge(&self, major: u32, minor: Option<u32>) -> Result<(), Unsuitable> {
        let gpus = &self.compute_capabilities;
        let needed = gpus
            .iter()
            .copied()
            .filter_map(Release::first_supporting)
            .max()
            .unwrap_or(MIN_RELEASE);
        if Release(major, minor.unwrap_or(u32::MAX)) < needed {
            return Err(Unsuitable::TooOld(
                Release(major, minor.unwrap_or(0)),
                needed,
            ));
        }
        if let Some(driver) = self.driver.filter(|driver| major > driver.0) {
            return Err(Unsuitable::NewerThanDriver { major, driver });
        }
        if major >= 13 && !gpus.is_empty() && gpus.iter().all(|&gpu| gpu < TURING) {
            return Err(Unsuitable::DroppedGpu);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs(capability: [u32; 2], driver: Release) -> Needs {
        Needs {
            compute_capabilities: vec![capability],
            driver: Some(driver),
        }
    }

    #[test]
    fn hopper_refuses_the_libraries_that_crash_or_stay_silent() {
        let hopper = needs([9, 0], Release(13, 0));
        assert_eq!(
            hopper.judge(10, Some(2)),
            Err(Unsuitable::TooOld(Release(10, 2), Release(11, 8)))
        );
        assert!(hopper.judge(11, Some(4)).is_err());
        assert_eq!(hopper.judge(11, Some(8)), Ok(()));
        assert_eq!(hopper.judge(12, None), Ok(()));
        assert_eq!(hopper.judge(13, Some(2)), Ok(()));
    }

    #[test]
    fn each_jetpack_accepts_its_own_library() {
        for (gpu, major, minor) in [
            ([5, 3], 10, 2),
            ([7, 2], 11, 4),
            ([8, 7], 11, 4),
            ([8, 7], 12, 6),
            ([11, 0], 13, 0),
        ] {
            assert_eq!(
                needs(gpu, Release(major, minor)).judge(major, Some(minor)),
                Ok(())
            );
        }
    }

    #[test]
    fn a_library_can_also_be_too_new() {
        assert!(matches!(
            needs([8, 0], Release(12, 4)).judge(13, None),
            Err(Unsuitable::NewerThanDriver { .. })
        ));
        assert_eq!(
            needs([7, 0], Release(13, 0)).judge(13, None),
            Err(Unsuitable::DroppedGpu)
        );
    }

    #[test]
    fn versions_and_file_names_give_releases() {
        assert_eq!(
            [12, 18, 24, 28, 130_401].map(|v| Release::at_least(v).to_string()),
            ["10.2", "11.8", "12.6", "12.9", "13.4"]
        );
        assert_eq!(
            named("/a/libcupti.so.11.4"),
            Some(NamedRelease {
                major: 11,
                minor: Some(4)
            })
        );
        assert_eq!(
            named("libcupti.so.12"),
            Some(NamedRelease {
                major: 12,
                minor: None
            })
        );
        assert_eq!(named("libcupti.so"), None);
        assert_eq!(named("libcupti.so.2024.3.0"), None);
    }

    fn named(path: &str) -> Option<NamedRelease> {
        NamedRelease::of(Path::new(path))
    }
}
