//! What it takes the viewer to open a source.

use std::fs::File;
use std::io::{self, Result};
use std::path::Path;
use std::time::{Duration, Instant};

use harness::Screen;

use crate::size::{self, is_exact, peak_kib};

pub struct Opening {
    /// The time to the first frame, and to the answer to a key.
    pub first_screen: Duration,
    /// The time to a screen with all cells and findings.
    pub all_exact: Duration,
    /// That screen.
    pub text: String,
    cpu: Duration,
    pub peak_mib: u64,
}

impl Opening {
    /// The screen is whole once nothing is pending and it has the `awaited` text. The viewer gets
    /// the `variables`.
    pub fn measure(
        gptui: &Path,
        source: &Path,
        awaited: &str,
        variables: &[(&str, &str)],
    ) -> Result<Opening> {
        bring_into_page_cache(source)?;
        let started = Instant::now();
        let mut screen = Screen::start(&[gptui.as_ref(), source.as_ref()], (200, 50), variables);
        screen.until_shown(" wide");
        screen.type_keys("?").until_shown("Everywhere");
        let first_screen = started.elapsed();
        let text = screen.type_keys("?").until("exact cells", |text| {
            is_exact(text) && text.contains(awaited) && !text.contains("Everywhere")
        });
        let opening = Opening {
            first_screen,
            all_exact: started.elapsed(),
            text,
            cpu: size::own_cpu_time(screen.pid())?,
            peak_mib: peak_kib(screen.pid())? >> 10,
        };
        assert!(screen.type_keys("q").finish().success());
        Ok(opening)
    }

    pub fn print(&self, what: &str) {
        println!(
            "  {what:<18} first frame and key {:.2?}, all exact {:.2?} ({:.1?} of CPU), {} MiB",
            self.first_screen, self.all_exact, self.cpu, self.peak_mib
        );
    }

    /// Prints and gives how many times as long as `other` this took by the clock.
    pub fn print_ratio_to(&self, other: &Opening) -> f64 {
        let ratio = self.all_exact.div_duration_f64(other.all_exact);
        let of_cpu = self.cpu.div_duration_f64(other.cpu);
        println!("  ratio of all exact {ratio:.2} ({of_cpu:.2} of CPU)");
        ratio
    }
}

/// Reads a file, or the files in a folder.
fn bring_into_page_cache(source: &Path) -> Result<()> {
    if source.is_dir() {
        for entry in source.read_dir()? {
            bring_into_page_cache(&entry?.path())?;
        }
    } else {
        io::copy(&mut File::open(source)?, &mut io::sink())?;
    }
    Ok(())
}
