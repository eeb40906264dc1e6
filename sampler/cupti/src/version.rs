//! Which CUPTI suits which GPU and driver.
//!
//! A library older than the GPU can crash the program, or report success and record nothing. So it is judged
//! by its version, before it gets to do anything.

use std::fmt;
use std::path::Path;

/// A CUDA release: major and minor.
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

/// What `cuptiGetVersion` says in CUDA 13.0 before Update 1, which JetPack 7.0 and 7.1 have. Later ones end in 1 or more.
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

const OLDEST: Release = Release(10, 2);

impl Release {
    /// The oldest release that may report `version`. The number lags: 11.4 says 14, and 12.1 says 18.
    pub fn at_least(version: u32) -> Self {
        match version {
            130_000.. => Release(version / 10_000, version / 100 % 100),
            27.. => Release(12, 9),
            _ => API_VERSIONS.iter().rfind(|(first, _)| *first <= version).map_or(Release(0, 0), |entry| entry.1),
        }
    }

    /// What `libcupti.so.11.4` or `libcupti.so.12` says: a major, and perhaps a minor. Links are not followed.
    pub(crate) fn in_file_name(path: &Path) -> Option<(u32, Option<u32>)> {
        let mut numbers = path.file_name()?.to_str()?.split_once(".so.")?.1.split('.').map(str::parse);
        // Toolkits also number the file by year, as in libcupti.so.2024.3.0.
        let major = numbers.next()?.ok().filter(|major| *major < 100)?;
        Some((major, numbers.next().and_then(Result::ok)))
    }
}

/// What a CUPTI must support.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// Of the node's GPUs, where they are known.
    pub compute_capabilities: Vec<[u32; 2]>,
    /// The newest CUDA that the driver supports.
    pub driver: Option<Release>,
}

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
        let first_support = |capability: &[u32; 2]| FIRST_SUPPORT.iter().rfind(|(first, _)| first <= capability);
        let needed = self.compute_capabilities.iter().filter_map(first_support).map(|entry| entry.1).max();
        let needed = needed.unwrap_or(OLDEST);
        if Release(major, minor.unwrap_or(u32::MAX)) < needed {
            return Err(Unsuitable::TooOld(Release(major, minor.unwrap_or(0)), needed));
        }
        if let Some(driver) = self.driver.filter(|driver| major > driver.0) {
            return Err(Unsuitable::NewerThanDriver { major, driver });
        }
        let before_turing = |capability: &[u32; 2]| *capability < [7, 5];
        let gpus = &self.compute_capabilities;
        if major >= 13 && !gpus.is_empty() && gpus.iter().all(before_turing) {
            return Err(Unsuitable::DroppedGpu);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs(capability: [u32; 2], driver: Release) -> Needs {
        Needs { compute_capabilities: vec![capability], driver: Some(driver) }
    }

    #[test]
    fn hopper_refuses_the_libraries_that_crash_or_stay_silent() {
        let hopper = needs([9, 0], Release(13, 0));
        assert_eq!(hopper.judge(10, Some(2)), Err(Unsuitable::TooOld(Release(10, 2), Release(11, 8))));
        assert!(hopper.judge(11, Some(4)).is_err());
        assert!([(11, Some(8)), (12, None), (13, Some(2))].iter().all(|&(a, b)| hopper.judge(a, b).is_ok()));
    }

    #[test]
    fn each_jetpack_accepts_its_own_library() {
        for (gpu, major, minor) in
            [([5, 3], 10, 2), ([7, 2], 11, 4), ([8, 7], 11, 4), ([8, 7], 12, 6), ([11, 0], 13, 0)]
        {
            assert_eq!(needs(gpu, Release(major, minor)).judge(major, Some(minor)), Ok(()));
        }
    }

    #[test]
    fn a_library_can_also_be_too_new() {
        assert!(matches!(needs([8, 0], Release(12, 4)).judge(13, None), Err(Unsuitable::NewerThanDriver { .. })));
        assert_eq!(needs([7, 0], Release(13, 0)).judge(13, None), Err(Unsuitable::DroppedGpu));
    }

    #[test]
    fn versions_and_file_names_give_releases() {
        assert_eq!(
            [12, 18, 24, 28, 130_401].map(|v| Release::at_least(v).to_string()),
            ["10.2", "11.8", "12.6", "12.9", "13.4"]
        );
        let named = |name| Release::in_file_name(Path::new(name));
        assert_eq!(named("/a/libcupti.so.11.4"), Some((11, Some(4))));
        assert_eq!(named("libcupti.so.12"), Some((12, None)));
        assert_eq!((named("libcupti.so"), named("libcupti.so.2024.3.0")), (None, None));
    }
}
