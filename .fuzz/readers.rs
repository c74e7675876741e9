//! Coverage-guided fuzzing of one reader. `docs/testing.md` says how to run it.

#![no_main]

#[path = "../tests/properties/readers.rs"]
mod readers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = std::env::var_os("DHNCHECK_FILE").expect("DHNCHECK_FILE names the file to overwrite with each input");
    std::fs::write(&path, bytes).unwrap();
    readers::is_accepted(path.as_ref());
});
