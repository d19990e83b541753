//! Arguments and printing. Everything else is done through the crate's public API, but for the watch on its files.

mod bench;
mod destination;
mod devices;
mod generate;
mod import;
mod info;
mod inputs;
mod merge;
mod named;
mod options;
mod output;
mod pictures;
mod plan;
mod report;
mod run;
mod selftest;
mod state;
mod summary;
mod totals;
mod tune;

use std::ffi::OsString;

use clap::error::ContextKind;
use clap::error::ErrorKind::{ArgumentConflict, UnknownArgument};
use clap::{CommandFactory, Parser, Subcommand};
use graphrun::{ErrorKind, Remedy};

use crate::watch;

const EXAMPLES: &str = "\
Examples:
  graphrun graphs/lora_merge.ron --check
  graphrun net.ron -i image=x.npy --weights model=resnet18/ --float F16 -o out.safetensors
  graphrun model.onnx -i inputs.npz --float F16 -o out.npz
  graphrun generate model.gguf \"Why is the sky blue?\"
  graphrun info model.gguf
  graphrun plan net.ron --set batch=8 --target device
  graphrun bench graphs/deform_conv.ron --trace trace.json
  graphrun merge model/ --adapter lora/:0.8 -o merged/

Exit status: 0 done, 1 a mismatch or a failed run, 2 bad usage or input, 3 unsupported on the target.";

/// Runs an ONNX model, or a tensor graph written in RON, on any Vulkan GPU.
#[derive(Parser)]
#[command(name = "graphrun", version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::RunArgs,
}

#[derive(Subcommand)]
enum Command {
    /// List a graph's inputs, outputs and params, or a tensor file's tensors and metadata; needs no GPU
    Info(info::InfoArgs),
    /// Print what a run would do; needs no GPU
    Plan(plan::PlanArgs),
    /// Stream a language model's answer to a prompt, or hold a conversation
    Generate(generate::GenerateArgs),
    /// Time a graph, and each of its steps
    Bench(bench::BenchArgs),
    /// Find the fastest kernels for a graph on this device, and use them from then on
    Tune(tune::TuneArgs),
    /// Write the graph file of a GGUF model, or of an ONNX model for given shapes; needs no GPU
    Import(import::ImportArgs),
    /// List the Vulkan devices
    Devices(devices::DevicesArgs),
    /// Check every op, dtype and layout on this device
    Selftest(selftest::SelftestArgs),
    /// Merge LoRA, DoRA, LoHa or LoKr adapters into a checkpoint
    Merge(merge::MergeArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Why a command did not succeed.
struct Failure {
    status: u8,
    message: String,
}

type Outcome = Result<(), Failure>;

impl Failure {
    /// A mismatch or a failed run.
    pub fn failed(message: impl Into<String>) -> Self {
        Self { status: 1, message: message.into() }
    }

    /// Bad usage or input.
    pub fn usage(message: impl Into<String>) -> Self {
        Self { status: 2, message: message.into() }
    }
}

impl From<graphrun::Error> for Failure {
    fn from(error: graphrun::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => 2,
            ErrorKind::Unsupported => 3,
            _ => 1,
        };
        let flags = match error.remedy() {
            Some(Remedy::GiveInput(name)) => format!("pass it with -i {name}=FILE.npy, or in a safetensors file"),
            Some(Remedy::SetParam(name)) => format!("give the input with -i, or to plan without it, --set {name}=N"),
            Some(Remedy::OverrideParam(name)) => format!("to give it a value, pass --set {name}=VALUE"),
            Some(Remedy::ReplaceWeights(name)) => format!("to take them from elsewhere, pass --weights {name}=PATH"),
            Some(Remedy::NarrowerFloat) => "--float F16 chooses that type".to_owned(),
            Some(Remedy::ChooseFloat) => "--float F32 does that".to_owned(),
            Some(Remedy::WiderFloat(names)) => {
                let kept = String::from_iter(names.iter().map(|name| format!(" --keep-f32 {name:?}")));
                format!("pass --float BF16, or add{kept}")
            }
            Some(Remedy::SplitSubmissions) => "--split does that".to_owned(),
            _ => return Self { status, message: error.to_string() },
        };
        Self { status, message: format!("{error}\nhint: {}", flags.replace('\n', "\\n")) }
    }
}

/// clap takes a stray word for a command that clashes with the graph before it, which hides the likely slips.
fn explained(error: clap::Error) -> clap::Error {
    let Some(word) = error.get(ContextKind::InvalidSubcommand).filter(|_| error.kind() == ArgumentConflict) else {
        return error;
    };
    let commands = Vec::from_iter(Cli::command().get_subcommands().map(|command| command.get_name().to_owned()));
    let advice = format!("a command ({}) comes first, and --split takes its value after `=`", commands.join(", "));
    Cli::command().error(UnknownArgument, format!("unexpected argument {:?}: {advice}", word.to_string()))
}

/// The exit status for a command line. It is public only for the binary and the Python package.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = Cli::try_parse_from(arguments).unwrap_or_else(|error| explained(error).exit());
    watch::start();
    // A command that is not followed by this asks before it writes, after which a change to its files does no harm.
    let check_files = || watch::check_unchanged().map_err(Failure::from);
    let outcome = match cli.command {
        None => run::run(cli.run),
        Some(Command::Info(args)) => info::info(args).and_then(|()| check_files()),
        Some(Command::Plan(args)) => plan::plan(args).and_then(|()| check_files()),
        Some(Command::Generate(args)) => generate::generate(args).and_then(|()| check_files()),
        Some(Command::Bench(args)) => bench::bench(args),
        Some(Command::Tune(args)) => tune::tune(args),
        Some(Command::Import(args)) => import::import(args),
        Some(Command::Devices(args)) => devices::devices(args),
        Some(Command::Selftest(args)) => selftest::selftest(args),
        Some(Command::Merge(args)) => merge::merge(args),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "graphrun", &mut script);
            output::out!("{}", String::from_utf8_lossy(&script));
            Ok(())
        }
    };
    // A file that has changed is the real cause of any other failure.
    let outcome = outcome.or_else(|failure| check_files().and(Err(failure)));
    match outcome.and_then(|()| output::finish()) {
        Ok(()) => 0,
        Err(Failure { status, message }) => {
            output::error(&message);
            status
        }
    }
}
