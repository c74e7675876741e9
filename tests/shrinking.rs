//! Witness minimisation, and the `minimal` flag of the report.

use crate::command::TestDirectory;

fn find_witness(accept: &str) -> serde_json::Value {
    let text = format!("relation E(a, b) irreflexive relation P(id) relation Q(id)\n{accept}");
    TestDirectory::with_files(&[("m.dhn", &text)]).run("empty m.dhn --json").assert_exit_code(1).parse_json()
        ["witness"]
        .take()
}

#[test]
fn large_star_shrinks_to_minimum_size() {
    for (accept, expected_size) in [
        ("accept(x) = count y { E(x, y) and P(y) } >= 3000", 3001),
        ("accept(x) = relu(sum y where E(x, y) { 2 * P(y) } - 5) > 6000", 3004),
        (
            "let share(x) = ratio y where E(x, y) { P(y) } accept(x) = share(x) > 0 and share(x) < 1 / 3000",
            3002,
        ),
    ] {
        let witness = find_witness(accept);
        assert_eq!(witness["domain"].as_array().unwrap().len(), expected_size, "{accept}");
        assert_eq!(witness["minimal"], true, "{accept}");
    }
}

#[test]
fn huge_witness_is_not_reported_as_minimal() {
    // Each level doubles the number of nodes, because a node's labels encode the path from the root.
    let mut text = "let f13(x) = true\n".to_owned();
    for level in (0..13).rev() {
        let (label, next) = (format!("B{level}"), level + 1);
        text += &format!(
            "relation {label}(id)\nlet on{level}_13(x) = {label}(x)\nlet off{level}_13(x) = not {label}(x)\n"
        );
        for (depth, name) in (next..13).rev().flat_map(|depth| [(depth, "on"), (depth, "off")]) {
            text += &format!(
                "let {name}{level}_{depth}(x) = {name}{level}_13(x) and forall y where E(x, y) {{ {name}{level}_{}(y) }}\n",
                depth + 1
            );
        }
        let child = |name| format!("exists y {{ E(x, y) and {name}{level}_{next}(y) and f{next}(y) }}");
        text += &format!("let f{level}(x) = {} and {}\n", child("on"), child("off"));
    }
    let witness = find_witness(&(text + "accept(x) = f0(x)"));
    assert!(witness["domain"].as_array().unwrap().len() >= 1 << 13);
    assert_eq!(witness["minimal"], false);
}

#[test]
fn shrinking_removes_a_redundant_fact() {
    let witness = find_witness(
        "relation A(id) relation B(id) relation C(id)
        accept(x) = (P(x) or P(x) and Q(x)) and (Q(x) or exists y { E(x, y) and A(y) })
            and exists y { E(x, y) and A(y) and B(y) and C(y) }",
    );
    assert!(witness["facts"]["P"].is_array(), "{witness}");
    assert_eq!(witness["facts"].get("Q"), None);
}
