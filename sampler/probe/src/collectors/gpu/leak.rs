//! Watches a leak in CUPTI 13.0 to 13.3. Once CUPTI has seen a thread instantiate a graph, each
//! ordinary launch of that thread leaks 32 bytes. Restarting CUPTI ends that.

use cupti::Release;

/// How many launches it takes to leak about 30 MiB. A shorter run is not worth a warning.
const LAUNCHES_TO_WARN: u64 = 1_000_000;

/// How many launches it takes to leak about 120 MiB. A restart costs the trace a short gap and the
/// lines of earlier graphs, so a small leak is put up with.
const LAUNCHES_TO_RESTART: u64 = 4_000_000;

pub const RESTARTED: &str = "CUPTI was restarted to end its leak. The GPU work of that moment is \
    unknown, and earlier graphs and driver allocations have no lines from here on";

/// Counts the launches that have leaked since CUPTI was started.
#[derive(Default)]
pub struct LeakWatch {
    has_instantiated: bool,
    launches: u64,
    has_warned: bool,
}

impl LeakWatch {
    pub fn saw_instantiation(&mut self, release: Release) {
        self.has_instantiated = (Release(13, 0)..Release(13, 4)).contains(&release);
    }

    /// Counts a kernel that was launched outside a graph.
    pub fn saw_ordinary_launch(&mut self) {
        self.launches += u64::from(self.has_instantiated);
    }

    pub fn needs_restart(&self) -> bool {
        self.launches >= LAUNCHES_TO_RESTART
    }

    pub fn take_warning(&mut self, release: Release) -> Option<String> {
        if self.launches < LAUNCHES_TO_WARN || self.has_warned {
            return None;
        }
        self.has_warned = true;
        let upgrade = cupti::upgrade_advice(local::is_jetson());
        Some(format!(
            "in a program with graphs, CUPTI {release} can leak 32 bytes for each kernel that is \
            launched outside them. A long run needs 13.4 Update 1 or newer, so {upgrade}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(watch: &mut LeakWatch, count: u64) {
        for _ in 0..count {
            watch.saw_ordinary_launch();
        }
    }

    #[test]
    fn launches_after_a_graph_bring_one_warning_and_then_a_restart() {
        let release = Release(13, 3);
        let mut watch = LeakWatch::default();
        launch(&mut watch, LAUNCHES_TO_RESTART);
        watch.saw_instantiation(release);
        launch(&mut watch, LAUNCHES_TO_WARN - 1);
        assert_eq!(watch.take_warning(release), None);

        launch(&mut watch, 1);
        let warning = watch.take_warning(release).unwrap();
        assert!(warning.contains("CUPTI 13.3 can leak"));
        assert_eq!(watch.take_warning(release), None);
        assert!(!watch.needs_restart());

        launch(&mut watch, LAUNCHES_TO_RESTART - LAUNCHES_TO_WARN);
        assert!(watch.needs_restart());
    }

    #[test]
    fn other_releases_are_left_alone() {
        for release in [Release(12, 9), Release(13, 4)] {
            let mut watch = LeakWatch::default();
            watch.saw_instantiation(release);
            launch(&mut watch, LAUNCHES_TO_RESTART);
            assert_eq!(watch.take_warning(release), None);
            assert!(!watch.needs_restart());
        }
    }
}
