//! The `graphrun` command.

fn main() -> std::process::ExitCode {
    graphrun::cli::main(std::env::args_os()).into()
}
