//! The table-driven tests in `tests/questions` and `tests/errors`, whose READMEs say how to add a case, and edge cases
//! of Parquet and SQLite files.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;

use crate::command::{CommandRun, TestDirectory, get_repository_path};
use itertools::Itertools;
use parquet::data_type::{
    DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type, Int96, Int96Type,
};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

/// Runs `check` on all `cases`, continuing after a failure, and then reports the names of those that failed.
fn check_all(cases: &[(&str, &str)], check: fn(&str, &str)) {
    assert!(!cases.is_empty(), "the table has no cases");
    let fails = |(name, case): &&(&str, &str)| {
        println!("case {name}");
        catch_unwind(|| check(name, case)).is_err()
    };
    let failed = cases.iter().filter(fails).map(|(name, _)| name).collect_vec();
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

#[test]
fn questions_have_expected_verdicts() {
    let table = fs::read_to_string(get_repository_path("tests/questions/cases.tsv")).unwrap();
    let rows = table.lines().skip(1).filter(|row| !row.trim().is_empty());
    check_all(&rows.map(|row| row.split_once('\t').unwrap_or((row, ""))).collect_vec(), check_question);
}

fn check_question(_name: &str, row: &str) {
    let [question, expected, decidability, reason] =
        row.split('\t').collect_array().expect("a row has five columns, separated by tabs");
    let (directory, output_directory) =
        (get_repository_path("tests/questions"), TestDirectory::with_files(&[]));
    let witness = output_directory.path("witness.facts");
    let witness = witness.to_str().unwrap();
    let words = question.split_whitespace().collect_vec();
    let run = CommandRun::new(&directory, words.iter().copied().chain(["--json", "--witness", witness]));
    let report = run.parse_json();
    assert_eq!(report["verdict"], expected, "{reason}");
    assert_eq!(report["decidability"], decidability);
    run.assert_exit_code(i32::from(expected == "fails"));

    let needs_witness = (expected == "holds") == (words[0] == "nonempty");
    assert_eq!(Path::new(witness).exists(), needs_witness);
    if needs_witness {
        let root = report["witness"]["root"].as_str().unwrap();
        // Assumed files may declare relations of their own, so they are imported beside the classifier.
        let assumed = words.iter().tuple_windows().filter(|(option, _)| **option == "--assume");
        let imports =
            assumed.enumerate().map(|(n, (_, file))| format_import(&directory.join(file), &format!("a{n}")));
        let imports = imports.collect::<String>();
        let file_count = if words[0].ends_with("empty") { 1 } else { 2 };
        let classifier_imports = (1..=file_count)
            .map(|n| format_import(&directory.join(words[n]), &format!("m{n}")))
            .collect::<String>();
        let witness_condition = match words[0] {
            "subsumes" => "m2(x) and not m1(x)",
            "equivalent" => "not (m1(x) <-> m2(x))",
            _ => "m1(x)",
        };
        let replay = TestDirectory::with_files(&[(
            "settles.dhn",
            &format!("{imports}{classifier_imports}accept(x) = {witness_condition}"),
        )]);
        let run = CommandRun::new(&replay.path(""), ["eval", "settles.dhn", witness]).assert_exit_code(0);
        assert!(run.is_accepted(root), "the witness does not satisfy `{witness_condition}`");
    }
}

fn format_import(file: &Path, name: &str) -> String {
    format!("import \"{}\" as {name}\n", file.display())
}

#[test]
fn invalid_files_are_rejected_with_their_message_and_line() {
    let paths = fs::read_dir(get_repository_path("tests/errors")).unwrap().map(|entry| entry.unwrap().path());
    let files = paths
        .filter(|path| path.extension().is_some_and(|end| end == "dhn" || end == "facts"))
        .sorted()
        .map(|path| (path.file_name().unwrap().display().to_string(), fs::read_to_string(&path).unwrap()))
        .collect_vec();
    check_all(
        &files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect_vec(),
        check_error_file,
    );
}

fn check_error_file(name: &str, text: &str) {
    let expected = |label: &str| text.lines().find_map(|line| line.strip_prefix(&format!("# {label}: ")));
    let command: &[_] = if name.ends_with(".dhn") { &["empty"] } else { &["eval", "support/office.dhn"] };
    let run = CommandRun::new(&get_repository_path("tests/errors"), command.iter().copied().chain([name]))
        .assert_exit_code(2);
    assert_eq!(run.stdout, "");

    // The diagnostic quotes source lines, so each part is matched only on the line with its prefix.
    let find_line = |start: &str| run.stderr.lines().find_map(|line| line.trim_start().strip_prefix(start));
    let message = expected("error").expect("the file has a comment `# error: ...`");
    assert!(find_line("error: ").is_some_and(|actual| actual.contains(message)), "{}", run.stderr);
    if let Some(help) = expected("help") {
        assert!(find_line("= help: ").is_some_and(|actual| actual.contains(help)), "{}", run.stderr);
    }
    let location = match expected("line").expect("the file has a comment `# line: ...`") {
        "none" => None,
        file_and_line if file_and_line.contains(':') => Some(file_and_line.to_owned()),
        line => Some(format!("{name}:{line}")),
    };
    let actual_location =
        find_line("--> ").and_then(|location| location.rsplit_once(':')).map(|(line, _column)| line);
    assert_eq!(actual_location, location.as_deref(), "{}", run.stderr);
}

/// Limits for which the smallest violating input is too large to store in `tests/errors`.
#[test]
fn generated_files_beyond_a_limit_are_rejected() {
    let assert_rejected = |text: String, message: &str| {
        let text = format!("relation E(src, dst) relation P(id)\n{text}");
        TestDirectory::with_files(&[("long.dhn", &text)]).run("info long.dhn").assert_input_error(message);
    };
    assert_rejected(format!("accept(x) = {}P(x)", "not\n".repeat(50_001)), "too many levels of nesting");
    let doublings = (1..=24).map(|n| format!("fn f{n}(v) = f{0}(v) + f{0}(v + {n})\n", n - 1)).join("");
    assert_rejected(
        format!("fn f0(v) = relu(v)\n{doublings}accept(x) = f24(P(x)) > 0"),
        "too many expansions",
    );

    let chain = (0..=201).map(|n| (format!("{n}.dhn"), format!("import \"{}.dhn\"", n + 1))).collect_vec();
    let directory = TestDirectory::with_files(
        &chain.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect_vec(),
    );
    directory.run("info 0.dhn").assert_input_error("too many nested imports");
}

/// Evaluates `model` on `f.parquet`, whose only row has the id 1, and `cell` in the column `value`.
fn run_eval_on_parquet<T: DataType>(model: &str, column: &str, cell: T::T) -> CommandRun {
    let schema =
        parse_message_type(&format!("message t {{ required int32 id; required {column}; }}")).unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut ids = group.next_column().unwrap().unwrap();
    ids.typed::<Int32Type>().write_batch(&[1], None, None).unwrap();
    ids.close().unwrap();
    let mut values = group.next_column().unwrap().unwrap();
    values.typed::<T>().write_batch(&[cell], None, None).unwrap();
    values.close().unwrap();
    group.close().unwrap();
    let directory = TestDirectory::with_files(&[("m.dhn", model)]);
    fs::write(directory.path("f.parquet"), writer.into_inner().unwrap()).unwrap();
    directory.run("eval m.dhn .")
}

#[test]
fn parquet_features_are_exact() {
    let format_equality_model =
        |n: &str| format!("feature f(id) in [-1e20, 1e20] accept(x) = f(x) >= {n} and f(x) <= {n}");
    let bytes = |model: &str, kind: &str, bytes: [u8; 2]| {
        let column = format!("fixed_len_byte_array(2) value ({kind})");
        run_eval_on_parquet::<FixedLenByteArrayType>(model, &column, bytes.to_vec().into())
    };
    for run in [
        run_eval_on_parquet::<Int32Type>(&format_equality_model("-128"), "int32 value (INT_8)", -128),
        run_eval_on_parquet::<Int32Type>(&format_equality_model("4294967295"), "int32 value (UINT_32)", -1),
        run_eval_on_parquet::<Int64Type>(
            &format_equality_model("18446744073709551615"),
            "int64 value (UINT_64)",
            -1,
        ),
        run_eval_on_parquet::<Int64Type>(
            &format_equality_model("9007199254740993"),
            "int64 value",
            (1 << 53) + 1,
        ),
        run_eval_on_parquet::<Int32Type>(&format_equality_model("0.1"), "int32 value (DECIMAL(9, 2))", 10),
        run_eval_on_parquet::<Int32Type>(&format_equality_model("100"), "int32 value (DECIMAL(9, 0))", 100),
        bytes(&format_equality_model("-0.05"), "DECIMAL(4, 2)", (-5i16).to_be_bytes()),
        bytes(&format_equality_model("819 / 8192"), "FLOAT16", 0x2e66u16.to_le_bytes()),
        run_eval_on_parquet::<FloatType>(&format_equality_model("13421773 / 134217728"), "float value", 0.1),
        run_eval_on_parquet::<DoubleType>(
            &format_equality_model("3602879701896397 / 36028797018963968"),
            "double value",
            0.1,
        ),
    ] {
        assert!(run.assert_exit_code(0).is_accepted("1"));
    }
    run_eval_on_parquet::<DoubleType>(&format_equality_model("0"), "double value", f64::NAN)
        .assert_input_error("row 1: column `value` is empty");
    run_eval_on_parquet::<DoubleType>(&format_equality_model("0"), "double value", f64::INFINITY)
        .assert_input_error("`inf` in column `value`");
}

#[test]
fn parquet_uuids_and_timestamps_use_standard_text_formats() {
    let model = "relation P(id) from \"f\"(value) accept(x) = P(x)";
    let uuid = (0..16).collect::<Vec<u8>>().into();
    let run =
        run_eval_on_parquet::<FixedLenByteArrayType>(model, "fixed_len_byte_array(16) value (UUID)", uuid);
    assert!(run.is_accepted("00010203-0405-0607-0809-0a0b0c0d0e0f"));

    // Nanoseconds in two words, and then the Julian day.
    let mut instant = Int96::new();
    instant.set_data(7000, 0, 2_440_588);
    assert!(
        run_eval_on_parquet::<Int96Type>(model, "int96 value", instant)
            .is_accepted("1970-01-01 00:00:00.000007")
    );
}

/// A directory with an SQLite file `d.db` whose table `P` contains the id `a`.
fn create_sqlite_directory() -> TestDirectory {
    let directory = TestDirectory::with_files(&[("m.dhn", "relation P(id) accept(x) = P(x)")]);
    crate::sqlite::open(directory.path("d.db"), "CREATE TABLE P (id, note); INSERT INTO P VALUES ('a', 0)");
    directory
}

#[test]
fn sqlite_file_name_is_not_parsed_as_a_uri() {
    let directory = create_sqlite_directory();
    fs::rename(directory.path("d.db"), directory.path("file:d.db")).unwrap();
    assert!(directory.run("eval m.dhn file:d.db").assert_exit_code(0).is_accepted("a"));
}

#[test]
fn a_sqlite_column_whose_name_is_not_utf8_is_rejected() {
    let directory = create_sqlite_directory();
    let mut bytes = fs::read(directory.path("d.db")).unwrap();
    let name = bytes.windows(4).position(|word| word == b"note").unwrap();
    bytes[name + 3] = 0xe9;
    fs::write(directory.path("d.db"), bytes).unwrap();
    directory.run("eval m.dhn d.db").assert_input_error("the name of a column is not UTF-8");
}

#[test]
fn blob_features_are_rejected_and_ids_match_between_eval_and_sql() {
    let directory = TestDirectory::with_files(&[("m.dhn", "feature f(id) in [0, 99] accept(x) = f(x) > 1")]);
    crate::sqlite::open(
        directory.path("d.db"),
        "CREATE TABLE f (id, value); INSERT INTO f VALUES (1, x'40')",
    );
    directory.run("eval m.dhn d.db").assert_input_error("`0x40`");

    let mut workspace = dhncheck::Workspace::new();
    let classifier = workspace.load_text("m.dhn", "relation P(id) accept(x) = P(x)").unwrap();
    let script =
        "CREATE TABLE P (id); INSERT INTO P VALUES (x'4142'), (4503599627370496.0), (4503599627370496)";
    let connection = crate::sqlite::open(directory.path("e.db"), script);
    let sql = workspace.to_sql(&classifier, dhncheck::sql::Dialect::Sqlite).unwrap();
    crate::sqlite::assert_matches_eval(
        &connection,
        &sql,
        (&workspace, &classifier),
        &workspace.read_data(directory.path("e.db")).unwrap().0,
    );
}
