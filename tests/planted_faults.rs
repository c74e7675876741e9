//! Keeps `tests/planted.toml` in sync with the source, because CI does not run `scripts/plant_faults.py`.

use std::fs;

use serde::Deserialize;

use crate::command::get_repository_path;

#[derive(Deserialize)]
struct FaultList {
    fault: Vec<PlantedFault>,
}

#[derive(Deserialize)]
struct PlantedFault {
    name: String,
    file: String,
    /// The source text that the fault replaces.
    right: String,
}

#[test]
fn each_right_expression_occurs_exactly_once_in_its_file() {
    let FaultList { fault: faults } = toml::from_str(include_str!("planted.toml")).unwrap();
    assert!(!faults.is_empty());
    let mut errors = Vec::new();
    for PlantedFault { name, file, right } in faults {
        match fs::read_to_string(get_repository_path(&file)).map(|source| source.matches(&right).count()) {
            Ok(1) => {}
            Ok(count) => errors.push(format!("{name}: `{right}` occurs {count} times in {file}")),
            Err(error) => errors.push(format!("{name}: cannot read {file}: {error}")),
        }
    }
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}
