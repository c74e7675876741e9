//! Quotes, row lengths, headers and summary rows.

use itertools::Itertools;

use super::{MEMBERS, PAYS_BLOCKED, assert_accepted, run_eval};
use crate::command::CommandRun;

fn run_on_payments(table: &str) -> CommandRun {
    run_eval(PAYS_BLOCKED, &[("Pays.csv", table), ("Blocked.csv", "id\n2\n")])
}

#[test]
fn valid_quoting_loses_no_row() {
    for note in [
        r#"6" nail"#,
        r#""6"" nail""#,
        r#""6\" nail""#,
        r#""TV 55\"""#,
        r#""say \"a,b\" \\""#,
        r#""C:\dir\""#,
        r#""urgent" call"#,
        "\"12 Main St\nSpringfield, IL, 62704\"",
        "\"a \\\"b\\\"\nc\"",
    ] {
        for end in ["\n", "\r\n"] {
            let rows = ["payer,payee,note", &format!("3,2,{note}"), "1,2,ok", &format!("5,2,{note}")];
            assert_accepted(run_on_payments(&rows.join(end)), "3 1 5");
        }
    }
    assert_accepted(run_eval(MEMBERS, &[("P.csv", "id\n\"a\\\"b\"\n")]), r#""a""b""#);
}

#[test]
fn a_stray_quote_is_rejected_at_its_row() {
    for (rows, message) in [
        ("3,4,\"6 inch\n1,2,ok\n", "row 2: a quote is not closed"),
        ("3,4,\"urgent\n1,2,ok\n5,2,say \"hi\n", "row 2: a quote is not closed"),
        ("3,4,\"urgent\n1,2,ok\n5,2,\"a, b\"\n", "row 2: a quote is not closed"),
        ("3,4,\"urgent\n1,2,ok\n5,2,6\"\n", "row 2: a quote is not closed until row 4"),
        ("3,4,\"\n1,2,\"\n", "row 2: a quote is not closed until row 3"),
        ("3,\"4\"5,ok\n", "row 2: text follows the closing quote"),
    ] {
        run_on_payments(&format!("payer,payee,note\n{rows}")).assert_input_error(message);
    }
    run_on_payments("payer,payee,\"note\n1,2,ok\n").assert_input_error("row 1: a quote is not closed");
}

#[test]
fn quotes_are_tracked_across_chunks() {
    // Nearly every line break is inside a cell, so chunks cannot end at the last one.
    let note = "line\n".repeat(2_000);
    let rows = (10..310).map(|payer| format!("{payer},2,\"{note}\"\n")).join("");
    let table = format!("payer,payee,note\n{rows}");
    assert_accepted(run_on_payments(&table), &(10..310).join(" "));
    let message = format!("row {}: a quote is not closed", table.lines().count() + 1);
    run_on_payments(&format!("{table}1,2,\"open\n{}", "3,2,ok\n".repeat(100_000)))
        .assert_input_error(&message);
}

#[test]
fn a_shifted_row_is_rejected() {
    for (table, message) in [
        ("payer,payee,note\n1,2,a\n3,b\n", "row 3: the header has 3 cells, but this row has 2"),
        ("name,payer,payee,note\na,1,2,\nb,c,3,2,\n", "row 3: the header has 4 cells, but this row has 5"),
        ("name,payer,payee,note\nb,c,3,2,\na,1,2,\n", "row 3: row 2 has 5 cells, but this row has 4"),
        ("payer,payee,a\n1,2,x\npayee,payer,a\n2,3,x\n", "row 3: a second header has other columns"),
    ] {
        run_on_payments(table).assert_input_error(message);
    }
}

#[test]
fn trailing_delimiters_and_repeated_headers_are_not_data() {
    for table in [
        "payer,payee\n1,2,\n3,2,\n",
        "payer,payee,\n1,2\n3,2\n",
        "payer,payee\n1,2\n\u{feff}\"Payer\",\"Payee\"\n3,2\n",
        "```csv\npayer,payee\n1,2\n3,2\n```\n",
    ] {
        assert_accepted(run_on_payments(table), "1 3");
    }
}

#[test]
fn id_equal_to_the_header_is_kept_or_rejected() {
    let run = |table: &str| run_eval(MEMBERS, &[("P.csv", table)]);
    assert_accepted(run("id\nIR\nID\nKP\n"), "IR ID KP");
    assert_accepted(run("ID,name\nIR,Iran\nID,Indonesia\n"), "IR ID");
    assert_accepted(run("id\n1\nid\n2\n"), "1 2");
    assert_accepted(run("Countries\n\nid\nIR\n"), "IR");
    assert_accepted(run("Countries,\nid,name\nIR,Iran\n"), "IR");
    assert_accepted(run("Accounts\nid\n1\n"), "1");
    run("ID\nIR\nID\nKP\n").assert_input_error("row 3: `ID` could be an id or a repeated header");
    run("country\nIR\nID\nKP\n").assert_input_error("row 3: `id` could be the header, or an id");
    run("country,name\nID,Indonesia\nKP,Korea\n")
        .assert_input_error("row 2: `id` could be the header, or an id");
}

#[test]
fn a_summary_row_is_rejected() {
    let feature = "feature P(id) in [0, 200] accept(x) = P(x) > 0";
    for (model, table, message) in [
        (feature, "id,value\nann,60\nbob,70\nTotal,130\n", "row 4: `Total` looks like a summary row"),
        (feature, "id,value\nann,160\nbob,170\nSUM,330\n", "row 4: `SUM` looks like a summary row"),
        (feature, "id,value\nTotal,130\nann,60\nbob,70\n", "row 2: `Total` looks like a summary row"),
        (MEMBERS, "name,id\nann,1\nbob,2\nTotal:,3\n\n", "row 4: `Total:` looks like a summary row"),
        (MEMBERS, "id\n1\nTotal\n2\n", "row 3: `Total` looks like a summary row"),
        (MEMBERS, "id\na\nSubtotal\nb\n", "row 3: `Subtotal` looks like a summary row"),
        (MEMBERS, "id\na\nb\n(2 rows)\n", "row 4: `(2 rows)` looks like a summary row"),
    ] {
        run_eval(model, &[("P.csv", table)]).assert_input_error(message);
    }
    assert_accepted(run_eval(MEMBERS, &[("P.csv", "id\nBP\nTotal\nShell\n")]), "BP Total Shell");
}
