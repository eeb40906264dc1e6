//! The codec on real recordings.

use recordings::{Decoded, DynamicRun};
use wire::Kind;

#[test]
fn every_recording_comes_back_to_the_nanosecond() {
    for totals in recordings::ALL {
        let recording = recordings::load(totals.name);
        let mut read = Decoded::of(&recording.to_trace());
        let mut expected = recording.decoded();
        read.events.sort_by_key(|resolved| resolved.event);
        expected.events.sort_by_key(|resolved| resolved.event);
        assert!(read.events == expected.events, "{}", totals.name);

        let kernels = read.of_kind(Kind::Kernel);
        assert_eq!(kernels.len() as u64, totals.kernels);
        assert_eq!(
            kernels
                .iter()
                .map(|kernel| kernel.event.duration())
                .sum::<u64>(),
            totals.kernel_ns
        );
    }
}

#[test]
fn inference_takes_at_most_six_and_a_half_bytes_per_gpu_event() {
    for name in ["resnet", "decode"] {
        let recording = recordings::load(name);
        let gpu_events = recording
            .batch
            .events
            .iter()
            .filter(|event| event.kind.is_gpu_work())
            .count();
        let bytes = recording.to_trace().len() as f64 / gpu_events as f64;
        println!("{name}: {bytes:.2} bytes per GPU event");
        assert!(bytes <= 6.5, "{name}: {bytes}");
    }
}

#[test]
fn a_hundred_thousand_shapes_come_back_from_at_most_twice_the_bytes_of_a_thousand() {
    let run = DynamicRun::with_shapes(400_000, 100_000);
    let bytes = run.to_trace();
    let few_bytes = DynamicRun::with_shapes(run.launches, 1000).to_trace();
    assert!(
        bytes.len() <= 2 * few_bytes.len(),
        "{} bytes against {}",
        bytes.len(),
        few_bytes.len()
    );

    let read = Decoded::of(&bytes);
    let kernels = read.of_kind(Kind::Kernel);
    assert_eq!(kernels.len() as u64, run.launches);
    for kernel in kernels {
        let launch = u64::from(kernel.event.correlation) - 1;
        assert_eq!(kernel.name, run.kernel_name(launch));
        assert_eq!(kernel.shape, Some(run.shape(launch)));
    }
}
