//! The `devbound` command, for trying a compiled model before writing C. Each module uses only those listed after it.
#![deny(unsafe_code)]

mod bench;

mod devices;

mod inspect;

mod profile;
mod proofs;

mod run;

mod traffic;

mod times;

mod files;

mod inputs;

mod ranges;

mod shapes;

mod npz;

mod npy;

mod model;

mod array;

mod names;

mod precision;

// Only the C interface hands over the log.
#[allow(unsafe_code)]
mod progress;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde_json::{Value, json};

/// Try a compiled PyTorch model (.pte or .pt2) on the GPU that you name.
#[derive(Parser)]
#[command(name = "devbound", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the result, or the error, as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List the GPUs without opening them
    Devices,
    /// Describe a model, without a GPU and without running its code
    Inspect(inspect::Arguments),
    /// Run a model once, on .npy or .npz files or made-up inputs
    Run(run::Arguments),
    /// Measure a model's latency
    Bench(bench::Arguments),
}

/// A command's result, for people and for programs.
struct Report {
    lines: Vec<String>,
    json: Value,
}

fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    // A file that passes the limit on sizes is then an error like any other.
    _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    if !json {
        progress::follow_log();
    }
    let report = match command {
        Command::Devices => devices::list(),
        Command::Inspect(arguments) => inspect::describe(&arguments),
        Command::Run(arguments) => run::once(&arguments),
        Command::Bench(arguments) => bench::measure(&arguments),
    };
    let (text, status) = match report {
        Ok(report) if json => (format!("{:#}", report.json), ExitCode::SUCCESS),
        Ok(report) => (report.lines.join("\n"), ExitCode::SUCCESS),
        Err(error) if json => (format!("{:#}", json!({ "error": in_our_terms(&error) })), ExitCode::FAILURE),
        Err(error) => return fail(format_args!("{}", in_our_terms(&error))),
    };
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => fail(format_args!("cannot print the result: {error}")),
        _ => status,
    }
}

/// The error and its causes, with the library's advice in terms of our flags.
fn in_our_terms(error: &anyhow::Error) -> String {
    let word = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref::<devbound::Error>() {
        Some(error) => error.worded_for(devbound::Wording::Command),
        None => cause.to_string(),
    };
    Vec::from_iter(error.chain().map(word)).join(": ")
}

fn fail(message: std::fmt::Arguments) -> ExitCode {
    eprintln!("devbound: {message}");
    ExitCode::FAILURE
}
