//! The reductions of `docs/decidability.md`, built from small instances. Each witness is decoded into a solution
//! of the instance, and checked here without the evaluator.

use crate::command::TestDirectory;
use itertools::Itertools;
use serde_json::Value;

fn run_nonempty(text: &str, options: &str) -> Value {
    TestDirectory::with_files(&[("reduction.dhn", text)])
        .run(&format!("nonempty reduction.dhn --json {options}"))
        .parse_json()
}

/// The facts of one relation in a report's witness.
fn get_facts(report: &Value, relation: &str) -> Vec<Vec<String>> {
    let rows = report["witness"]["facts"].get(relation);
    rows.map_or_else(Vec::new, |rows| serde_json::from_value(rows.clone()).unwrap())
}

fn get_successors(report: &Value, relation: &str, value: &str) -> Vec<String> {
    get_facts(report, relation).into_iter().filter(|row| row[0] == value).map(|row| row[1].clone()).collect()
}

fn has_label(report: &Value, label: &str, value: &str) -> bool {
    get_facts(report, label).iter().any(|row| row[0] == value)
}

fn get_root(report: &Value) -> &str {
    report["witness"]["root"].as_str().unwrap()
}

/// A tiling problem: is there an eventually periodic tiling of a quadrant, with tile 0 in its corner?
struct TileSet {
    count: usize,
    /// The allowed horizontal pairs of tiles. `up` has the allowed vertical pairs.
    right: &'static [(usize, usize)],
    up: &'static [(usize, usize)],
}

const CHESSBOARD: TileSet = TileSet { count: 2, right: &[(0, 1), (1, 0)], up: &[(0, 1), (1, 0)] };
const DIAGONALS: TileSet =
    TileSet { count: 3, right: &[(0, 1), (1, 2), (2, 0)], up: &[(0, 2), (1, 0), (2, 1)] };
const SINGLE_TILE: TileSet = TileSet { count: 1, right: &[(0, 0)], up: &[(0, 0)] };
/// From tile 0, right then up gives 2, but up then right gives 1. Tile 3 keeps the assumptions consistent.
const UNSATISFIABLE: TileSet =
    TileSet { count: 4, right: &[(0, 1), (1, 0), (2, 2), (3, 3)], up: &[(0, 0), (1, 2), (2, 1), (3, 3)] };

/// The encoding of the constraint that each cell has one right and one upper neighbour.
#[derive(Clone, Copy, Debug, PartialEq)]
enum GridEncoding {
    Keys,
    Counts,
    /// Counts, with a root that is adjacent to every cell instead of assumptions.
    Rooted,
    /// Five colours, under `--max-degree 4`.
    Colours,
}

const SQUARE: &str = "Right(c, r) and Up(c, u) and Up(r, d) and Right(u, d)";
const AT_MOST_ONE: &str = "count y { Right(c, y) } <= 1 and count y { Up(c, y) } <= 1";

impl TileSet {
    fn format_reduction(&self, grid: GridEncoding) -> String {
        let format_adjacency = |step: &str, pairs: &[(usize, usize)]| {
            let allowed = |(a, b): &(usize, usize)| format!("T{a}(c) and T{b}(y)");
            format!("forall y where {step}(c, y) {{ {} }}", pairs.iter().map(allowed).join(" or "))
        };
        let tiles = (0..self.count).map(|tile| format!("T{tile}"));
        let key = if grid == GridEncoding::Keys { "key(src)" } else { "" };
        let common = format!(
            "entity {}
             relation Right(src, dst) {key}
             relation Up(src, dst) {key}
             let fits(c) = {} and {}
             let square(c) = exists r, u, d {{ {SQUARE} }}",
            tiles.format(", "),
            format_adjacency("Right", self.right),
            format_adjacency("Up", self.up),
        );
        let format_global_assumption =
            |cell: &str| format!("assume forall c {{ fits(c) and {cell} }} accept(x) = T0(x)");
        let rest = match grid {
            GridEncoding::Keys => format_global_assumption("square(c)"),
            GridEncoding::Counts => format_global_assumption(&format!("square(c) and {AT_MOST_ONE}")),
            GridEncoding::Rooted => format!(
                "relation Sees(root, cell)
                 let cell(c) = fits(c) and {AT_MOST_ONE} and count s {{ Sees(s, c) }} <= 1
                   and exists s, r, u, d {{ {SQUARE} and Sees(s, c) and Sees(s, r) and Sees(s, u) }}
                 accept(x) = exists c {{ Sees(x, c) and T0(c) }} and forall c where Sees(x, c) {{ cell(c) }}"
            ),
            GridEncoding::Colours => {
                format_colouring() + &format_global_assumption("square(c) and coloured(c)")
            }
        };
        format!("{common}\n{rest}")
    }

    /// Walks the witness's grid from a cell with tile 0, and checks every square that it reaches.
    fn assert_tiled_by(&self, report: &Value, grid: GridEncoding) {
        let tile = |cell: &str| (0..self.count).find(|t| has_label(report, &format!("T{t}"), cell)).unwrap();
        let step =
            |relation, cell: &str| get_successors(report, relation, cell).into_iter().exactly_one().unwrap();
        let mut cells = match grid {
            GridEncoding::Rooted => get_successors(report, "Sees", get_root(report)),
            _ => vec![get_root(report).to_owned()],
        };
        assert!(cells.iter().any(|cell| tile(cell) == 0));
        let mut visited_count = 0;
        while let Some(cell) = cells.get(visited_count).cloned() {
            let (right, up) = (step("Right", &cell), step("Up", &cell));
            assert!(self.right.contains(&(tile(&cell), tile(&right))), "{report}");
            assert!(self.up.contains(&(tile(&cell), tile(&up))), "{report}");
            assert_eq!(step("Up", &right), step("Right", &up), "{report}");
            cells = cells.into_iter().chain([right, up]).unique().collect();
            visited_count += 1;
        }
    }
}

/// A step right adds 1 to the colour, modulo 5, and a step up adds 2. So a cell's four neighbours all differ.
fn format_colouring() -> String {
    let relations = (0..5).map(|colour| format!("relation C{colour}(id)\n")).join("");
    let coloured = |colour: usize| {
        let others = (0..5).filter(|&other| other != colour).map(|other| format!("not C{other}(c)"));
        let (right, up) = ((colour + 1) % 5, (colour + 2) % 5);
        format!(
            "C{colour}(c) and {} and forall y where Right(c, y) {{ C{right}(y) }}
             and forall y where Up(c, y) {{ C{up}(y) }}
             and exists y {{ Right(y, c) }} and exists y {{ Up(y, c) }}",
            others.format(" and ")
        )
    };
    format!("{relations}let coloured(c) = {}\n", (0..5).map(coloured).join(" or "))
}

#[test]
fn a_tiling_is_found_and_its_class_is_undecidable() {
    for grid in [GridEncoding::Keys, GridEncoding::Counts, GridEncoding::Rooted] {
        for tiles in [CHESSBOARD, DIAGONALS] {
            let report = run_nonempty(&tiles.format_reduction(grid), "");
            assert_eq!(report["verdict"], "holds", "{grid:?}: {report}");
            assert_eq!(report["decidability"], "undecidable", "{grid:?}");
            tiles.assert_tiled_by(&report, grid);
        }
    }
}

#[test]
fn an_impossible_tiling_is_refuted() {
    for grid in [GridEncoding::Keys, GridEncoding::Counts, GridEncoding::Rooted] {
        let report = run_nonempty(&UNSATISFIABLE.format_reduction(grid), "");
        assert_eq!(report["verdict"], "fails", "{grid:?}: {report}");
        assert_eq!(report["decidability"], "undecidable", "{grid:?}");
    }
}

#[test]
fn degree_bound_makes_only_the_rooted_grid_decidable() {
    for (grid, suggested_option, label) in [
        (GridEncoding::Keys, "--max-size", "undecidable"),
        (GridEncoding::Counts, "--max-size", "undecidable"),
        (GridEncoding::Rooted, "--max-degree", "decidable"),
    ] {
        let text = CHESSBOARD.format_reduction(grid);
        assert_eq!(run_nonempty(&text, "")["cause"]["remedy"], suggested_option, "{grid:?}");
        assert_eq!(run_nonempty(&text, "--max-degree 4")["decidability"], label, "{grid:?}");
    }
}

#[test]
fn a_size_bound_decides_tilings() {
    for (size, verdict) in [(2, "fails"), (3, "holds")] {
        let tiles = TileSet {
            count: 4,
            right: &[(0, 1), (1, 2), (2, 0), (3, 3)],
            up: &[(0, 2), (1, 0), (2, 1), (3, 3)],
        };
        let report = run_nonempty(&tiles.format_reduction(GridEncoding::Keys), &format!("--max-size {size}"));
        assert_eq!(report["verdict"], verdict, "a row has period 3");
        assert_eq!(report["decidability"], "decidable");
    }
}

#[test]
fn degree_bound_4_makes_hml_tiling_undecidable() {
    let text = SINGLE_TILE.format_reduction(GridEncoding::Colours);
    let report = run_nonempty(&text, "--max-degree 4");
    assert_eq!(report["verdict"], "holds", "{report}");
    assert_eq!(report["fragment"], "HML");
    assert_eq!(report["decidability"], "undecidable");
    SINGLE_TILE.assert_tiled_by(&report, GridEncoding::Colours);
    assert_eq!(run_nonempty(&text, "")["decidability"], "decidable");
}

/// A sum of monomials, each a coefficient and the unknowns that it multiplies.
struct Polynomial(&'static [(i64, &'static [usize])]);

impl Polynomial {
    /// A one-layer network that accepts where the polynomial is 0. Unknown `i` is the number (for `sum`) or
    /// the share (for `mean`) of successors with the label `Li`.
    fn format_reduction(&self, aggregate: &str) -> String {
        let format_monomial = |&(coefficient, unknowns): &(i64, &[usize])| {
            if unknowns.is_empty() {
                return coefficient.to_string();
            }
            let leaves = (0..unknowns.len()).map(|leaf| format!("y{leaf}")).collect_vec();
            let edges = leaves.iter().map(|leaf| format!("E(x, {leaf})")).join(" and ");
            let labels = leaves.iter().zip(unknowns).map(|(leaf, i)| format!("L{i}({leaf})")).join(" * ");
            format!("{coefficient} * {aggregate} {} where {edges} {{ {labels} }}", leaves.join(", "))
        };
        let polynomial = self.0.iter().map(format_monomial).join(" + ");
        format!("relation E(src, dst) relation L0(id) relation L1(id) accept(x) = abs({polynomial}) <= 0")
    }

    /// The value of the polynomial at the successor counts of the witness in `report`.
    fn evaluate(&self, report: &Value) -> i64 {
        let leaves = get_successors(report, "E", get_root(report));
        let count = |i| leaves.iter().filter(|leaf| has_label(report, &format!("L{i}"), leaf)).count() as i64;
        self.0.iter().map(|(factor, unknowns)| factor * unknowns.iter().map(count).product::<i64>()).sum()
    }
}

/// a² = 9
const SQUARE_ROOT: Polynomial = Polynomial(&[(1, &[0, 0]), (-9, &[])]);

#[test]
fn a_witness_of_a_sum_model_solves_its_equation() {
    let sum_of_squares = Polynomial(&[(1, &[0, 0]), (1, &[1, 1]), (-13, &[])]);
    let cubic = Polynomial(&[(1, &[0, 0, 1]), (-1, &[1]), (-6, &[])]);
    for polynomial in [SQUARE_ROOT, sum_of_squares, cubic] {
        let report = run_nonempty(&polynomial.format_reduction("sum"), "");
        assert_eq!(report["verdict"], "holds", "{report}");
        assert_eq!(report["fragment"], "sum-DHN");
        assert_eq!(report["decidability"], "undecidable");
        assert_eq!(polynomial.evaluate(&report), 0, "{report}");
    }
}

#[test]
fn an_equation_with_no_solution_is_refuted() {
    let negative_square = Polynomial(&[(1, &[0, 0]), (1, &[])]);
    let even_is_odd = Polynomial(&[(2, &[0, 1]), (-7, &[])]);
    for polynomial in [negative_square, even_is_odd] {
        let report = run_nonempty(&polynomial.format_reduction("sum"), "");
        assert_eq!(report["verdict"], "fails", "{report}");
        assert_eq!(report["decidability"], "undecidable");
    }
}

#[test]
fn a_degree_bound_bounds_the_unknowns() {
    // A self-loop does not count towards the degree, so degree 2 allows three successors.
    for (degree, verdict) in [(1, "fails"), (2, "holds")] {
        let report = run_nonempty(&SQUARE_ROOT.format_reduction("sum"), &format!("--max-degree {degree}"));
        assert_eq!(report["verdict"], verdict, "{report}");
        assert_eq!(report["decidability"], "decidable");
    }
}

#[test]
fn a_linear_equation_is_decidable() {
    let coins = Polynomial(&[(3, &[0]), (5, &[1]), (-7, &[])]);
    let report = run_nonempty(&coins.format_reduction("sum"), "");
    assert_eq!(report["verdict"], "fails");
    assert_eq!(report["decidability"], "decidable");
}

#[test]
fn decidability_of_an_equation_over_means_is_open() {
    let a_third = Polynomial(&[(9, &[0, 0]), (-1, &[])]);
    let report = run_nonempty(&a_third.format_reduction("mean"), "");
    assert_eq!(report["verdict"], "holds", "{report}");
    assert_eq!(report["decidability"], "open");
    let leaves = get_successors(&report, "E", get_root(&report));
    assert_eq!(3 * leaves.iter().filter(|leaf| has_label(&report, "L0", leaf)).count(), leaves.len());
}
