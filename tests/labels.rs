//! The labels file.

use crate::command::TestDirectory;
use dhncheck::Workspace;
use dhncheck::data::{Split, read_labels};

type LabelRow = (String, bool, Option<Split>);

/// Reads `text` as a labels file. Returns its rows and notices, or the error message.
fn parse_labels(
    model: &str,
    tables: &[(&str, &str)],
    text: &str,
) -> Result<(Vec<LabelRow>, Vec<String>), String> {
    let directory = TestDirectory::with_files(&[tables, &[("labels.csv", text)]].concat());
    let mut workspace = Workspace::new();
    workspace.load_text("m.dhn", &format!("{model} accept(x) = true")).unwrap();
    let (data, _) = workspace.read_data(directory.path("")).unwrap();
    let (labels, notes) =
        read_labels(&directory.path("labels.csv"), &data).map_err(|error| error.message().to_owned())?;
    let rows =
        labels.iter().map(|label| (data.names[label.value as usize].to_owned(), label.positive, label.split));
    Ok((rows.collect(), notes.into_iter().map(|notice| notice.message).collect()))
}

fn parse_entity_labels(text: &str) -> Result<(Vec<LabelRow>, Vec<String>), String> {
    parse_labels(
        "entity Account, Device",
        &[("Account.csv", "id\n1\n2\n"), ("Device.csv", "id\n1\n7\n")],
        text,
    )
}

#[test]
fn label_file_dialects_give_identical_results() {
    let expected = vec![
        ("Account:1".to_owned(), true, Some(Split::Train)),
        ("Account:2".to_owned(), false, Some(Split::Valid)),
        ("Device:7".to_owned(), true, Some(Split::Test)),
    ];
    for text in [
        "value,label,split\nAccount:1,1,train\nAccount:2,0,valid\nDevice:7,1,test",
        "\u{feff}Labels\r\n\r\nSplit;VALUE;Label\r\nTRAIN;Account:1;Yes\r\nval;2;NO\r\nTest;7.0;1,0\r\n",
        "value\tlabel\tsplit\rAccount:1\tTrue\ttrain\r2\t0.0\tvalidation\r7\t1E+00\ttest\r",
        ",label,split\nAccount:1.0,t,train\n2.00,f,valid\n7.000000e+00,Y,test\n",
    ] {
        assert_eq!(parse_entity_labels(text), Ok((expected.clone(), Vec::new())), "{text:?}");
    }
}

#[test]
fn formula_escape_apostrophe_of_eval_is_stripped() {
    let (rows, _) =
        parse_labels("relation P(id)", &[("P.csv", "id\n=1+1\n")], "value,label\n'=1+1,1\n").unwrap();
    assert_eq!(rows, [("=1+1".to_owned(), true, None)]);
}

#[test]
fn label_ids_are_unicode_normalised() {
    let (rows, _) =
        parse_labels("entity P", &[("P.csv", "id\n\u{e9}\n")], "value,label\ne\u{301},1\n").unwrap();
    assert_eq!(rows, [("P:\u{e9}".to_owned(), true, None)]);
}

#[test]
fn merged_and_dropped_labels_are_counted() {
    let (rows, notes) = parse_entity_labels("value,label\n2,1\nAccount:2,true\n7,NA\nDevice:1,\n").unwrap();
    assert_eq!(rows.len(), 1);
    assert!(notes[0].ends_with("1 row repeated, and merged"), "{notes:?}");
    assert!(notes[1].ends_with("2 rows with an empty label, and dropped"), "{notes:?}");
}

#[test]
fn invalid_labels_are_rejected_with_their_row() {
    for (rows, message) in [
        ("2,1,\n\n9,1,", "row 4: the database has no value `9`"),
        ("1,1,", "row 2: `1` could be Account:1 or Device:1"),
        (",1,", "row 2: there is a label, but no value"),
        ("2,0.5,", "row 2: `0.5` is not a label"),
        ("2,1,dev", "row 2: `dev` is not a split"),
        ("2,1,\n2,0,", "row 3: `Account:2` has a different label in row 2"),
        ("2,1,train\n2,1,test", "row 3: `Account:2` has a different split in row 2"),
        ("2,1,\n7,1,test", "row 2: there is no split, but row 3 has one"),
        ("2,1,test\n7,1,", "row 3: there is no split, but row 2 has one"),
        ("2", "row 2: the header has 3 cells, but this row has 1"),
        ("2,-,", "row 2: `-` is not a label"),
        ("2,1,\"train\n7,1,test", "row 2: a quote is not closed"),
        ("1.23457E+11,1,", "row 2: the id `1.23457E+11` is a float that may have lost digits"),
        ("2,1,\nTotal,1,", "row 3: the database has no value `Total`"),
        ("", "has no rows with a label"),
    ] {
        let error = parse_entity_labels(&format!("value,label,split\n{rows}")).unwrap_err();
        assert!(error.contains(message), "{rows:?}: {error}");
    }
}
