//! One recording: its sources and sinks, from the start to the closing lines.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use wire::ProcessId;
use wire::codes::Level;
use wire::probe::Start;
use wire::record::{Checkpoint, Exit, Header};

use crate::cli::{Graphs, Options};
use crate::clock::Clock;
use crate::control::{Control, Orders};
use crate::counters::Counters;
use crate::hub::Hub;
use crate::injection::{self, Injection};
use crate::links::Links;
use crate::ring::Ring;
use crate::runtime_dir::{RuntimeDir, SocketFile};
use crate::sinks::Sink;
use crate::sinks::file::FileSink;
use crate::sources::node::{self, Discovery};
use crate::sources::probes::{Probes, Setup};
use crate::sources::standby;
use crate::{command, permission, report};

const NONE_ON_STANDBY: &str = "only the node's sensors were recorded, because no CUDA program was on standby. For \
    kernels, name the program (sampler -- COMMAND), or start it beforehand with `sampler standby -- COMMAND`";

const ALL_DELAYED: &str = "nothing was recorded, because the recording ended within its --delay. Choose a shorter one";

const NO_GPU: &str = "no NVIDIA GPU was found, so only CPU, memory and board sensors are recorded. \
    For kernels, run this on a machine with a GPU and its driver (in Docker, with --gpus all, or on a Jetson with \
    --runtime nvidia)";

const NO_CUDA: &str = "there are no kernels because no process started CUDA. If the program does use it, \
    sudo, ssh, docker or `env -i` may have dropped the sampler's variables: put `sampler --` after those";

const NO_WORK: &str = "there are no kernels although CUDA was started and traced. If the program did launch some, \
    this CUPTI may not know the GPU: name a newer one with --cupti";

/// How much of a recording its files and links took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Complete,
    Incomplete,
    NothingWritten,
}

pub struct Recording<'a> {
    options: &'a Options,
    pub hub: Arc<Hub>,
    /// What a command needs in its environment to be recorded.
    pub injection: Injection,
    discovery: Arc<Discovery>,
    sensors: sensors::Sensors,
    probes: Option<(Probes, Option<SocketFile>)>,
    sinks: Vec<Box<dyn Sink>>,
    control: Control,
    counters: Counters,
    /// Where messages go in the background.
    log: PathBuf,
}

impl<'a> Recording<'a> {
    /// Whatever can fail does so here, before the command has started.
    pub fn start(options: &'a Options) -> Result<Self> {
        let (mut start, folder) = (probe_settings(options)?, RuntimeDir::prepare()?);
        let control = Control::claim(&folder, options.service.name.as_deref())?;
        let links = Links::claim(options)?;
        let denial = permission::check(options);
        start.no_cupti |= denial.is_some();
        let mut counters = Counters::check(options)?;
        start.counters = counters.policy(options);
        let clock = Clock::start();
        let hub = Hub::new(clock, header(options, &clock));
        let mut sinks = open_sinks(options, &hub, &control.orders)?;
        let log = log_path(options, &folder, &control.name);
        // Links end first, so that a console is a terminal again for the closing lines.
        sinks.splice(..0, links.start(&hub, &log)?);
        let discovery = Arc::<Discovery>::default();
        let sensors = node::start(&hub, &discovery, &options.sysroot, options.interval);
        counters.start(options, &hub, &discovery);
        let injection = Injection::default();
        let mut recording =
            Recording { options, hub, injection, discovery, sensors, probes: None, sinks, control, counters, log };
        recording.meet_probes(&folder, start).context("cannot listen for the program's probe")?;
        recording.tick();
        denial.inspect(|denial| recording.explain(denial));
        recording.control.serve(&recording.hub).context("cannot listen for `sampler stop`")?;
        Ok(recording)
    }

    pub fn orders(&self) -> &Orders {
        &self.control.orders
    }

    /// A process that ends abruptly in the next seconds has not crashed.
    pub fn expect_ends(&self) {
        self.orders().ring.get().inspect(|ring| ring.expect_ends());
    }

    pub fn before_command(&self) {
        self.sinks.iter().for_each(|sink| sink.before_command());
    }

    pub fn go_to_background(&self) -> Result<()> {
        crate::control::detach::let_go(&self.control.name, &self.log)
    }

    /// Those of the command, or without one those on standby.
    fn meet_probes(&mut self, folder: &RuntimeDir, start: Start) -> std::io::Result<()> {
        let Options { command, sysroot, service, no_cupti, .. } = self.options;
        if *no_cupti {
            self.hub.note(Level::INFO, "kernels are not recorded, because of --no-cupti");
        }
        let setup = Setup {
            hub: self.hub.clone(),
            discovery: self.discovery.clone(),
            start: Start { sampler: self.control.name.clone(), ..start },
            capture_range: service.capture_range.clone(),
            is_unsafe_for: if command.is_empty() {
                Box::new(permission::unsafe_users(sysroot))
            } else {
                Box::new(|_| false)
            },
        };
        if command.is_empty() {
            self.probes = Some((standby::watch(setup, sysroot)?, None));
            return Ok(());
        }
        let (listener, socket) = folder.listen(&format!("{:08x}.sock", self.hub.recording))?;
        self.injection = Injection::of(folder, Some(&socket.path));
        let out_of_reach = injection::out_of_reach(command);
        self.hub.lock().tally.absence_is_explained |= out_of_reach.is_some() || !self.injection.reaches_cuda();
        self.injection.warnings.iter().chain(&out_of_reach).for_each(|warning| self.hub.warn_of_gap(warning));
        self.probes = Some((Probes::listen(listener, setup)?, Some(socket)));
        Ok(())
    }

    fn explain(&self, denial: &permission::Denial) {
        self.hub.warn_of_gap(&denial.note);
        self.hub.lock().tally.absence_is_explained = true;
        self.say_notes();
        report::say("sensors and ranges are recorded. For kernels too, run:");
        report::say_bare(&denial.command);
    }

    /// Call a few times a second.
    pub fn tick(&self) {
        self.hub.publish(Checkpoint {
            process: ProcessId::NODE,
            complete_ns: self.hub.clock.now(),
            ..Checkpoint::default()
        });
        if self.lacks_gpu() {
            self.hub.note(Level::WARNING, NO_GPU);
        }
        self.sinks.iter().for_each(|sink| sink.tick(&self.hub));
        self.orders().post_status(self.describe());
        self.say_notes();
    }

    /// NVML may be missing where CUDA works, so the driver's own device nodes are asked too.
    fn lacks_gpu(&self) -> bool {
        let has_driver = || ["/dev/nvidiactl", "/dev/nvmap", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
        self.discovery.is_done() && self.hub.lock().devices.is_empty() && !has_driver()
    }

    fn say_notes(&self) {
        let notes = self.hub.lock().take_unsaid();
        notes.iter().for_each(|note| report::say(note));
    }

    pub fn status(&self) -> String {
        let tally = self.hub.lock().tally.clone();
        let progress = self.sinks.iter().map(|sink| sink.progress());
        let (bytes, lost_events) =
            progress.fold((0, tally.lost_events), |sum, (bytes, lost)| (sum.0 + bytes, sum.1.saturating_add(lost)));
        report::status(&tally, self.hub.clock.origin.elapsed(), bytes, lost_events)
    }

    /// What `sampler status` shows.
    fn describe(&self) -> Vec<String> {
        let (tally, seconds) = (self.hub.lock().tally.clone(), self.hub.clock.origin.elapsed().as_secs());
        let age = humantime::format_duration(std::time::Duration::from_secs(seconds));
        let mut lines = vec![format!("pid {}, recording for {age}: {}", std::process::id(), report::contents(&tally))];
        if !self.options.command.is_empty() {
            lines.push(format!("command: {}", self.hub.lock().command()));
        }
        lines.extend(
            self.hub.lock().live_processes().take(16).map(|it| format!("process: {} (pid {})", it.name, it.pid)),
        );
        lines.extend(self.sinks.iter().map(|sink| sink.describe()));
        lines.extend(self.options.service.detached.then(|| format!("log: {}", self.log.display())));
        lines
    }

    pub fn note_exit(&self, exit: ExitStatus) {
        let signal = std::os::unix::process::ExitStatusExt::signal(&exit).unwrap_or(0) as u8;
        self.hub.publish(Exit { time_ns: self.hub.clock.now(), status: exit.code().unwrap_or(0) as u8, signal });
    }

    /// Says why the sampler has not ended with its command, and how to end it.
    pub fn announce_wait_for(&self, processes: &str, is_ctrl_c_safe: bool) {
        let or_key = if is_ctrl_c_safe { "press Ctrl+C or " } else { "" };
        report::say(&format!(
            "the command has ended, but the recording goes on while its children work: {processes}. \
             To end it sooner, {or_key}run: sampler stop --name {}",
            self.control.name
        ));
    }

    /// The recording ends although these processes of the command have not.
    pub fn note_left_running(&self, processes: &str, may_use_gpu: bool) {
        let level = if may_use_gpu { Level::WARNING } else { Level::INFO };
        let text = format!("still running, and not recorded from here on: {processes}");
        self.hub.note(level, &text);
        self.hub.lock().tally.has_left_processes = true;
    }

    /// Closes the trace and says what it holds.
    pub fn finish(mut self) -> Outcome {
        self.counters.begin_to_stop();
        if let Some((probes, socket)) = self.probes.take() {
            probes.stop();
            drop(socket);
            self.explain_missing_kernels();
        }
        self.counters.stop();
        self.tick();
        let Recording { options, hub, sensors, sinks, control, .. } = self;
        drop(sensors);
        let seconds =
            hub.clock.origin.elapsed().saturating_sub(options.service.delay.unwrap_or_default()).as_secs_f64();
        hub.close();
        let tally = hub.lock().tally.clone();
        let mut lines = vec![format!("recorded {} in {seconds:.1} s", report::contents(&tally))];
        let mut is_complete = true;
        let mut has_written = false;
        if !options.quiet {
            report::say(&lines[0]);
        }
        for closing in sinks.into_iter().map(|sink| sink.finish(&tally)) {
            if closing.failed || !options.quiet {
                closing.lines.iter().for_each(|line| report::say(line));
            }
            is_complete &= !closing.failed;
            has_written |= closing.has_written;
            lines.extend(closing.lines);
        }
        control.close(lines, is_complete);
        match (is_complete, has_written) {
            (true, _) => Outcome::Complete,
            (false, true) => Outcome::Incomplete,
            (false, false) => Outcome::NothingWritten,
        }
    }

    /// Where a probe could not trace, it has said why itself.
    fn explain_missing_kernels(&self) {
        let tally = self.hub.lock().tally.clone();
        let was_expected = self.options.no_cupti || self.lacks_gpu() && !self.options.command.is_empty();
        if tally.gpu_events() > 0 || tally.absence_is_explained || tally.unflushed_processes > 0 || was_expected {
            return;
        }
        let (level, text) = match (tally.cuda_processes, &self.options.service.capture_range) {
            _ if !self.hub.until_begin().is_zero() => (Level::WARNING, ALL_DELAYED.to_owned()),
            (0, _) if self.options.command.is_empty() => (Level::INFO, NONE_ON_STANDBY.to_owned()),
            (0, _) => (Level::WARNING, NO_CUDA.to_owned()),
            (_, Some(range)) => (Level::WARNING, range.never_began()),
            _ if self.options.command.is_empty() || self.options.service.delay.is_some() => {
                (Level::INFO, "there are no kernels because the traced programs launched none in this time".to_owned())
            }
            _ => (Level::WARNING, NO_WORK.to_owned()),
        };
        self.hub.note(level, &text);
    }
}

fn open_sinks(options: &Options, hub: &Arc<Hub>, orders: &Orders) -> Result<Vec<Box<dyn Sink>>> {
    Ok(match options.flight.ring {
        Some(length) => {
            let ring = Ring::start(length, options, hub)?;
            orders.ring.get_or_init(|| ring.handle.clone());
            vec![Box::new(ring)]
        }
        None if options.writes_file() => vec![Box::new(FileSink::open(options, hub)?)],
        None => {
            ensure!(options.service.rotate.is_none(), "--rotate needs an ordinary file for --out");
            Vec::new()
        }
    })
}

/// A command's output is worth keeping, and may be too much for the runtime folder, which is often in memory.
fn log_path(options: &Options, folder: &RuntimeDir, name: &str) -> PathBuf {
    match std::path::absolute(&options.out) {
        Ok(out) if !options.command.is_empty() && options.writes_file() && out.is_file() => {
            let mut path = out.into_os_string();
            path.push(".log");
            path.into()
        }
        _ => folder.path.join(format!("{name}.log")),
    }
}

fn probe_settings(options: &Options) -> Result<Start> {
    // The program may run in another folder.
    let cupti = options.cupti.as_deref().map(std::path::absolute).transpose()?.unwrap_or_default();
    if options.cupti.is_some() && cupti::search::chosen(&cupti).is_empty() {
        bail!("--cupti {}: no CUPTI is there. Name a libcupti.so file, or a folder that holds one", cupti.display());
    }
    let Some(cupti) = cupti.to_str().map(str::to_owned) else {
        bail!("--cupti: the path is not UTF-8. Use a link to it")
    };
    Ok(Start {
        cupti,
        no_cupti: options.no_cupti,
        whole_graphs: options.graphs == Graphs::Whole,
        watch_exit: options.flight.ring.is_some(),
        ..Start::default()
    })
}

fn header(options: &Options, clock: &Clock) -> Header<String> {
    let node = sensors::identify(&options.sysroot);
    Header {
        wall_ns: clock.wall_ns,
        begin_ns: options.service.delay.unwrap_or_default().as_nanos() as u64,
        producer: concat!("sampler ", env!("CARGO_PKG_VERSION")).to_owned(),
        host: node.host,
        board: node.board,
        system: node.system,
        command: command::quoted(&options.command),
        ..Header::new()
    }
}
