//! `eval` on directories of CSV and Parquet files, and on SQLite files.

use std::sync::Arc;

use crate::command::TestDirectory;
use itertools::Itertools;
use parquet::data_type::{ByteArrayType, DoubleType, Int64Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

const MODEL: &str = "entity Account, Device
relation Uses(account: Account, device: Device) key(device)
relation Blocked(id: Account)
accept(x) = exists y { Uses(y, x) and Blocked(y) }";
const USES: &str = "account,device\n1,1\n2,7\n";
const EXPECTED_OUTPUT: &str =
    "value,accept,score\nAccount:1,false,\nAccount:2,false,\nDevice:1,false,\nDevice:7,true,\n";

/// A directory with `MODEL`, all its tables except `Uses`, and `extra_files`.
fn create_test_directory(extra_files: &[(&str, &str)]) -> TestDirectory {
    let files = [
        ("m.dhn", MODEL),
        ("Account.csv", "id\n1\n2\n"),
        ("Device.csv", "id\n1\n7\n"),
        ("Blocked.csv", "id\n2\n"),
    ];
    TestDirectory::with_files(&[&files, extra_files].concat())
}

#[test]
fn ids_are_per_entity() {
    let run = create_test_directory(&[("Uses.csv", USES)]).run("eval m.dhn .").assert_exit_code(0);
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), (EXPECTED_OUTPUT, ""));
}

#[test]
fn csv_dialects_give_identical_results() {
    for (name, text) in [
        ("Uses.csv", "\u{feff}account;device\r\n1;1\r\n\r\n;\r\n2;7\r\n"),
        ("uses.CSV", "Usage, by account\n\nDevice\tNote\tACCOUNT\n1\ta,b\t1\n7\t\t2"),
        ("Uses.csv", "\"account\", \"device\"\n 1 , \"1\"\n2.0,7.0\n"),
        ("Uses.csv", "account|device\n1|1\naccount|device\n2|7\n"),
    ] {
        assert_eq!(
            create_test_directory(&[(name, text)]).run("eval m.dhn .").assert_exit_code(0).stdout,
            EXPECTED_OUTPUT,
            "{text:?}"
        );
    }
}

#[test]
fn merged_and_dropped_rows_are_counted() {
    let run = create_test_directory(&[("Uses.csv", &format!("{USES}1,1\n1,\nNULL,7\n"))])
        .run("eval m.dhn .")
        .assert_exit_code(0);
    assert_eq!(run.stdout, EXPECTED_OUTPUT);
    assert_eq!(
        run.stderr,
        "note: Uses: 1 row repeated, and merged\nwarning: Uses: 2 rows with a missing id (`NULL`), and dropped\n"
    );
}

#[test]
fn invalid_tables_report_the_row_number() {
    for (text, message) in [
        ("account,device\n1,1\n\n2,1\n", "row 4: Uses(\"Account:1\", \"Device:1\") and"),
        ("account,device\r\n1,1\r\n3,7\r\n", "row 3: there is no Account `3`"),
        ("account,device\n1,1,7\n", "row 2: the header has 2 cells, but this row has 3"),
        ("account,device\n1,\"1\n2,7\n3", "row 2: a quote is not closed"),
        ("account,device\n1,\"1\n2\"\n", "row 2: the cell in column `device` contains a line break"),
        ("account,gadget\n1,1\n", "has no column `device`"),
        ("account,device,device\n1,1,7\n", "has several columns `device`"),
        ("", "is empty"),
    ] {
        create_test_directory(&[("Uses.csv", text)]).run("eval m.dhn .").assert_input_error(message);
    }
    create_test_directory(&[]).run("eval m.dhn .").assert_input_error("has no Uses.csv or Uses.parquet");
    create_test_directory(&[("Uses.csv", USES), ("Uses.parquet", "")])
        .run("eval m.dhn .")
        .assert_input_error("could each hold `Uses`");
    create_test_directory(&[("Uses.parquet", USES)]).run("eval m.dhn .").assert_input_error("cannot read");
}

#[test]
fn a_symmetric_relation_may_list_one_direction() {
    let model = "relation E(from, to) symmetric accept(x) = count y { E(x, y) } > 0";
    let directory = TestDirectory::with_files(&[("m.dhn", model), ("E.csv", "from,to\na,=1+1\n")]);
    assert_eq!(
        directory.run("eval m.dhn .").assert_exit_code(0).stdout,
        "value,accept,score\na,true,1.0\n'=1+1,true,1.0\n"
    );
}

#[test]
fn parquet_gives_the_same_result_as_csv() {
    let directory = create_test_directory(&[]);
    let schema = parse_message_type("message t { optional double device; required int64 account; }").unwrap();
    let file = std::fs::File::create(directory.path("Uses.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut devices = group.next_column().unwrap().unwrap();
    devices.typed::<DoubleType>().write_batch(&[1.0, 7.0], Some(&[1, 0, 1]), None).unwrap();
    devices.close().unwrap();
    let mut accounts = group.next_column().unwrap().unwrap();
    accounts.typed::<Int64Type>().write_batch(&[1, 1, 2], None, None).unwrap();
    accounts.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();

    let run = directory.run("eval m.dhn .").assert_exit_code(0);
    assert_eq!(
        (run.stdout.as_str(), run.stderr.as_str()),
        (EXPECTED_OUTPUT, "warning: Uses: 1 row with an empty id, and dropped\n")
    );
}

#[test]
fn parquet_decimal_ids_are_normalised_and_corruption_does_not_panic() {
    let directory = TestDirectory::with_files(&[("m.dhn", "relation P(id) accept(x) = P(x)")]);
    let schema = parse_message_type("message t { optional int64 id (DECIMAL(10, 2)); }").unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut ids = group.next_column().unwrap().unwrap();
    ids.typed::<Int64Type>().write_batch(&[7000, 0, 150], Some(&[1, 0, 1, 1]), None).unwrap();
    ids.close().unwrap();
    group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    let run = |bytes: &[u8]| {
        std::fs::write(directory.path("P.parquet"), bytes).unwrap();
        directory.run("eval m.dhn .")
    };
    assert_eq!(run(&bytes).stdout, "value,accept,score\n70,true,\n0,true,\n1.5,true,\n");
    // The pages come first in the file.
    for position in 0..80 {
        let mut corrupted = bytes.clone();
        corrupted[position] = 0;
        std::assert_matches!(run(&corrupted).status, Some(0 | 2), "byte {position}");
    }
}

/// PyArrow wrote the file, with the one id `alpha` and `write_page_checksum=True`.
#[test]
fn a_parquet_page_that_fails_its_checksum_is_an_error() {
    let directory = TestDirectory::with_files(&[("m.dhn", "relation P(id) accept(x) = P(x)")]);
    let mut bytes = *include_bytes!("checksummed.parquet");
    std::fs::write(directory.path("P.parquet"), bytes).unwrap();
    assert!(directory.run("eval m.dhn .").assert_exit_code(0).is_accepted("alpha"));

    let id = bytes.windows(5).position(|window| window == b"alpha").unwrap();
    bytes[id] = b'A';
    std::fs::write(directory.path("P.parquet"), bytes).unwrap();
    directory.run("eval m.dhn .").assert_input_error("checksum");
}

#[test]
fn from_clause_selects_tables_columns_and_queries() {
    let model = |uses: &str| {
        let entities = "entity Account from \"user\"(uid), Device from \"order\"(`serial no`)";
        let blocked = "relation Blocked(id: Account) from \"SELECT uid FROM user\n WHERE state = 'blocked'\"";
        let accept = MODEL.lines().last().unwrap();
        format!(
            "{entities}\nrelation Uses(account: Account, device: Device) from {uses}\n{blocked}\n{accept}"
        )
    };
    let directory = TestDirectory::with_files(&[
        ("m.dhn", &model("\"order\"(owner, `serial no`)")),
        ("misspelt.dhn", &model("\"order\"(onwer, `serial no`)")),
        ("writes.dhn", &model("\"WITH t AS (SELECT 1) DELETE FROM user\"")),
    ]);
    let script = r#"CREATE TABLE user (uid, state); INSERT INTO user VALUES (1, 'ok'), (2, 'blocked');
        CREATE TABLE "order" ("serial no", owner); INSERT INTO "order" VALUES (1, '1'), (7.0, 2);"#;
    rusqlite::Connection::open(directory.path("d.sqlite")).unwrap().execute_batch(script).unwrap();

    directory.run("eval writes.dhn d.sqlite").assert_input_error("may only read");
    directory.run("eval misspelt.dhn d.sqlite").assert_input_error("has no column `onwer`");
    directory.run("eval m.dhn misspelt.dhn").assert_input_error("not a database");
    assert_eq!(directory.run("eval m.dhn d.sqlite").assert_exit_code(0).stdout, EXPECTED_OUTPUT);
}

#[test]
fn explain_shows_the_match_or_why_there_is_none() {
    let directory = create_test_directory(&[("Uses.csv", USES)]);
    let accepted = directory
        .run("eval m.dhn . --explain Device:7")
        .assert_exit_code(0)
        .assert_stdout_contains("m.dhn accepts Device:7");
    accepted
        .assert_stdout_contains("Uses(\"Account:2\", \"Device:7\")")
        .assert_stdout_contains("  Blocked(\"Account:2\")");
    directory
        .run("eval m.dhn . --explain Device:1")
        .assert_stdout_contains("has no match")
        .assert_stdout_contains("not Blocked(\"Account:1\")");
    directory.run("eval m.dhn . --explain 7").assert_input_error("no value `7`");
}

const EDGES: &str = "relation E(src, dst) key(src) accept(x) = count y { E(y, x) } > 0";

/// Cycles through the id representations of the readers: small and large integers, short and long strings.
fn format_id(n: usize) -> String {
    match n % 5 {
        0 => n.to_string(),
        1 => (n + (1 << 24) - 5000).to_string(),
        2 => format!("u{n}"),
        3 => format!("u{n:014}"),
        _ => format!("u{n:015}"),
    }
}

#[test]
fn all_formats_agree_on_multi_batch_input() {
    const ROWS: usize = 10_000;
    let columns = [(0..ROWS).map(format_id).collect_vec(), (0..ROWS).map(|n| format_id(n / 2)).collect_vec()];
    let rows = || columns[0].iter().zip(&columns[1]);
    let csv = format!("src,dst\n{}", rows().map(|(src, dst)| format!("{src},{dst}\n")).join(""));
    let facts = rows().map(|(src, dst)| format!("E({src}, \"{dst}\")\n")).join("");
    let verdict = |n| format!("{},{}\n", format_id(n), if n < ROWS / 2 { "true,2.0" } else { "false,0.0" });
    let expected = format!("value,accept,score\n{}", (0..ROWS).map(verdict).join(""));

    let directory = TestDirectory::with_files(&[("m.dhn", EDGES), ("E.csv", &csv), ("d.facts", &facts)]);
    let values = rows().map(|(src, dst)| format!("('{src}', '{dst}')")).join(",");
    let script = format!("CREATE TABLE E (src NUMERIC, dst); INSERT INTO E VALUES {values}");
    rusqlite::Connection::open(directory.path("d.sqlite")).unwrap().execute_batch(&script).unwrap();

    std::fs::create_dir(directory.path("parquet")).unwrap();
    let schema =
        parse_message_type("message t { required binary src (UTF8); required binary dst; }").unwrap();
    let file = std::fs::File::create(directory.path("parquet/E.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::default()).unwrap();
    for part in [0..ROWS / 2, ROWS / 2..ROWS] {
        let mut group = writer.next_row_group().unwrap();
        for ids in &columns {
            let ids = ids[part.clone()].iter().map(|id| id.as_str().into()).collect_vec();
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<ByteArrayType>().write_batch(&ids, None, None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.close().unwrap();

    for data in [".", "d.facts", "d.sqlite", "parquet"] {
        assert!(
            directory.run(&format!("eval m.dhn {data}")).assert_exit_code(0).stdout == expected,
            "{data}"
        );
    }
    TestDirectory::with_files(&[("m.dhn", EDGES), ("E.csv", &format!("{csv}\n5,\nu7,0"))])
        .run("eval m.dhn .")
        .assert_input_error("row 10004: E(u7, 0) and E(u7, u00000000000003) agree on a key");
}

#[test]
fn row_numbers_count_lines_for_all_line_endings() {
    for line_ending in ["\n", "\r\n", "\r"] {
        let text = ["src,dst,note", "1,2,", "2,2,", "1,1,"].join(line_ending);
        TestDirectory::with_files(&[("m.dhn", EDGES), ("E.csv", &text)])
            .run("eval m.dhn .")
            .assert_input_error("row 4: ");
    }
    let text = "src,dst,note\n1,2,\"two\nlines\"\n\n1,1,\"two\nmore\"\n";
    TestDirectory::with_files(&[("m.dhn", EDGES), ("E.csv", text)])
        .run("eval m.dhn .")
        .assert_input_error("row 5: ");
}

#[test]
fn csv_encoding_is_utf8_or_utf16_with_bom() {
    let directory = create_test_directory(&[]);
    let run = |bytes: &[u8]| {
        std::fs::write(directory.path("Uses.csv"), bytes).unwrap();
        directory.run("eval m.dhn .")
    };
    let utf16 = format!("\u{feff}{USES}").encode_utf16().flat_map(u16::to_le_bytes).collect_vec();
    assert_eq!(run(&utf16).stdout, EXPECTED_OUTPUT);
    assert_eq!(run(b"account,device,note\n1,1,caf\xe9\n2,7,\n").stdout, EXPECTED_OUTPUT);
    run(b"account,device\n1,caf\xe9\n").assert_input_error("row 2: the text is not UTF-8");
}

#[test]
fn confusable_ids_in_one_table_stay_distinct_with_a_warning() {
    let get_warnings = |row: &str| {
        let directory = TestDirectory::with_files(&[
            ("m.dhn", EDGES),
            ("E.csv", &format!("src;dst\n{};0\n", row.replace(';', ";0\n"))),
        ]);
        directory.run("eval m.dhn .").assert_exit_code(0).stderr
    };
    assert_eq!(get_warnings("ab;AB"), "warning: \"ab\" and \"AB\" look alike, but are different values\n");
    for row in ["7;007", "a;a.", "a;\u{ff41}", "a;a\0", "1002;1,002", "1002;1\u{a0}002"] {
        assert!(get_warnings(row).contains("look alike"), "{row:?}");
    }
    assert!(get_warnings("1,002;7").contains("\"1,002\" looks like a number with grouped digits"));
    for row in ["A;B", "1.5;15"] {
        assert_eq!(get_warnings(row), "", "{row:?}");
    }
}

#[test]
fn table_with_only_empty_ids_is_an_error() {
    let run = TestDirectory::with_files(&[("m.dhn", EDGES), ("E.csv", "src,dst\n1,\n")]).run("eval m.dhn .");
    run.assert_input_error("have no values: every row has an empty id");
}

#[test]
fn scores_have_nine_significant_digits() {
    for (number, expected) in [
        ("2 / 3", "0.666666667"),
        ("-200 / 3", "-66.6666667"),
        ("0.9999999999", "1.0"),
        ("1234567891234", "1234567890000.0"),
        ("1e-20 / 3", "3.33333333e-21"),
        ("0", "0.0"),
    ] {
        let model = format!("relation P(id) accept(x) = P(x) * ({number}) > 0");
        let directory = TestDirectory::with_files(&[("m.dhn", &model), ("P.csv", "id\na\n")]);
        directory.run("eval m.dhn .").assert_exit_code(0).assert_stdout_contains(&format!(",{expected}\n"));
    }
}

#[test]
fn multi_chunk_csv_keeps_all_rows_and_row_numbers() {
    let rows = |range: std::ops::Range<usize>| {
        range.map(|row| format!("{row},{},\r\n", row + 1)).collect::<String>()
    };
    let model = "relation E(a, b) irreflexive accept(x) = count y { E(x, y) } >= 1";
    // The quoted note contains a line break, and follows several chunks that have no quote.
    for note in ["plain", "\"two\nor,three,lines\""] {
        let table =
            format!("Title\n\na,b,note\n{}60000,60001,{note}\n{}", rows(0..60_000), rows(60_001..90_000));
        let directory = TestDirectory::with_files(&[("m.dhn", model), ("E.csv", &table)]);
        let output = directory.run("eval m.dhn .").assert_exit_code(0).stdout;
        assert_eq!((output.matches(",true,0.0").count(), output.matches(",false,").count()), (90_000, 1));
        std::fs::write(directory.path("E.csv"), format!("{table}5,5,\n")).unwrap();
        directory.run("eval m.dhn .").assert_input_error(&format!("row {}:", table.lines().count() + 1));
    }
}
