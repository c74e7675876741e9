//! File names, compression and directories of part files.

use std::io::Write;

use flate2::write::GzEncoder;

use super::{MEMBERS, PAYS_BLOCKED, assert_accepted, run_eval};

const ENTITY: &str = "entity A relation P(id: A) accept(x) = not P(x)";

fn compress_gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_entity_is_read_in_every_supported_format() {
    let table = "id\n1\n5\n";
    for (name, contents) in [
        ("A.tsv", b"id\tname\n1\ta,b\n5\tc\n".to_vec()),
        ("a.TXT", table.into()),
        ("A.csv.gz", compress_gzip(table)),
        ("A.tsv.gz", [compress_gzip("id\n1\n"), compress_gzip("5\n")].concat()),
        ("A.csv.zst", zstd::encode_all(table.as_bytes(), 0).unwrap()),
        ("A/data_0.csv", table.into()),
        ("A.csv/part-00000-c000.csv.gz", compress_gzip(table)),
    ] {
        assert_accepted(run_eval(ENTITY, &[(name, contents), ("P.csv", b"id\n1\n".into())]), "A:5");
    }
}

#[test]
fn entity_table_in_an_unsupported_format_is_an_error() {
    for (name, message) in [
        ("A.xlsx", "A.xlsx is not in a supported format"),
        ("a.json", "a.json is not in a supported format"),
        ("A.csv.bz2", "A.csv.bz2 is not in a supported format"),
        ("A", "A is not in a supported format"),
        ("A/part-0.orc", "part-0.orc is not in a supported format"),
        ("A_1.csv", "A_1.csv could hold `A`, or a part of it"),
        ("A/_delta_log/0.json", "is a Delta Lake or Hudi table"),
        ("A/_temporary/0/part-0.csv", "has not finished"),
        ("A/.keep", "has no part files"),
    ] {
        run_eval(ENTITY, &[(name, "id\n5\n"), ("P.csv", "id\n1\n")]).assert_input_error(message);
    }
    let model = "entity A relation A_1(id: A) accept(x) = A_1(x)";
    assert_accepted(run_eval(model, &[("a.dhn", ""), ("A_1.csv", "id\n1\n")]), "A:1");
}

#[test]
fn two_candidates_for_one_table_are_rejected() {
    for other in ["P.csv.gz", "P.tsv", "P/part-0.csv"] {
        run_eval(MEMBERS, &[("P.csv", "id\n1\n"), (other, "")]).assert_input_error("could each hold `P`");
    }
}

#[test]
fn a_truncated_compressed_file_is_rejected() {
    let table = "id\n1\n2\n3\n";
    let zstd = zstd::encode_all(table.as_bytes(), 0).unwrap();
    for (name, contents) in [("P.csv.gz", compress_gzip(table)), ("P.csv.zst", zstd)] {
        for length in [2, contents.len() / 2, contents.len() - 1] {
            run_eval(MEMBERS, &[(name, &contents[..length])]).assert_input_error("cannot read");
        }
    }
    run_eval(MEMBERS, &[("P.csv", compress_gzip(table))]).assert_input_error("is binary, not CSV");
}

#[test]
fn every_part_is_read_with_its_own_header_and_partition() {
    let mut files = vec![
        ("Pays/_SUCCESS", ""),
        ("Pays/.part-0.csv.crc", "crc"),
        ("Pays/part-0.csv", "payer,payee\n1,a/b\n"),
        ("Pays/part-1.csv", ""),
        ("Pays/part-2.csv", "payee,payer\na/b,3\n"),
        ("Pays/year=2024/payee=a%2Fb/part-0.csv", "payer\n5\n"),
        ("Blocked.csv", "id\na/b\n"),
    ];
    assert_accepted(run_eval(PAYS_BLOCKED, &files), "1 3 5");
    let irreflexive = PAYS_BLOCKED.replace("payee)", "payee) irreflexive");
    files.push(("Pays/part-3.csv", "payer,payee\n7,8\n9,9\n"));
    run_eval(&irreflexive, &files).assert_input_error("part-3.csv, row 3:");
    files.push(("Pays/payee=__HIVE_DEFAULT_PARTITION__/part-0.csv", "payer\n6\n"));
    assert_eq!(run_eval(PAYS_BLOCKED, &files).stderr, "warning: Pays: 1 row with an empty id, and dropped\n");
}
