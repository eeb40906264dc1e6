//! Warns of a leak in CUPTI 13.0 to 13.3, which the probe cannot prevent.

use cupti::Release;

/// How many kernels outside graphs it takes to leak about 30 MiB. A shorter run is not worth a
/// warning.
const PLAIN_KERNELS: u64 = 1_000_000;

/// Counts the work in one recording that makes CUPTI leak.
#[derive(Default)]
pub struct LeakWatch {
    has_graph: bool,
    plain_kernels: u64,
    has_warned: bool,
}

impl LeakWatch {
    pub fn saw_work(&mut self, is_graph: bool) {
        self.has_graph |= is_graph;
        self.plain_kernels += u64::from(!is_graph);
    }

    pub fn take_warning(&mut self, release: Release) -> Option<String> {
        let can_leak = self.has_graph && (Release(13, 0)..Release(13, 4)).contains(&release);
        if !can_leak || self.plain_kernels < PLAIN_KERNELS || self.has_warned {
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

    fn watch(graphs: u64, plain_kernels: u64) -> LeakWatch {
        let mut watch = LeakWatch::default();
        for index in 0..graphs + plain_kernels {
            watch.saw_work(index < graphs);
        }
        watch
    }

    #[test]
    fn a_long_run_with_a_graph_is_warned_once() {
        let mut watch = watch(1, PLAIN_KERNELS - 1);
        assert_eq!(watch.take_warning(Release(13, 3)), None);
        watch.saw_work(false);
        assert!(
            watch
                .take_warning(Release(13, 3))
                .unwrap()
                .contains("CUPTI 13.3 can leak")
        );
        assert_eq!(watch.take_warning(Release(13, 3)), None);
    }

    #[test]
    fn what_cannot_leak_is_not_warned() {
        assert_eq!(watch(0, PLAIN_KERNELS).take_warning(Release(13, 0)), None);
        assert_eq!(watch(PLAIN_KERNELS, 1).take_warning(Release(13, 0)), None);
        for release in [Release(12, 9), Release(13, 4)] {
            assert_eq!(watch(1, PLAIN_KERNELS).take_warning(release), None);
        }
    }
}
