//! Id normalisation, and missing-value markers.

use super::{MEMBERS, PAYS_BLOCKED, assert_accepted, collect_accepted, run_eval};
use crate::command::CommandRun;

fn run_join(payee: &str, blocked: &str) -> CommandRun {
    let files =
        [("Pays.csv", format!("payer;payee\n1;{payee}\n")), ("Blocked.csv", format!("id\n{blocked}\n"))];
    run_eval(PAYS_BLOCKED, &files)
}

#[test]
fn equivalent_id_formats_join() {
    for (payee, blocked) in [
        ("2", "2.00"),
        ("2,0", "2"),
        ("-0.0", "0"),
        ("2.000000000000000000e+00", "2"),
        ("1e+05", "100000"),
        ("1.0000001E7", "10000001"),
        ("1.234E7", "12340000"),
        ("Zoe\u{308}", "Zo\u{eb}"),
        ("2024-01-05T11:00:00.000+01:00", "2024-01-05 10:00:00"),
        ("2024-01-05 00:00:00+00", "2024-01-05"),
    ] {
        assert_accepted(run_join(payee, blocked), "1");
    }
}

#[test]
fn ids_that_only_resemble_floats_keep_their_text() {
    let ids = "1e5 12e34567 1.10 10.0.0.0 1.5e-3 007 Nan";
    assert_accepted(run_eval(MEMBERS, &[("P.csv", format!("id\n{}", ids.replace(' ', "\n")))]), ids);
}

#[test]
fn rounded_or_ambiguously_formatted_ids_are_rejected() {
    for payee in ["4.11111E+15", "1.2345678901234568e+18", "9007199254740992.0", "1.23457e+06"] {
        run_join(payee, "2")
            .assert_input_error(&format!("row 2: the id `{payee}` is a float that may have lost digits"));
    }
    run_join("2.000", "2").assert_input_error("row 2: the id `2.000` could be 2 or 2000");
    for (payee, blocked) in [
        ("42", "00042"),
        ("1,002", "1002"),
        ("1.5", "1.50"),
        ("ab-1f", "AB-1F"),
        ("05/01/2024", "2024-01-05"),
    ] {
        run_join(payee, blocked).assert_input_error(&format!(
            "{payee:?} in `Pays.payee` and {blocked:?} in `Blocked.id` could be one id"
        ));
    }
}

#[test]
fn id_formatted_differently_in_two_columns_is_rejected() {
    for table in ["payer,payee\n042,7\n5,42.0\n", "payer,payee\n05-01-2024,2024-01-05\n"] {
        run_eval(PAYS_BLOCKED, &[("Pays.csv", table), ("Blocked.csv", "id\n")])
            .assert_input_error("could be one id or two");
    }
}

#[test]
fn ids_listed_separately_in_the_entity_table_are_distinct() {
    let files =
        [("A.csv", "id\n42\n042\n"), ("Pays.csv", "payer,payee\n42,42\n"), ("Blocked.csv", "id\n042\n")];
    let run = run_eval(&format!("entity A {PAYS_BLOCKED}"), &files).assert_exit_code(0);
    assert_eq!(run.stdout, "value,accept,score\nA:42,false,\nA:042,false,\n");
}

#[test]
fn a_missing_id_is_dropped_with_a_warning_under_quiet() {
    let model = "relation Uses(account, device) accept(x) = exists d { Uses(x, d) }";
    for marker in ["NA", "NaN", "nan", "None", "#N/A", "<NA>", "N/A", "null", r"\N", "-"] {
        let run = run_eval(model, &[("Uses.csv", format!("account,device\n1,{marker}\n2,{marker}\n3,d\n"))]);
        assert_eq!(collect_accepted(&run), "3");
        assert_eq!(
            run.stderr,
            format!("warning: Uses: 2 rows with a missing id (`{marker}`), and dropped\n")
        );
    }
    run_eval(MEMBERS, &[("P.csv", "id\n\"1\"\n\"NA\"\n")])
        .assert_input_error("row 3: the string `NA` could be an id");
}

#[test]
fn id_equal_to_a_missing_value_marker_is_kept_if_unambiguous() {
    run_eval(MEMBERS, &[("P.csv", "id\nUS\nNA\n")])
        .assert_input_error("row 3: `NA` could be a two-letter code");
    assert_accepted(run_eval(MEMBERS, &[("P.csv", "id\nUS\n\"NA\"\n")]), "US NA");
    let model = format!("entity A {MEMBERS}");
    run_eval(&model, &[("A.csv", "id\nPro\nNone\n"), ("P.csv", "id\n")])
        .assert_input_error("row 3: `None` could be an id");
    assert_accepted(run_eval(&model, &[("A.csv", "id\nUS\nNA\n"), ("P.csv", "id\nNA\n")]), "A:NA");
    assert_accepted(run_eval(&model, &[("A.csv", "id\nPro\n\"None\"\n"), ("P.csv", "id\nNone\n")]), "A:None");
}

#[test]
fn an_unnamed_index_is_the_id_only_if_no_other_column_could_be() {
    assert_accepted(
        run_eval("feature f(id) in [0, 9] accept(x) = f(x) > 1", &[("f.csv", ",value\na,1\nb,2\n")]),
        "b",
    );
    run_eval(MEMBERS, &[("P.csv", ",account\n0,17\n")]).assert_input_error("has no column `id`");
}
