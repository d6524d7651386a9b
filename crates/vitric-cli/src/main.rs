//! The `vitric` command.

fn main() -> std::process::ExitCode {
    vitric_cli::main(std::env::args_os(), None).into()
}
