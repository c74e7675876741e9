//! Hashes the source of every crate, which tells builds of one version apart in the cache.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut hasher = DefaultHasher::new();
    // A packaged crate has no `crates` or `grammar`. Its manifest pins their versions.
    let sources = ["src", "crates", "grammar", "Cargo.toml"].into_iter();
    for source in sources.filter(|source| Path::new(source).exists()) {
        println!("cargo::rerun-if-changed={source}");
        for entry in walkdir::WalkDir::new(source).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                std::fs::read(entry.path())?.hash(&mut hasher);
            }
        }
    }
    println!("cargo::rustc-env=DHNCHECK_SOURCE_HASH={:x}", hasher.finish());
    Ok(())
}
