//! The examples at the end of each `--help`.

/// The examples, and what the exit status means for a command that gives a verdict.
macro_rules! with_verdict {
    ($examples:literal) => {
        concat!("Examples:", $examples, "\n\nExit status: 0 holds, 1 fails, 2 bad usage or input, 3 unknown.")
    };
}

pub const GENERAL: &str = with_verdict!(
    "
  dhncheck subsumes rule.dhn model.dhn
  dhncheck diff old.dhn new.dhn
  dhncheck init
  dhncheck check"
);

pub const EMPTY: &str = with_verdict!(
    "
  dhncheck empty flagged_and_verified.dhn
  dhncheck empty model.dhn --max-degree 4 --assume assumptions.dhn"
);

pub const NONEMPTY: &str = with_verdict!(
    "
  dhncheck nonempty model.dhn
  dhncheck nonempty model.dhn --witness accepted.facts --witness accepted.svg"
);

pub const SUBSUMES: &str = with_verdict!(
    "
  dhncheck subsumes new.dhn old.dhn                    # new keeps every alert of old
  dhncheck subsumes rule.dhn model.dhn --max-degree 6  # the model flags nothing else"
);

pub const EQUIVALENT: &str = with_verdict!(
    "
  dhncheck equivalent model.dhn rule.dhn
  dhncheck equivalent model.dhn query.sql --max-degree 4 --html report.html"
);

pub const ROBUST: &str = "Examples:
  dhncheck robust model.dhn tables/ --noise all=1% --at-least 0.9
  dhncheck robust model.dhn bank.sqlite --insert Payment --edits 3 --radius --html report.html

Exit status: 0 the required share holds, 1 it cannot, 2 bad usage or input, 3 too many values are unknown.";

pub const CHECK: &str = "Examples:
  dhncheck check
  dhncheck check models/dhncheck.toml --only alert --no-cache
  dhncheck check --shard 2/4 --total-timeout 600 --junit junit.xml --html report.html

Exit status: 2 if a check has bad input, else 1 if one fails, else 3 if one is unknown, else 0.";

pub const VERIFY: &str = "Examples:
  dhncheck subsumes rule.dhn model.dhn --certificate proof.json
  dhncheck verify proof.json
  dhncheck verify proof.json rule.dhn deployed/model.dhn

Exit status: 0 the certificate is confirmed, 2 it is refused or the input is bad, 3 time or memory ran out.";

pub const INIT: &str = "Examples:
  dhncheck init
  dhncheck init models";

pub const DIFF: &str = "Examples:
  dhncheck diff old.dhn new.dhn
  dhncheck diff old.dhn new.dhn --max-degree 4 --examples 5 --html diff.html

Exit status: 0 they agree on every database, 1 they disagree, 2 bad usage or input, 3 unknown.";

pub const BOUNDS: &str = "Examples:
  dhncheck bounds model.dhn --max-degree 4
  dhncheck bounds model.dhn --where verified.dhn --precision 0.1

Exit status: 0 both ends are within the precision, 2 bad usage or input, 3 an end is not.";

pub const NEW: &str = "Examples:
  dhncheck new schema.dhn --agg max -o architecture.dhn
  dhncheck new schema.dhn --preset sage --depth 3 --width 64";

pub const INFO: &str = "Examples:
  dhncheck info model.dhn
  dhncheck info model.dhn --max-degree 4 --json";

pub const EVAL: &str = "Examples:
  dhncheck eval model.dhn tables/
  dhncheck eval model.dhn shop.sqlite --explain Customer:7
  dhncheck eval model.dhn witness.facts --exact";

pub const TRANSLATE: &str = "Examples:
  dhncheck translate model.dhn --to logic --max-degree 4
  dhncheck translate model.dhn --to sql --dialect duckdb";

pub const TRAIN: &str = "Examples:
  dhncheck train architecture.dhn tables/ --labels labels.csv -o model.dhn
  dhncheck train architecture.dhn --rule rule.dhn -o model.dhn
  dhncheck train old.dhn tables/ --labels labels.csv -o new.dhn --until-proved dhncheck.toml
  dhncheck train old.dhn -o new.dhn --max-degree 4 --until-proved rule.dhn";

pub const COMPILE: &str = "Examples:
  dhncheck compile rule.dhn --agg max
  dhncheck compile rule.dhn --agg mean --max-degree 4 -o model.dhn";

pub const COMPLETIONS: &str = "Examples:
  dhncheck completions bash > ~/.local/share/bash-completion/completions/dhncheck
  dhncheck completions zsh > ~/.zfunc/_dhncheck
  dhncheck completions fish > ~/.config/fish/completions/dhncheck.fish";
