//! The `init` command.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use dhncheck::{Error, Manifest, Result, Workspace};
use dhncheck_core::files::{has_extension, write_files_atomically};
use itertools::Itertools;

use super::destination::require_absent;
use super::output;
use super::status::Status;

const SCHEMA_FILE_NAME: &str = "schema.dhn";

/// The sample files that are written to a directory with no `.dhn` file.
const SAMPLE_FILES: [(&str, &str); 3] = [
    (SCHEMA_FILE_NAME, "relation Pays(payer, payee)\nrelation Blocked(id)\n"),
    (
        "model.dhn",
        "# Flags whoever pays two blocked accounts or more.\nimport \"schema.dhn\"\n\
         accept(x) = sum y where Pays(x, y) { Blocked(y) } > 1.5\n",
    ),
    (
        "rule.dhn",
        "# Whoever pays a blocked account.\nimport \"schema.dhn\"\naccept(x) = exists y { Pays(x, y) and Blocked(y) }\n",
    ),
];
const SAMPLE_CHECK: &str = r#"
[[check]]
name = "the model flags only those who pay a blocked account"
subsumes = ["rule.dhn", "model.dhn"]
"#;

const COMMENTED_CHECKS: &str = r#"
# The first file accepts everything that the second accepts.
# [[check]]
# name = "the new model keeps every old alert"
# subsumes = ["new.dhn", "old.dhn"]
# max-degree = 6
# assume = ["assumptions.dhn"]

# No database has a value that the file accepts. The fourth question is `equivalent`.
# [[check]]
# name = "never flags a verified account"
# empty = "flagged_and_verified.dhn"
"#;

#[derive(Args)]
pub struct InitArguments {
    /// The directory of the .dhn files
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// Replace dhncheck.toml if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(InitArguments { directory, force }: &InitArguments) -> Result<Status> {
    let resolve_path = |name: &str| if directory == "." { name.into() } else { directory.join(name) };
    let manifest_path: PathBuf = resolve_path(Manifest::FILE_NAME);
    if !force {
        require_absent(&manifest_path)?;
    }
    let file_names = list_dhn_files(directory)?;

    let sample_files = if file_names.is_empty() { &SAMPLE_FILES[..] } else { &[] };
    let mut checks = String::new();
    let mut schema_candidates = file_names.clone();
    for name in &file_names {
        let mut workspace = Workspace::new();
        let Ok(classifier) = workspace.load(resolve_path(name)) else { continue };
        if classifier.untrained_parameter.is_none() {
            checks += &format_starter_check(name);
        }
        // A schema candidate must be imported by every classifier.
        schema_candidates.retain(|other| other != name && workspace.has_read(&resolve_path(other)));
    }
    if file_names.is_empty() {
        checks = format_starter_check("model.dhn") + SAMPLE_CHECK;
        schema_candidates = vec![SCHEMA_FILE_NAME.into()];
    }
    let schema = schema_candidates
        .iter()
        .find(|name| *name == SCHEMA_FILE_NAME)
        .or(schema_candidates.iter().exactly_one().ok());
    let schema_line = schema.map_or(format!("# schema = \"{SCHEMA_FILE_NAME}\""), |name| {
        format!("schema = {}", toml::Value::from(name.as_str()))
    });
    let manifest = format!(
        "# Properties for `dhncheck check` to prove. Paths are relative to this file.\n\n\
         # With a schema, no model can narrow a question by a declaration or an assumption of its own.\n\
         {schema_line}\n\n\
         # Seconds for each check.\n\
         timeout = 60\n{checks}{COMMENTED_CHECKS}",
    );
    let files = sample_files
        .iter()
        .map(|&(name, text)| (resolve_path(name), text))
        .chain([(manifest_path, &*manifest)])
        .collect_vec();
    write_files_atomically(
        &files.iter().map(|(path, text)| (path.as_path(), text.as_bytes())).collect_vec(),
    )?;

    let written = files.iter().map(|(path, _)| path.display()).join(", ");
    let next_step = match schema {
        _ if checks.is_empty() => {
            "it has no check yet, as no file here is a classifier with weights; add one"
        }
        None => {
            "the classifiers do not import exactly one common schema, so set `schema` and add your properties"
        }
        Some(_) => "add your properties",
    };
    let directory = if directory == "." { String::new() } else { format!(" {}", directory.display()) };
    output::print(format!("wrote {written}\n{next_step}, then run `dhncheck check{directory}`\n"))
        .map(|()| Status::Success)
}

/// Lists the names of the `.dhn` files in `directory`, sorted. Creates `directory` if it does not exist.
fn list_dhn_files(directory: &Path) -> Result<Vec<String>> {
    let entries = fs::create_dir_all(directory)
        .and_then(|()| fs::read_dir(directory))
        .map_err(|cause| Error::io("open the directory", directory, &cause))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| has_extension(Path::new(name), &["dhn"])).sorted().collect())
}

/// Formats a `nonempty` check for `file`, a property that every classifier should have.
fn format_starter_check(file: &str) -> String {
    let [name, file] = [format!("{file} accepts some value"), file.to_owned()].map(toml::Value::from);
    format!("\n[[check]]\nname = {name}\nnonempty = {file}\n")
}
