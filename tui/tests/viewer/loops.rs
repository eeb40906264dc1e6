//! Made-up programs without ranges, whose loops are shaped like real ones.

use wire::stack::{Entry, EntryKind, HostActivity, ThreadState};

use crate::runs::{MS, PID, Run, US};

const OTHER_THREAD: u32 = PID + 1;

/// The time between a camera's images.
pub const PERIOD_NS: u64 = 33 * MS;

/// Puts the thread at a line of `job.py`.
pub fn at_line(run: &mut Run, line: u32, function: &'static str) {
    run.at(&[Entry {
        kind: EntryKind::PYTHON,
        function,
        file: "/app/job.py",
        line,
    }]);
}

/// Keeps the thread busy outside any call.
pub fn compute(run: &mut Run, ns: u64) {
    let running = HostActivity {
        state: ThreadState::RUNNING,
        ..HostActivity::default()
    };
    run.spend(running, ns);
}

pub fn launch(run: &mut Run, names: &[&str], ns: u64) {
    for name in names {
        run.kernel(name, ns);
    }
}

/// A model's kernels: one before its layers, three in each, and one after.
pub fn forward(run: &mut Run, layers: u64, ns: u64) {
    run.kernel("embed", ns);
    for _ in 0..layers {
        launch(run, &["norm", "attention", "gemm"], ns);
    }
    run.kernel("head", ns);
}

/// A training step of about 3 ms, whose backward pass has a thread of its own.
pub fn train_step(run: &mut Run) {
    run.upload(1000);
    forward(run, 4, 100 * US);
    run.kernel("loss", 100 * US);
    run.thread = OTHER_THREAD;
    launch(run, &["loss_back", "head_back"], 100 * US);
    for _ in 0..4 {
        launch(run, &["gemm_back", "attention_back", "norm_back"], 100 * US);
    }
    run.thread = PID;
    launch(run, &["unscale", "clip", "adam", "zero"], 25 * US);
    run.wait();
}

/// Sixty training steps. Six validation batches follow each twenty, and a checkpoint of 100 ms each
/// twenty-five. `before` runs at the start of each step.
pub fn training(mut before: impl FnMut(&mut Run, u64)) -> Run {
    let mut run = Run::new();
    for step in 0..60 {
        before(&mut run, step);
        at_line(&mut run, 10, "train");
        train_step(&mut run);
        if step % 25 == 24 {
            at_line(&mut run, 30, "save");
            for _ in 0..40 {
                run.read_back_blocking();
            }
            compute(&mut run, 100 * MS);
        }
        if step % 20 == 19 {
            at_line(&mut run, 20, "validate");
            for _ in 0..6 {
                run.upload(1000);
                forward(&mut run, 4, 100 * US);
                run.wait();
            }
        }
    }
    run
}

/// How many tokens each request of [`serving`] gets.
pub const TOKENS: [u64; 8] = [20, 12, 30, 8, 20, 12, 16, 20];

/// A server that gives each request a thread, and is idle for `idle_ns` after each. A prefill takes
/// 13 ms, and each further token 1.3 ms. `in_token` runs in each step, with the request's index.
pub fn serving(idle_ns: u64, mut in_token: impl FnMut(&mut Run, u32)) -> Run {
    let mut run = Run::new();
    for (request, tokens) in (0..).zip(TOKENS) {
        run.thread = PID + request;
        at_line(&mut run, 40, "handle");
        launch(&mut run, &["tokenise", "make_mask"], US);
        for token in 0..tokens {
            forward(&mut run, 8, if token == 0 { 500 * US } else { 50 * US });
            in_token(&mut run, request);
            at_line(&mut run, 40, "handle");
            run.kernel("argmax", US);
            run.read_back_blocking();
        }
        run.now += idle_ns;
    }
    run
}

/// What holds up the detector of [`camera`] for 30 ms.
pub enum Holdup {
    /// It waits for an event of a third stream.
    Mapper,
    /// Its thread is blocked at line 52.
    Lock,
}

/// A pipeline of ninety images. One thread uploads and prepares each in 2 ms, and another detects
/// things in it for 8 ms, on a stream of its own.
pub fn camera(holdup: impl Fn(u64) -> Option<Holdup>) -> Run {
    let mut run = Run::new();
    let mut detector_free = 0;
    for image in 0..90 {
        let due = (image + 1) * PERIOD_NS;
        switch_to(&mut run, PID, due, 0);
        at_line(&mut run, 50, "capture");
        run.upload(1000);
        launch(&mut run, &["debayer", "undistort"], MS);
        let prepared = run.gpu_free;

        let mut ready = prepared.max(detector_free);
        if let Some(Holdup::Mapper) = holdup(image) {
            switch_to(&mut run, PID + 2, due - 8 * MS, 0);
            run.kernel("optimise_map", 40 * MS);
            ready = run.gpu_free;
        }
        switch_to(
            &mut run,
            OTHER_THREAD,
            detector_free.max(due + 100 * US),
            ready,
        );
        if let Some(Holdup::Lock) = holdup(image) {
            at_line(&mut run, 52, "detect");
            compute(&mut run, 32 * MS);
        }
        at_line(&mut run, 54, "detect");
        launch(&mut run, &["backbone"; 3], 2 * MS);
        run.kernel("update_tracks", 2 * MS);
        run.wait();
        detector_free = run.now;
    }
    run
}

/// Goes on with another thread and its stream, from these times.
fn switch_to(run: &mut Run, thread: u32, now: u64, gpu_free: u64) {
    run.thread = thread;
    run.stream = thread;
    run.now = now;
    run.gpu_free = gpu_free;
}
