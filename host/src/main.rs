fn main() -> std::process::ExitCode {
    sqlflow::cli::main()
}
