//! Decimal marks and Booleans in the table of a feature.

use itertools::Itertools;

use super::run_eval;
use crate::command::CommandRun;

fn run_on_numbers(delimiter: char, numbers: &str) -> CommandRun {
    let rows =
        numbers.split(' ').enumerate().map(|(id, number)| format!("{id}{delimiter}{number}\n")).join("");
    let model = "feature f(id) in [-1e6, 1e6] accept(x) = f(x) > 0";
    run_eval(model, &[("f.csv", format!("id{delimiter}value\n{rows}"))])
}

#[test]
fn unambiguous_numbers_are_parsed() {
    for (delimiter, numbers, expected) in [
        (';', "0,5 -12,25 1,5E+02", "0.5 -12.25 150.0"),
        (';', "1,200 3,5", "1.2 3.5"),
        (';', "1.200 0.5", "1.2 0.5"),
        (',', "1.125 950", "1.125 950.0"),
        (',', "\"0,5\"", "0.5"),
        ('\t', "1.200 12.500", "1.2 12.5"),
        (',', "True FALSE t f yes No", "1.0 0.0 1.0 0.0 1.0 0.0"),
    ] {
        let run = run_on_numbers(delimiter, numbers).assert_exit_code(0);
        assert_eq!(run.stdout.lines().skip(1).filter_map(|row| row.rsplit(',').next()).join(" "), expected);
    }
}

#[test]
fn a_possible_thousands_separator_is_rejected() {
    for (delimiter, numbers) in [
        (';', "1.200 950 12.500"),
        (';', "1.200"),
        (';', "1.200 3,5"),
        (';', "1,200 950"),
        ('\t', "1.200 950"),
        (',', "\"1,200\" 0.5"),
    ] {
        run_on_numbers(delimiter, numbers)
            .assert_input_error("row 2: the")
            .assert_input_error("a decimal mark or a thousands separator");
    }
    run_on_numbers(';', "1.234,5").assert_input_error("row 2: `1.234,5` in column `value` is not a number");
}
