fn main() -> std::process::ExitCode {
    berth::plugin::Registry::new().main()
}
