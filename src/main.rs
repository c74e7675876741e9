//! The `dhncheck` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    dhncheck::cli::run_and_exit(&Vec::from_iter(std::env::args_os()))
}
