//! The `diff` command.

use itertools::Itertools;

use crate::cli::create_test_directory;
use crate::command::{CommandRun, get_repository_path};

#[test]
fn diff_reports_lost_and_gained_directions() {
    let directory = create_test_directory();
    directory
        .run("diff max-of-p.dhn edge-to-p.dhn")
        .assert_exit_code(0)
        .assert_stdout_contains("lost: nothing")
        .assert_stdout_contains("gained: nothing");
    let run = directory
        .run("diff edge.dhn edge-to-p.dhn --max-degree 3")
        .assert_exit_code(1)
        .assert_stdout_contains("degree at most 3");
    run.assert_stdout_contains("lost: edge.dhn accepts a value that edge-to-p.dhn rejects")
        .assert_stdout_contains("gained: nothing");
    let run = directory
        .run("diff edge-to-p.dhn edge.dhn")
        .assert_exit_code(1)
        .assert_stdout_contains("lost: nothing");
    run.assert_stdout_contains("gained: edge.dhn accepts a value that edge-to-p.dhn rejects");
    directory
        .run("diff endless-order.dhn never.dhn --timeout 0.3")
        .assert_exit_code(3)
        .assert_stdout_contains("lost: unknown");
    directory.run("diff edge.dhn absent.dhn").assert_input_error("cannot read");
}

#[test]
fn diff_witnesses_are_distinct_and_replay_in_eval() {
    let directory = create_test_directory();
    directory.write(
        "ways.dhn",
        "import \"schema.dhn\" accept(x) = P(x) or exists y { E(x, y) } or exists y { E(y, x) }",
    );
    let report =
        directory.run("diff ways.dhn never.dhn --examples 3 --json").assert_exit_code(1).parse_json();
    let listings = report["lost"].as_array().unwrap().iter().map(|example| {
        example["witness"]["listing"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).join("\n")
    });
    let listings = listings.unique().collect_vec();
    assert_eq!(listings.len(), 3, "{report}");
    for listing in listings {
        directory.write("example.facts", &listing);
        assert!(directory.run("eval ways.dhn example.facts").is_accepted("a"));
    }
}

#[test]
fn a_trained_model_is_compared_with_a_rule() {
    let arguments = ["diff", "guess.dhn", "model.dhn", "--examples", "1", "--json"];
    let report =
        CommandRun::new(&get_repository_path("examples/max"), arguments).assert_exit_code(1).parse_json();
    assert_eq!([&report["lost"][0]["verdict"], &report["gained"][0]["verdict"]], ["fails", "holds"]);
    assert_eq!(report["lost"].as_array().unwrap().len(), 1);
}
