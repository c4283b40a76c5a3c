//! Runs each case in its own process, since a fault, a reset or a capture changes a process for good.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::{child, host, sim, stage};

/// What a case asks for. Every case gets at least one GPU.
#[derive(Clone, Copy)]
pub enum Need {
    Simulator,
    RealGpu,
    /// At least this many. The simulator makes them.
    Gpus(usize),
    /// Every GPU is one that the model fixtures can run on.
    Sm90,
    /// The dynamic loader finds a library by one of these names.
    Library(&'static [&'static str]),
    /// It finds none of them.
    NoLibrary(&'static [&'static str]),
    /// A file in the stage, and the `make` target that builds it.
    Staged(&'static str, &'static str),
    Env(&'static str, &'static str),
    /// `prepare` chooses by timing. Other cases run without that, so that a busy machine cannot change their plans.
    Timing,
    /// The process may change its root folder.
    Root,
    /// A time limit other than [`child::DEFAULT_LIMIT`].
    Seconds(u64),
}

const SKIP_PASSES: &str = "DEVBOUND_SKIP_PASSES";

pub struct Case {
    pub path: &'static str,
    pub needs: &'static [Need],
    pub function: fn(),
}

inventory::collect!(Case);

/// Declares each function as a case. One may have `#[needs(...)]`, a list of [`Need`]s.
#[macro_export]
macro_rules! cases {
    ($($(#[doc = $doc:literal])* $(#[needs($($need:expr),* $(,)?)])? fn $name:ident() $body:block)*) => {$(
        $(#[doc = $doc])*
        fn $name() $body

        $crate::inventory::submit!($crate::Case {
            path: concat!(module_path!(), "::", stringify!($name)),
            needs: &[$($({ use $crate::Need::*; $need }),*)?],
            function: $name,
        });
    )*};
}

struct Machine {
    is_simulated: bool,
    architectures: Vec<u32>,
}

/// A child looks, because the parent never starts CUDA.
static MACHINE: LazyLock<Result<Machine, String>> = LazyLock::new(|| {
    let describe = || {
        let architectures = Vec::from_iter((0..host::gpu_count()).map(host::architecture));
        println!("{}", serde_json::json!((sim::is_simulated(), architectures)));
    };
    let finished = child::run(&mut child::part(describe), child::DEFAULT_LIMIT);
    let (is_simulated, architectures) = serde_json::from_str(&finished.stdout).map_err(|_| finished.to_string())?;
    Ok(Machine { is_simulated, architectures })
});

fn loads(names: &[&str]) -> bool {
    // SAFETY: the cases name only NVIDIA's libraries, which do nothing unsound when they load.
    names.iter().any(|name| unsafe { libloading::Library::new(*name) }.map(std::mem::forget).is_ok())
}

impl Machine {
    /// Arranges for a need, or says why it cannot be met.
    fn provide(&self, need: Need, command: &mut Command, limit: &mut Duration) -> Result<(), String> {
        match need {
            Need::Simulator if !self.is_simulated => return Err("needs the simulator".into()),
            Need::RealGpu if self.is_simulated => return Err("needs a real GPU".into()),
            Need::Sm90 if self.architectures.iter().any(|&found| found != 90) => return Err("needs sm_90".into()),
            Need::Gpus(count) if count > self.architectures.len() => {
                if !self.is_simulated {
                    return Err(format!("needs {count} GPUs"));
                }
                command.env("DEVBOUND_SIM_DEVICES", count.to_string());
            }
            Need::Library(names) if !loads(names) => return Err(format!("needs {}", names.join(" or "))),
            Need::NoLibrary(names) if loads(names) => return Err(format!("needs a machine without {}", names[0])),
            Need::Staged(file, target) if !stage::root().join(file).exists() => {
                return Err(format!("needs `make {target}`"));
            }
            // SAFETY: it has no preconditions.
            Need::Root if unsafe { libc::geteuid() } != 0 => return Err("needs root".into()),
            Need::Env(name, value) => _ = command.env(name, value),
            Need::Timing => _ = command.env_remove(SKIP_PASSES),
            Need::Seconds(seconds) => *limit = Duration::from_secs(seconds),
            _ => {}
        }
        Ok(())
    }
}

fn run(case: &Case, show_output: bool) -> Result<Completion, Failed> {
    let machine = MACHINE.as_ref().map_err(|report| format!("no usable GPU: {report}"))?;
    let (mut command, mut limit) = (child::part(case.function), child::DEFAULT_LIMIT);
    command.env(SKIP_PASSES, "timing");
    if let Err(reason) = case.needs.iter().try_for_each(|&need| machine.provide(need, &mut command, &mut limit)) {
        return Ok(Completion::ignored_with(reason));
    }
    let finished = child::run(&mut command, limit);
    if !finished.succeeded() {
        // The reports come only at the end, which a run that is cut short never reaches.
        eprintln!("{} failed: {}", case.path, finished.to_string().lines().take(4).collect::<Vec<_>>().join(" "));
        return Err(finished.into());
    }
    if show_output {
        print!("{}{}", finished.stdout, finished.stderr);
    }
    Ok(Completion::Completed)
}

/// The `main` of a test program. It takes the usual arguments of `cargo test`.
pub fn main() -> ! {
    child::run_part_if_asked();
    let arguments = Arguments::from_args();
    if !arguments.list && std::env::var_os(stage::VARIABLE).is_none() && MACHINE.is_err() {
        eprintln!("These cases need a GPU or the simulator, and programs that cargo does not build. Run `make test`.");
        std::process::exit(1);
    }
    let show_output = arguments.nocapture || arguments.show_output;
    let trial = |case: &'static Case| {
        let name = case.path.split_once("::").map_or(case.path, |(_program, name)| name);
        Trial::ignorable_test(name, move || run(case, show_output))
    };
    let mut trials = Vec::from_iter(inventory::iter::<Case>().map(trial));
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    libtest_mimic::run(&arguments, trials).exit()
}
