//! Files in each version of each format, as release 0.1.0 wrote or read them. They must open in every later release, so
//! never regenerate them.

use std::process::Command;

#[test]
fn stored_files_open_unchanged() {
    for (arguments, expected_output) in [
        ("verify proof.json", "holds: rule.dhn accepts everything that model.dhn accepts"),
        ("verify example.json", "holds: rule.dhn accepts a value"),
        ("verify version2-proof.json", "holds: rule.dhn accepts everything that narrow.dhn accepts"),
        ("verify version2-propagation.json", "covered up to"),
        ("check --no-cache", "holds: 1 check: 1 holds"),
        ("eval rule.dhn witness.facts", "a,true"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_dhncheck"))
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compatibility"))
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let is_expected = String::from_utf8_lossy(&output.stdout).contains(expected_output);
        assert!(output.status.success() && is_expected, "{arguments}: {output:?}");
    }
}
