//! What a scheduler or a launcher tells a process about its job, in its environment.

/// The variables that name a scheduler's job.
pub const JOB_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

/// The variable in which torchrun names its run, and its value if the user gave none.
const RUN_VARIABLE: &str = "TORCHELASTIC_RUN_ID";
const UNNAMED_RUN: &str = "none";

const MAX_JOB_CHARACTERS: usize = 128;

/// The variables in which one launcher gives a rank and the number of ranks.
struct Launcher {
    rank: &'static str,
    rank_count: &'static str,
    /// Whether other programs use the name `rank` too, so that it counts only beside `rank_count`.
    needs_count: bool,
}

/// The innermost comes first: under torchrun or `mpirun` in a Slurm job, Slurm's ranks are nodes.
const LAUNCHERS: [Launcher; 5] = [
    Launcher {
        rank: "RANK",
        rank_count: "WORLD_SIZE",
        needs_count: true,
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        rank_count: "OMPI_COMM_WORLD_SIZE",
        needs_count: false,
    },
    Launcher {
        rank: "PMI_RANK",
        rank_count: "PMI_SIZE",
        needs_count: false,
    },
    Launcher {
        rank: "PMIX_RANK",
        rank_count: "PMIX_SIZE",
        needs_count: false,
    },
    Launcher {
        rank: "SLURM_PROCID",
        rank_count: "SLURM_STEP_NUM_TASKS",
        needs_count: false,
    },
];

/// A process's place in a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub rank: Option<u32>,
    /// How many ranks the job has, or 0 if that is not known.
    pub rank_count: u32,
    /// The job's name or number. It is empty if there is none.
    pub job: String,
}

impl Membership {
    /// Reads the environment as it is now, with what the program has set itself. This is safe only
    /// on a thread of the program, since another might meet a `setenv`.
    pub fn of_environment() -> Self {
        Membership::of_variables(|name| std::env::var(name).ok())
    }

    /// Reads the environment with which this process was started. Any thread may do that.
    pub fn of_first_environment() -> Self {
        let bytes = std::fs::read("/proc/self/environ").unwrap_or_default();
        Membership::of_variables(|name| {
            let mut entries = bytes.split(|&byte| byte == 0);
            let value = entries
                .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
            String::from_utf8(value.to_vec()).ok()
        })
    }

    fn of_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let number = |name| variable(name)?.parse::<u32>().ok();
        let mut membership = Membership::default();
        for launcher in LAUNCHERS {
            let rank_count = number(launcher.rank_count);
            if let Some(rank) = number(launcher.rank)
                && (rank_count.is_some() || !launcher.needs_count)
            {
                membership.rank = Some(rank);
                membership.rank_count = rank_count.unwrap_or(0);
                break;
            }
        }

        let names = JOB_VARIABLES.into_iter().chain([RUN_VARIABLE]);
        let mut jobs = names.filter_map(&variable);
        if let Some(job) = jobs.find(|job| !job.is_empty() && job != UNNAMED_RUN) {
            membership.job = job.chars().take(MAX_JOB_CHARACTERS).collect();
        }
        membership
    }
}
