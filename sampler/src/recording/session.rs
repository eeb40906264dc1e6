//! One recording: its sources and sinks, from the start to the closing lines.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use wire::ProcessId;
use wire::codes::Level;
use wire::probe::{KeptTime, Start};
use wire::record::{Checkpoint, Exit, Header};

use super::detach;
use super::outputs::{self, ClosingReport, Outcome};
use crate::cli::{Graphs, Options, Switch};
use crate::hub::{Clock, Hub};
use crate::sinks::Sink;
use crate::sinks::links::Origin;
use crate::sinks::prometheus::Outlet;
use crate::sources::command_output::CommandOutput;
use crate::sources::counters::{CounterSettings, Counters};
use crate::sources::node_sensors::{self, GpuDiscovery};
use crate::sources::probes::connection::ConnectionSettings;
use crate::sources::probes::injection::{self, Injection};
use crate::sources::probes::named::NamedProcesses;
use crate::sources::probes::permission::{self, Denial, SafeUsers};
use crate::sources::probes::server::ProbeServer;
use crate::sources::probes::standby;
use crate::sources::probes::turns::Turns;
use crate::sources::ram_kills::RamKills;
use crate::system::runtime_dir::RuntimeDir;
use crate::system::runtime_dir::listener::{Listener, SocketFile};
use crate::system::{messages, program};
use crate::tools::control::server::{ControlServer, ControlState};

const NONE_ON_STANDBY: &str = "only the node's sensors were recorded, because no CUDA program was \
    on standby. For kernels, name the program (sampler -- COMMAND), or start it beforehand with \
    `sampler standby -- COMMAND`";

const NAMED_HAVE_NO_CUDA: &str = "there are no kernels because no process that --pid names had \
    started CUDA by the end. If the work is done by its children, name those";

const ALL_DELAYED: &str = "nothing was recorded, because the recording ended within its --delay. \
    Choose a shorter one";

const NO_GPU: &str = "no NVIDIA GPU was found, so only CPU, memory and board sensors are recorded. \
    For kernels, run this on a machine with a GPU and its driver (in Docker, with --gpus all, or \
    on a Jetson with --runtime nvidia)";

const NO_CUDA: &str = "there are no kernels because no process started CUDA. If the program does \
    use it, sudo, ssh, docker or `env -i` may have dropped the sampler's variables: put \
    `sampler --` after those";

const NONE_LAUNCHED: &str =
    "there are no kernels because the traced programs launched none in this time";

const NONE_IN_TURNS: &str = "there are no kernels because none ran within a turn. Record for \
    longer, or choose a longer --duration";

const RING_WITHOUT_TURN: &str = "--ring is shorter than --every, so a snapshot may hold no turn. \
    Choose a longer ring";

const NO_WORK: &str = "there are no kernels although CUDA was started and traced. If the program \
    did launch some, this CUPTI may not know the GPU: name a newer one with --cupti";

/// How many processes `sampler status` lists.
const MAX_LISTED_PROCESSES: usize = 16;

/// A recording that is being made.
pub struct Session<'a> {
    options: &'a Options,
    pub hub: Arc<Hub>,
    /// What a command needs in its environment to be recorded.
    pub injection: Injection,
    /// The processes that `--pid` names.
    pub named: NamedProcesses,
    discovery: Arc<GpuDiscovery>,
    sensors: sensors::Sensors,
    ram_kills: RamKills,
    turns: Option<Arc<Turns>>,
    probes: Option<ProbeServer>,
    /// What wakes the command's probes for each turn.
    waker: Option<ProbeServer>,
    /// The socket at which the command's probes connect.
    probe_socket: Option<SocketFile>,
    links: Vec<Box<dyn Sink>>,
    command_output: Option<CommandOutput>,
    /// The sinks that are not links.
    sinks: Vec<Box<dyn Sink>>,
    control: ControlServer,
    counters: Counters<'a>,
    /// Where messages go in the background, and the command's output if that is sent.
    log: PathBuf,
}

impl<'a> Session<'a> {
    /// Starts every source and sink. Whatever can fail does so here, before the command has
    /// started.
    pub fn start(options: &'a Options) -> Result<Self> {
        let mut probe_start = probe_start(options)?;
        let folder = RuntimeDir::prepare()?;
        let control = ControlServer::claim(&folder, options.service.name.as_deref())?;
        let named = NamedProcesses::prepare(&options.pid, &folder)?;
        let links = outputs::open_links(options)?;
        let metrics = options.service.prometheus.as_ref();
        let metrics = metrics.map(Outlet::open).transpose()?;
        let denial = find_denial(options);
        let mut counters = Counters::check(counter_settings(options))?;
        probe_start.no_cupti |= denial.is_some();
        counters.instruct(&mut probe_start);
        probe_start.sampler = control.name.clone();

        let clock = Clock::start();
        probe_start.kept_time = kept_time(options, clock);
        let hub = Hub::new(clock, header(options, &clock));
        let mut sinks = outputs::start_sinks(options, &hub, &control.state)?;
        if let Some(metrics) = metrics {
            // The trace's closing lines end with the next command, so they come last.
            sinks.insert(0, metrics.start(&hub)?);
        }
        let log = log_path(options, &folder, &control.name);
        let sends_output = options.links.send_output || options.links.uses_console();
        let command_output = if sends_output {
            Some(CommandOutput::open(&log)?)
        } else {
            None
        };
        let links = links.start(&Origin::Live(hub.clone()))?;

        let discovery = Arc::<GpuDiscovery>::default();
        let sensors = node_sensors::start(&hub, &discovery, &options.sysroot, options.interval);
        counters.start(&hub, &discovery);
        let turns = start_turns(options, &hub, &mut counters);

        let mut session = Session {
            options,
            hub,
            injection: Injection::default(),
            named,
            discovery,
            sensors,
            ram_kills: RamKills::new(&options.sysroot),
            turns,
            probes: None,
            waker: None,
            probe_socket: None,
            links,
            command_output,
            sinks,
            control,
            counters,
            log,
        };
        session
            .serve_probes(&folder, probe_start)
            .context("cannot listen for the program's probe")?;
        session.tick();
        if let Some(denial) = denial {
            session.explain_denial(&denial);
        }
        session
            .control
            .serve(&session.hub)
            .context("cannot listen for `sampler stop`")?;
        Ok(session)
    }

    /// What the clients of the control socket have asked for.
    pub fn control(&self) -> &ControlState {
        &self.control.state
    }

    /// Does what must wait until all is ready and the command is about to start.
    pub fn before_command(&self) {
        if let Some(output) = &self.command_output {
            output.redirect_standard_streams();
        }
    }

    pub fn go_to_background(&self) -> Result<()> {
        detach::leave_terminal(&self.control.name, &self.log)
    }

    /// Serves the command's probes, or without a command those that are on standby.
    fn serve_probes(&mut self, folder: &RuntimeDir, start: Start) -> std::io::Result<()> {
        let Options {
            command,
            sysroot,
            service,
            no_cupti,
            ..
        } = self.options;
        if *no_cupti {
            self.hub.note(
                Level::INFO,
                "kernels are not recorded, because of --no-cupti",
            );
        }
        // A command has had a trial of CUPTI, and programs on standby have not.
        let safe_users = if command.is_empty() {
            SafeUsers::find(sysroot)
        } else {
            SafeUsers::All
        };
        let settings = ConnectionSettings {
            hub: self.hub.clone(),
            discovery: self.discovery.clone(),
            start,
            capture_range: service.capture_range.clone(),
            safe_users,
            turns: self.turns.clone(),
        };
        if !self.named.is_empty() {
            self.probes = Some(self.named.watch(settings)?);
            return Ok(());
        }
        if command.is_empty() {
            self.probes = Some(standby::watch(settings, sysroot)?);
            return Ok(());
        }

        let (listener, socket) =
            Listener::for_probes(folder, &format!("{:08x}.sock", self.hub.recording))?;
        self.injection = Injection::new(folder, Some(&socket.path));
        let out_of_reach = injection::out_of_reach(command);
        if out_of_reach.is_some() || !self.injection.reaches_cuda() {
            self.hub.lock().tally.absence_is_explained = true;
        }
        for warning in self.injection.warnings.iter().chain(&out_of_reach) {
            self.hub.warn_of_gap(warning);
        }
        if self.turns.is_some() {
            self.waker = Some(standby::watch(settings.clone(), sysroot)?);
        }
        self.probes = Some(ProbeServer::listen(listener, settings)?);
        self.probe_socket = Some(socket);
        Ok(())
    }

    fn explain_denial(&self, denial: &Denial) {
        self.hub.warn_of_gap(&denial.note);
        self.hub.lock().tally.absence_is_explained = true;
        self.say_notes();
        messages::say("sensors and ranges are recorded. For kernels too, run:");
        messages::say_bare(&denial.command);
    }

    fn all_sinks(&self) -> impl Iterator<Item = &Box<dyn Sink>> {
        self.links.iter().chain(&self.sinks)
    }

    /// Does the main thread's share of the recording. It must be called a few times a second.
    pub fn tick(&self) {
        self.ram_kills.tick(&self.hub);
        let complete_ns = self.hub.clock.now();
        // The time between turns must be marked before a checkpoint passes it.
        if let Some(turns) = &self.turns {
            turns.tick();
        }
        self.hub.publish(Checkpoint {
            process: ProcessId::NODE,
            complete_ns,
            ..Checkpoint::default()
        });
        if self.lacks_gpu() {
            self.hub.note(Level::WARNING, NO_GPU);
        }
        if let Some(output) = &self.command_output {
            output.publish_new_text(&self.hub);
        }

        for sink in self.all_sinks() {
            sink.report(&self.hub);
        }
        self.control().post_status(self.describe());
        self.say_notes();
    }

    /// Whether the node is known to have no GPU. NVML may be missing where CUDA works, so the
    /// driver's own device nodes are asked too.
    fn lacks_gpu(&self) -> bool {
        const DRIVER_NODES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvmap", "/dev/dxg"];

        let found_none = self.discovery.is_done() && self.hub.lock().devices.is_empty();
        found_none && !DRIVER_NODES.iter().any(|node| Path::new(node).exists())
    }

    fn say_notes(&self) {
        let notes = self.hub.lock().take_new_notes();
        messages::say_all(&notes);
    }

    /// The text of the status line.
    pub fn status_line(&self) -> String {
        let tally = self.hub.tally();
        let mut bytes = 0;
        let mut lost_events = tally.lost_events;
        for sink in self.all_sinks() {
            let progress = sink.progress();
            bytes += progress.bytes;
            lost_events = lost_events.saturating_add(progress.lost_events);
        }

        let seconds = self.hub.clock.origin.elapsed().as_secs();
        let mut line = format!(
            "sampler: {seconds}s | {} | {}",
            tally.describe_work(),
            messages::size(bytes)
        );
        if let Some(turns) = &self.turns {
            line += &format!(" | {}", turns.describe_briefly());
        }
        if lost_events > 0 {
            line += &format!(" | {} lost", printable::counted(lost_events, "event"));
        }
        line
    }

    /// The lines that `sampler status` shows.
    fn describe(&self) -> Vec<String> {
        let seconds = self.hub.clock.origin.elapsed().as_secs();
        let age = humantime::format_duration(Duration::from_secs(seconds));
        let contents = self.hub.tally().describe_contents();
        let how = if self.turns.is_some() {
            " in turns"
        } else {
            ""
        };
        let mut lines = vec![format!(
            "pid {}, recording{how} for {age}: {contents}",
            std::process::id()
        )];
        lines.extend(self.turns.as_deref().map(Turns::describe));

        if !self.options.command.is_empty() {
            lines.push(format!("command: {}", self.hub.lock().command()));
        }
        for process in self.hub.lock().live_processes().take(MAX_LISTED_PROCESSES) {
            lines.push(format!("process: {} (pid {})", process.name, process.pid));
        }
        lines.extend(self.links.iter().map(|link| link.describe()));
        lines.extend(self.command_output.as_ref().map(CommandOutput::describe));
        lines.extend(self.sinks.iter().map(|sink| sink.describe()));
        if self.options.service.detached {
            lines.push(format!("log: {}", self.log.display()));
        }
        lines
    }

    /// Records how the command ended.
    pub fn note_exit(&self, exit: ExitStatus) {
        self.ram_kills.look(&self.hub);
        self.hub.publish(Exit {
            time_ns: self.hub.clock.now(),
            status: exit.code().unwrap_or(0) as u8,
            signal: exit.signal().unwrap_or(0) as u8,
        });
    }

    /// Says why the sampler has not ended with its command, and how to end it.
    pub fn announce_wait_for(&self, processes: &str, is_ctrl_c_safe: bool) {
        let or_key = if is_ctrl_c_safe {
            "press Ctrl+C or "
        } else {
            ""
        };
        messages::say(&format!(
            "the command has ended, but the recording goes on while its children work: \
             {processes}. To end it sooner, {or_key}run: sampler stop --name {}",
            self.control.name
        ));
    }

    /// Notes that the recording ends although these processes of the command have not.
    pub fn note_left_running(&self, processes: &str, may_use_gpu: bool) {
        let level = if may_use_gpu {
            Level::WARNING
        } else {
            Level::INFO
        };
        let text = format!("still running, and not recorded from here on: {processes}");
        self.hub.note(level, &text);
        self.hub.lock().tally.has_left_processes = true;
    }

    /// Closes the trace and says what it holds.
    pub fn finish(mut self) -> Outcome {
        self.stop_probes_and_counters();
        self.ram_kills.look(&self.hub);
        self.tick();
        let Session {
            options,
            hub,
            sensors,
            turns,
            links,
            command_output,
            sinks,
            control,
            ..
        } = self;
        drop(sensors);
        let length = hub
            .clock
            .origin
            .elapsed()
            .saturating_sub(options.service.delay.unwrap_or_default());
        let mut extent = format!("in {:.1} s", length.as_secs_f64());
        if let Some(turns) = turns {
            extent = format!(
                "for {}, out of {:.1} s",
                turns.describe_recorded(),
                length.as_secs_f64()
            );
            hub.close_at(turns.close());
        } else {
            hub.close();
        }

        let tally = hub.tally();
        let mut report = ClosingReport::new(options.quiet);
        report.add_line(format!("recorded {} {extent}", tally.describe_contents()));
        // Links end first, so that a console is a terminal again for the closing lines.
        report.finish_sinks(links, &tally);
        if let Some(output) = command_output {
            report.add_line(output.finish());
        }
        report.finish_sinks(sinks, &tally);

        let outcome = report.outcome();
        control.close(report.into_lines(), outcome == Outcome::Complete);
        outcome
    }

    fn stop_probes_and_counters(&mut self) {
        self.counters.request_stop();
        if let Some(waker) = self.waker.take() {
            waker.stop();
        }
        if let Some(probes) = self.probes.take() {
            probes.stop();
            self.probe_socket = None;
            self.explain_missing_kernels();
        }
        self.counters.stop();
    }

    /// Says why there are no kernels, unless that is known. A probe that could not trace has said
    /// why.
    fn explain_missing_kernels(&self) {
        let tally = self.hub.tally();
        let service = &self.options.service;
        let has_command = !self.options.command.is_empty();
        let was_expected = self.options.no_cupti || (self.lacks_gpu() && has_command);
        if tally.gpu_events() > 0
            || tally.absence_is_explained
            || tally.unflushed_processes > 0
            || was_expected
        {
            return;
        }

        if !self.hub.until_begin().is_zero() {
            self.hub.note(Level::WARNING, ALL_DELAYED);
        } else if self.turns.as_deref().is_some_and(Turns::has_met_process) {
            self.hub.note(Level::INFO, NONE_IN_TURNS);
        } else if tally.cuda_processes == 0 && !self.named.is_empty() {
            self.hub.note(Level::WARNING, NAMED_HAVE_NO_CUDA);
        } else if tally.cuda_processes == 0 && !has_command {
            self.hub.note(Level::INFO, NONE_ON_STANDBY);
        } else if tally.cuda_processes == 0 {
            self.hub.note(Level::WARNING, NO_CUDA);
        } else if let Some(range) = &service.capture_range {
            self.hub.note(Level::WARNING, &range.explain_no_kernels());
        } else if !has_command || service.delay.is_some() {
            self.hub.note(Level::INFO, NONE_LAUNCHED);
        } else {
            self.hub.note(Level::WARNING, NO_WORK);
        }
    }
}

/// Starts the turns of `--every`. The first is at the end of `--delay`, or now if that is later.
fn start_turns(
    options: &Options,
    hub: &Arc<Hub>,
    counters: &mut Counters<'_>,
) -> Option<Arc<Turns>> {
    let begin_ns = options.service.delay.unwrap_or_default().as_nanos() as u64;
    let schedule = options.schedule(begin_ns.max(hub.clock.now()))?;
    counters.follow(schedule);
    if options.flight.ring.is_some() && options.flight.ring < options.service.every {
        hub.note(Level::WARNING, RING_WITHOUT_TURN);
    }
    Some(Turns::new(
        hub.clone(),
        schedule,
        begin_ns,
        !options.command.is_empty(),
    ))
}

/// Chooses where the log goes: beside the trace if there is a command, whose output is worth
/// keeping and may be too much for the runtime folder, which is often in memory.
fn log_path(options: &Options, folder: &RuntimeDir, name: &str) -> PathBuf {
    if !options.command.is_empty()
        && options.writes_file()
        && let Ok(out) = std::path::absolute(&options.out)
        && out.is_file()
    {
        let mut path = out.into_os_string();
        path.push(".log");
        return path.into();
    }
    folder.path.join(format!("{name}.log"))
}

/// What probes are told to record, as far as the options alone decide it.
fn probe_start(options: &Options) -> Result<Start> {
    let mut cupti = String::new();
    if let Some(chosen) = &options.cupti {
        // The program may run in another folder.
        let path = std::path::absolute(chosen)?;
        if cupti::search::chosen(&path).is_empty() {
            bail!(
                "--cupti {}: no CUPTI is there. Name a libcupti.so file, or \
                a folder that holds one",
                path.display()
            );
        }
        cupti = path
            .to_str()
            .context("--cupti: the path is not UTF-8. Use a link to it")?
            .to_owned();
    }
    Ok(Start {
        cupti,
        no_cupti: options.no_cupti,
        whole_graphs: options.graphs == Graphs::Whole,
        forces_stream_events: options.stream_events,
        records_stacks: options.stacks == Switch::On,
        memory: options.memory.into(),
        watch_exit: options.flight.ring.is_some(),
        ..Start::default()
    })
}

/// The time in which probes must trace. Turns take care of their own delay.
fn kept_time(options: &Options, clock: Clock) -> KeptTime {
    if let Some(range) = &options.service.capture_range {
        return range.kept_time();
    }
    match options.service.delay {
        Some(delay) if options.schedule(0).is_none() => {
            KeptTime::From(clock.to_monotonic(delay.as_nanos() as u64))
        }
        _ => KeptTime::All,
    }
}

/// Finds out whether the command must be kept away from CUPTI.
fn find_denial(options: &Options) -> Option<Denial> {
    if options.no_cupti {
        return None;
    }
    permission::check(
        options.command.first()?,
        options.cupti.as_deref(),
        &options.sysroot,
    )
}

fn counter_settings(options: &Options) -> CounterSettings<'_> {
    CounterSettings {
        options: &options.counters,
        cupti: options.cupti.as_deref(),
        no_cupti: options.no_cupti,
        program: options.command.first().map(AsRef::as_ref),
    }
}

fn header(options: &Options, clock: &Clock) -> Header<String> {
    let node = sensors::identify(&options.sysroot);
    let schedule = options.schedule(0);
    Header {
        wall_ns: clock.wall_ns,
        clock_id: Clock::id(),
        monotonic_ns: clock.to_monotonic(0),
        begin_ns: options.service.delay.unwrap_or_default().as_nanos() as u64,
        producer: concat!("sampler ", env!("CARGO_PKG_VERSION")).to_owned(),
        host: node.host,
        board: node.board,
        system: node.system,
        command: program::quote(&options.command),
        every_ns: schedule.map_or(0, |schedule| schedule.every_ns),
        turn_ns: schedule.map_or(0, |schedule| schedule.turn_ns),
        ..Header::new()
    }
}
