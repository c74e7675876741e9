//! The commands and the manifest keys of the data scope, `robust`, and hints.

use serde_json::json;

use crate::command::TestDirectory;

const SCHEMA: &str = "entity Account, Payment
relation From(payment: Payment, account: Account) key(payment)
relation Knows(a: Account, b: Account) symmetric irreflexive
relation Blocked(id: Account)
feature amount(id: Payment) in [0, 1000]
";
/// The accounts have spent 100, 700 and 0.
const DATA: &str = "Account(ann) Account(bob) Account(eve) Blocked(eve) Knows(bob, eve)
From(p1, ann) amount(p1) = 100
From(p2, bob) amount(p2) = 300
From(p3, bob) amount(p3) = 400
";

fn create_directory() -> TestDirectory {
    let with_schema = |text: &str| format!("import \"schema.dhn\"\n{text}\n");
    let spend_over = |limit: u32| {
        with_schema(&format!("accept(x: Account) = sum p where From(p, x) {{ amount(p) }} > {limit}"))
    };
    TestDirectory::with_files(&[
        ("schema.dhn", SCHEMA),
        ("data.facts", DATA),
        ("over101.dhn", &spend_over(101)),
        ("over690.dhn", &spend_over(690)),
        ("over800.dhn", &spend_over(800)),
        ("over2500.dhn", &spend_over(2500)),
        ("near.dhn", &with_schema("accept(x: Account) = exists y { Knows(x, y) and Blocked(y) }")),
        ("small.dhn", &with_schema("assume forall p: Payment { amount(p) <= 400 }")),
    ])
}

#[test]
fn data_alone_lists_the_real_witnesses() {
    let directory = create_directory();
    directory
        .run("empty over800.dhn --data data.facts")
        .assert_exit_code(0)
        .assert_stdout_contains("data.facts alone");
    let report = directory.run("empty over690.dhn --data data.facts --json").assert_exit_code(1).parse_json();
    assert_eq!(report["in_data"], json!({"path": "data.facts", "count": 1, "total": 3, "values": ["bob"]}));
    assert_eq!(report["witness"]["root"], "bob");
    assert_eq!(report["witness"]["edits"], json!({"inserted": {}, "deleted": {}, "features": {}}));
    directory.run("empty over690.dhn --data data.facts --at ann --at eve").assert_exit_code(0);
}

#[test]
fn witness_has_only_the_edits_that_it_needs() {
    let directory = create_directory();
    let arguments =
        "empty near.dhn --data data.facts --at ann --edits 3 --insert Knows --delete Knows --json";
    let witness = &directory.run(arguments).assert_exit_code(1).parse_json()["witness"];
    assert_eq!(
        witness["edits"],
        json!({"inserted": {"Knows": [["ann", "eve"]]}, "deleted": {}, "features": {}})
    );
    assert_eq!(witness["edit_count"], 1);
}

#[test]
fn noise_includes_the_ends_of_its_range_exactly() {
    let directory = create_directory();
    directory.run("empty over101.dhn --data data.facts --at ann --noise amount=1%").assert_exit_code(0);
    directory.write(
        "sum.dhn",
        "import \"schema.dhn\"\naccept(x: Account) = sum p where From(p, x) { amount(p) } == 700.3",
    );
    directory.run("empty sum.dhn --data data.facts --noise amount=0.149").assert_exit_code(0);
    let report = directory
        .run("empty sum.dhn --data data.facts --noise all=0.15 --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(report["witness"]["edits"]["features"], json!({"amount": {"p2": [300.15], "p3": [400.15]}}));
}

#[test]
fn inserted_row_is_one_edit_and_meets_the_assumptions() {
    let directory = create_directory();
    let question = "empty over2500.dhn --data data.facts --insert Payment";
    directory.run(&format!("{question} --edits 1")).assert_exit_code(0);
    let witness =
        &directory.run(&format!("{question} --edits 2 --json")).assert_exit_code(1).parse_json()["witness"];
    assert_eq!(
        witness["edits"]["inserted"],
        json!({"Payment": [["new1"], ["new2"]], "From": [["new1", "bob"], ["new2", "bob"]]})
    );
    directory.run(&format!("{question} --edits 2 --edits-per-value 1")).assert_exit_code(0);
    directory.run(&format!("{question} --edits 4 --assume small.dhn")).assert_exit_code(0);
    directory.run(&format!("{question} --edits 5 --assume small.dhn")).assert_exit_code(1);
}

#[test]
fn closed_goal_is_tried_at_a_new_row_of_each_entity() {
    let directory = TestDirectory::with_files(&[
        ("data.facts", "A(a)"),
        ("some.dhn", "entity A, B, C\naccept(x) = not A(x) and exists y { C(y) }"),
        ("all.dhn", "entity A, B, C\naccept(x) = forall y { C(y) }"),
    ]);
    let scope = "--data data.facts --insert A --insert B --insert C";
    directory.run(&format!("empty some.dhn {scope} --edits 1")).assert_exit_code(1);
    directory.run(&format!("empty all.dhn {scope} --delete A --edits 2")).assert_exit_code(1);
    directory.run(&format!("empty all.dhn {scope} --delete A --edits 1")).assert_exit_code(0);
}

#[test]
fn fact_of_two_new_rows_counts_for_both() {
    let directory = TestDirectory::with_files(&[("data.facts", "B(b)")]);
    let schema = "entity A, B\nrelation S(a: A, b: A) symmetric irreflexive key(a)\nrelation F(a: A, b: B)";
    for variable in ["x", "y"] {
        let rule = format!("accept(x) = exists y, z {{ S(x, y) and F({variable}, z) }}");
        directory.write("model.dhn", &format!("{schema}\n{rule}"));
        let question = "empty model.dhn --data data.facts --edits 3 --insert A --insert F";
        directory.run(&format!("{question} --edits-per-value 2")).assert_exit_code(0);
        directory.run(&format!("{question} --edits-per-value 3")).assert_exit_code(1);
    }
}

#[test]
fn radius_does_not_narrow_a_given_budget() {
    let directory = create_directory();
    let command = "robust near.dhn data.facts --insert Knows --edits-per-value 1";
    directory.run(&format!("{command} --radius")).assert_input_error("needs a limit on the number of edits");
    directory.run(&format!("{command} --html report.html")).assert_exit_code(1);
}

#[test]
fn robust_prints_a_verdict_and_a_radius_for_each_value() {
    let directory = create_directory();
    let run = directory
        .run("robust over101.dhn data.facts --delete Payment --edits 3 --radius")
        .assert_exit_code(1);
    assert_eq!(
        run.stdout,
        "value,accept,verdict,radius\nann,false,holds,3\nbob,true,fails,1\neve,false,holds,3\n"
    );
    let report = directory
        .run("robust over690.dhn data.facts --noise all=2% --at-least 0.6 --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(report["counts"], json!({"holds": 2, "fails": 1, "unknown": 0}));
    let shard = directory.run("robust over690.dhn data.facts --noise all=1% --shard 2/2").assert_exit_code(0);
    assert_eq!(shard.stdout, "value,accept,verdict\nbob,true,holds\n");
}

#[test]
fn html_report_draws_the_edits_and_the_curve() {
    let directory = create_directory();
    directory
        .run("robust near.dhn data.facts --delete Knows --edits 2 --html report.html")
        .assert_exit_code(1);
    let page = directory.read("report.html");
    assert!(
        page.contains(">- Knows<") && page.contains("<polyline") && page.contains("<title>3 of 3</title>"),
        "{page}"
    );
}

#[test]
fn robustness_within_the_float32_error_is_unknown() {
    let directory = create_directory();
    directory.write(
        "tie.dhn",
        "import \"schema.dhn\"\naccept(x: Account) = sum p where From(p, x) { amount(p) / 10 } > 10.1000001",
    );
    let command = "robust tie.dhn data.facts --noise all=1% --at ann";
    directory.run(command).assert_exit_code(0);
    let run = directory.run(&format!("{command} --float32")).assert_exit_code(3);
    assert!(run.stderr.contains("float32 may round the wrong way"), "{}", run.stderr);
    directory.run("empty tie.dhn --data data.facts --noise all=1% --at ann --float32").assert_exit_code(3);
}

#[test]
fn float32_error_follows_the_numbers_that_the_roots_read() {
    let model = "entity A, B\nrelation From(b: B, a: A) key(b)\nfeature u(id: B) in [0, 1e12]\n\
                 accept(x: A) = max y where From(y, x) { u(y) * 1.1 - u(y) } > 0.2";
    let directory = TestDirectory::with_files(&[
        ("model.dhn", model),
        ("data.facts", "From(p, near) u(p) = 1 From(q, far) u(q) = 1e9"),
    ]);
    let get_error = |options: &str| {
        let run = directory.run(&format!("robust model.dhn data.facts --float32 --json {options}"));
        run.parse_json()["float32_error"].as_f64().unwrap()
    };
    // One rounding of a number errs by up to 6e-8 times that number.
    for (options, largest_number) in [
        ("--at near", 1.0),
        ("--at near --noise u=1000", 1e3),
        ("--at far", 1e9),
        ("--at near --edits 2 --insert From --delete From", 1e9),
        ("--at near --edits 1 --insert B", 1e12),
    ] {
        let relative_error = get_error(options) / largest_number;
        assert!((6e-8..1e-5).contains(&relative_error), "{options}: {relative_error}");
    }
    // `mid` has a margin of 1, where the numbers of `far` allow an error of over 60.
    directory.write("data.facts", "From(p, near) u(p) = 1 From(q, mid) u(q) = 12 From(r, far) u(r) = 1e9");
    directory.run("robust model.dhn data.facts --float32").assert_exit_code(0);
    let run = directory.run("robust model.dhn data.facts --float32 --noise u=0.99999999").assert_exit_code(3);
    assert_eq!(run.stdout, "value,accept,verdict\nnear,false,unknown\nmid,true,holds\nfar,true,holds\n");
}

#[test]
fn hint_gives_a_real_or_a_nearby_witness_and_keeps_the_scope() {
    let directory = create_directory();
    let real = directory.run("empty over690.dhn --hint data.facts --json").assert_exit_code(1).parse_json();
    assert_eq!(real["witness"]["domain"], json!(["bob", "p2", "p3"]));
    assert_eq!(real["in_data"]["values"], json!(["bob"]));
    let nearby = directory.run("empty over800.dhn --hint data.facts --json").assert_exit_code(1).parse_json();
    assert_eq!((&nearby["witness"]["root"], &nearby["in_data"]["count"]), (&json!("bob"), &json!(0)));
    assert!(nearby["witness"]["edits"]["features"]["amount"].is_object(), "{nearby:#}");
    directory.run("subsumes over690.dhn over800.dhn --hint data.facts").assert_exit_code(0);
    directory
        .run("empty over690.dhn --hint data.facts --max-degree 0")
        .assert_exit_code(0)
        .assert_stdout_contains("outside the scope");
}

#[test]
fn diff_and_bounds_take_data() {
    let directory = create_directory();
    let diff = directory
        .run("diff over690.dhn over800.dhn --hint data.facts --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(diff["lost"][0]["in_data"]["values"], json!(["bob"]));
    let range = directory
        .run("bounds over690.dhn --data data.facts --noise all=10 --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!((&range["lower"]["proved"], &range["upper"]["proved"]), (&json!(-690.0), &json!(30.0)));
}

#[test]
fn gate_caches_by_the_contents_of_the_data() {
    let directory = create_directory();
    directory.write(
        "parity.dhn",
        "import \"schema.dhn\"\nimport \"over690.dhn\" as m\naccept(x) = ratio y: Account { m(y) } > 0.5",
    );
    directory.write(
        "dhncheck.toml",
        "schema = 'schema.dhn'\n[[check]]\nempty = 'parity.dhn'\ndata = 'data.facts'\n\
         [[check]]\nrobust = 'over690.dhn'\ndata = 'data.facts'\nnoise = { all = '1%' }\n",
    );
    directory.run("check").assert_exit_code(0);
    directory.run("check").assert_exit_code(0).assert_stdout_contains("(2 cached)");
    directory.run("check --require-certificates").assert_exit_code(2);
    directory.write("data.facts", &DATA.replace("= 100", "= 691"));
    let summary = directory.run("check --json").assert_exit_code(1).parse_json();
    assert_eq!((&summary["tally"]["fails"], &summary["tally"]["cached"]), (&json!(2), &json!(0)));
}

#[test]
fn statement_about_a_whole_table_is_shown_not_to_be_vacuous() {
    let directory = create_directory();
    let facts: String =
        (0..1000).map(|index| format!("From(p{index}, a{index}) amount(p{index}) = {index}\n")).collect();
    directory.write("data.facts", &facts);
    directory.write(
        "rate.dhn",
        "import \"schema.dhn\"\nimport \"over690.dhn\" as m\naccept(x) = mean y where Account(y) { m(y) } > 0.9",
    );
    let run =
        directory.run("empty rate.dhn --data data.facts --max-ticks 10000000 --json").assert_exit_code(0);
    assert_eq!(run.parse_json()["warnings"], json!([]));
}

#[test]
fn options_without_an_effect_are_refused() {
    let directory = create_directory();
    directory.write("tiny.dhn", "import \"schema.dhn\"\nassume forall p: Payment { amount(p) <= 300 }");
    for (options, message) in [
        ("--edits 1 --delete Knows", "need `data`"),
        ("--data data.facts --edits 1", "no relation may be edited"),
        ("--data data.facts --delete Knows", "need a budget"),
        ("--data data.facts --edits 1 --delete knows", "there is no relation `knows`"),
        ("--data data.facts --edits 1 --insert amount", "is a feature"),
        ("--data data.facts --edits-per-value 1 --insert Payment", "too many rows"),
        ("--data data.facts --noise amount=-1", "invalid `noise`"),
        ("--data data.facts --noise size=1", "there is no feature `size`"),
        ("--data data.facts --at joe", "there is no value `joe`"),
        ("--data data.facts --hint data.facts", "exclude each other"),
        ("--data data.facts --engine chase", "does not support"),
        ("--data data.facts --assume tiny.dhn", "the data is outside the scope"),
        ("--data data.facts --max-degree 2", "`bob` has degree 3"),
        ("--data data.facts --edits 1 --delete Account", "no row of `Account` can be deleted"),
    ] {
        directory.run(&format!("empty near.dhn {options}")).assert_input_error(message);
    }
}
