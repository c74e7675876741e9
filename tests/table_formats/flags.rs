//! Boolean columns in the table of a relation.

use super::{PAYS_BLOCKED, assert_accepted, collect_accepted, run_eval};
use crate::command::CommandRun;

fn run_on_blocked(model: &str, table: &str) -> CommandRun {
    run_eval(model, &[("Pays.csv", "payer,payee\n1,2\n3,4\n"), ("Blocked.csv", table)])
}

#[test]
fn a_column_named_after_the_relation_selects_its_facts() {
    for table in [
        "id,Blocked\n2,True\n4,False\n",
        "id,is_blocked\n2,t\n4,f\n",
        "id,blocked,verified\n2,yes,no\n4,NO,yes\n",
        "id;BLOCKED\n2;1,0\n4;0,0\n",
        ",Blocked\n2,1\n4,0\n",
    ] {
        assert_accepted(run_on_blocked(PAYS_BLOCKED, table), "1");
    }
    let run = run_on_blocked(PAYS_BLOCKED, "id,Blocked\n2,True\n4,\n");
    assert_eq!(collect_accepted(&run), "1");
    assert_eq!(run.stderr, "warning: Blocked: 1 row with an empty flag, and dropped\n");
    run_on_blocked(PAYS_BLOCKED, "id,Blocked\n2,ja\n4,nein\n")
        .assert_input_error("row 2: `ja` in the flag column");
}

#[test]
fn another_boolean_column_needs_a_column_list() {
    let listed = PAYS_BLOCKED.replace("Blocked(id)", "Blocked(id) from \"Blocked\"(id)");
    for table in ["id,active\n2,True\n4,False\n", "id,active\n2,1\n4,0\n"] {
        run_on_blocked(PAYS_BLOCKED, table).assert_input_error("row 3: column `active` is false");
        assert_accepted(run_on_blocked(&listed, table), "1 3");
    }
    for table in
        ["id,active\n2,True\n4,True\n", "id,count\n2,0\n4,7\n", "id,debt\n2,0\n4,0\n", ",id\n0,2\n1,4\n"]
    {
        assert_accepted(run_on_blocked(PAYS_BLOCKED, table), "1 3");
    }
    run_eval(PAYS_BLOCKED, &[("Pays.csv", "payer,payee,pays\n1,2,False\n"), ("Blocked.csv", "id\n2\n")])
        .assert_input_error("row 2: column `pays` is false");
}
