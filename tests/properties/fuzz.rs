//! Mutation fuzzing of each file reader, seeded with the repository's files. A reader may return an error, but must not
//! panic.

use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use itertools::Itertools;

use super::{get_seeds, readers};
use crate::command::get_repository_path;

/// Edge-case tokens, separated by spaces.
const EDGE_CASE_TOKENS: &str = "0 -1 0.5 1e308 1e-400 1e4999 4294967296 18446744073709551616 1048576 nan inf \" ` ' ( ) [ ] { } , . .. \\ # \
    ; -- é \u{feff} \u{202e} \0 \r \n \t NULL root value true x";

/// A file's name and contents.
type File = (String, Vec<u8>);

fn create_file(name: &str, text: &str) -> File {
    (name.into(), text.into())
}

/// The files in `directory`, a path relative to the repository root.
fn read_files(directory: &str) -> impl Iterator<Item = File> + use<> {
    let paths =
        fs::read_dir(get_repository_path(directory)).unwrap().map(|entry| entry.unwrap().path()).sorted();
    paths
        .filter(|path| path.is_file())
        .map(|path| (path.file_name().unwrap().display().to_string(), fs::read(path).unwrap()))
}

/// The contents of the files in `directories` whose names end in `suffix`.
fn read_samples(directories: &[&str], suffix: &str) -> Vec<String> {
    let files = directories
        .iter()
        .flat_map(|directory| read_files(directory))
        .filter(|(name, _)| name.ends_with(suffix));
    files.map(|(_, text)| String::from_utf8(text).unwrap()).collect()
}

/// Splits `text` into alphanumeric runs and single other characters.
fn tokenise(text: &str) -> Vec<String> {
    let characters = text.chars().collect_vec();
    characters.chunk_by(|a, b| a.is_alphanumeric() && b.is_alphanumeric()).map(String::from_iter).collect()
}

/// A random sample in which a few tokens are removed, duplicated, or replaced by a token of the same class or from
/// `EDGE_CASE_TOKENS`.
fn mutate_sample(samples: &[Vec<String>], rng: &mut Rng) -> Vec<u8> {
    let (mut text, edge_cases) =
        (rng.choice(samples).unwrap().clone(), EDGE_CASE_TOKENS.split(' ').collect_vec());
    for _ in 0..rng.usize(1..=3) {
        let (index, donor) = (rng.usize(..=text.len()), rng.choice(samples).unwrap());
        let (end, from) = (text.len().min(index + rng.usize(1..8)), rng.usize(..donor.len()));
        let classify = |token: &str| {
            token
                .chars()
                .next()
                .map(|c| (c.is_alphabetic(), c.is_uppercase(), c.is_numeric(), c.is_whitespace()))
        };
        let similar = donor[from..]
            .iter()
            .find(|token| text.get(index).is_some_and(|current| classify(current) == classify(token)));
        match (rng.u8(..10), similar) {
            (0, _) => drop(text.drain(index..end)),
            (1, _) => drop(text.splice(index..index, text[index..end].to_vec())),
            (2, _) => drop(text.splice(index..index, donor[from..].iter().take(rng.usize(1..40)).cloned())),
            (3, _) => text.truncate(index),
            (4..7, Some(similar)) => text[index] = similar.clone(),
            (_, Some(_)) => text[index] = rng.choice(&edge_cases).unwrap().to_string(),
            (_, None) => text.insert(index, rng.choice(&edge_cases).unwrap().to_string()),
        }
    }
    let mut bytes = text.concat().into_bytes();
    if !bytes.is_empty() && rng.u8(..20) == 0 {
        let index = rng.usize(..bytes.len());
        bytes[index] = rng.u8(..);
    }
    bytes
}

/// Writes `files` to `target/tmp/{directory}`, and leaves them there for libFuzzer.
fn write_files(directory: &str, files: impl IntoIterator<Item = File>) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(directory);
    fs::create_dir_all(&directory).unwrap();
    files.into_iter().for_each(|(name, contents)| fs::write(directory.join(name), contents).unwrap());
    directory
}

/// Writes `count` mutated samples to the file `name`, beside `support_files`, and reads each. Asserts that some are
/// accepted and some rejected.
fn fuzz_reader(count: u64, name: &str, samples: &[String], support_files: impl IntoIterator<Item = File>) {
    write_files(
        &format!("samples/{name}"),
        samples.iter().enumerate().map(|(n, text)| create_file(&n.to_string(), text)),
    );
    let path = write_files(&format!("fuzz/{name}"), support_files).join(name);
    let samples = samples.iter().map(|text| tokenise(text)).filter(|tokens| !tokens.is_empty()).collect_vec();
    let is_accepted = |seed| {
        let bytes = mutate_sample(&samples, &mut Rng::with_seed(seed));
        fs::write(&path, &bytes).unwrap();
        catch_unwind(|| readers::is_accepted(&path))
            .unwrap_or_else(|_| panic!("seed {seed}: a panic on\n{}", String::from_utf8_lossy(&bytes)))
    };
    let counts = get_seeds(count).map(is_accepted).counts();
    println!("{name}: {counts:?}");
    assert_eq!(counts.len(), 2);
}

#[test]
fn dhn_reader_does_not_panic() {
    let samples = read_samples(&["tests/questions", "tests/errors", "tests/sql"], ".dhn");
    fuzz_reader(3_000, "damaged.dhn", &samples, read_files("tests/questions"));
}

#[test]
fn sql_reader_does_not_panic() {
    let refused = include_str!("../sql/refused.txt")
        .lines()
        .filter_map(|line| line.split(" | ").nth(1))
        .map(String::from);
    let random = (0..60).map(super::sql_import::generate_script);
    fuzz_reader(
        2_000,
        "damaged.sql",
        &refused.chain(random).collect_vec(),
        [create_file("shop.dhn", crate::sql::SHOP)],
    );
}

const MODEL: &str = "entity A, B  relation E(a: A, b: B) key(a)  feature f[2](id: A) in [-1, 9]
    accept(x) = sum y where E(y, x) { f(y)[1] } > 0";

#[test]
fn facts_reader_does_not_panic() {
    let clean = "root a\nA(a) B(\"b \\\" c\") E(a, 7)\nvalue 7 # a comment\nf(a) = [0.5, 1/3]\n";
    let samples = [vec![clean.to_owned(); 10], read_samples(&["tests/errors"], ".facts")].concat();
    fuzz_reader(700, "damaged.facts", &samples, [create_file("model.dhn", MODEL)]);
}

#[test]
fn csv_reader_does_not_panic() {
    let files = [
        ("model.dhn", MODEL),
        ("A.csv", "id\n1\n\"x, y\"\n"),
        ("B.csv", "A title\n\nID;note\r\n1;a\r\n2;b\r\n"),
        ("E.csv", "\u{feff}a\tb\n1\t2\n\"x, y\"\t1\n"),
        ("f.csv", "id,0,1\n1,0.5,1e-3\n\"x, y\",-1,9\n"),
    ];
    for (name, text) in &files[2..] {
        fuzz_reader(700, name, &[text.to_string()], files.map(|(name, text)| create_file(name, text)));
    }
}

#[test]
fn manifest_reader_does_not_panic() {
    let options = "timeout = 1.5\n[[check]]\nempty = 'a.dhn'\nmax-degree = 3\nmax-size = 4\nassume = ['b.dhn']\nseed = 7\njobs = 2\n";
    let samples = [read_samples(&["examples", "examples/tutorial"], ".toml"), vec![options.into()]].concat();
    fuzz_reader(2_000, "dhncheck.toml", &samples, read_files("examples/tutorial"));
}
