"""Round trips on the corpus: each model into logic, and each rule into a network.

Every result is checked with `equivalent`, and the figures are printed as Markdown tables.
The size of a formula is its number of words and operators. The exit status is 2 if a
translation is refused, is not proved, or exceeds its limit in `MAX_SIZE_RATIOS`.
"""

import argparse
import re
import tempfile
from pathlib import Path

from measure import BenchmarkError, print_header, print_row, run_command, run_main

# The trained models of one or two layers of edge patterns, and the two with larger
# patterns that translate as quickly.
MODELS = re.compile(r"(max|sum|mean)[12]-(edges|count|majority|bank)-w\d+")
# For some models, the maximum ratio of the translation's size to the rule's.
MAX_SIZE_RATIOS = {"max2-edges-w16": 3}


def get_aggregate(file: Path) -> str:
    return re.split(r"\d", file.name)[0]


def get_scope_flags(file: Path) -> list[str]:
    return [] if get_aggregate(file) == "max" else ["--max-degree", "4"]


def count_tokens(file: Path) -> int:
    text = re.sub(r"(?m)^(#|import |entity |relation ).*", "", file.read_text())
    return len(re.findall(r"\w+|[<>=!]+", text))


def measure_translation(binary: Path, model: Path, result: Path) -> None:
    translation_run = run_command(
        [binary, "translate", model, "--to", "logic", *get_scope_flags(model)], result
    )
    proof_run = run_command(
        [binary, "equivalent", model, result, *get_scope_flags(model)]
    )
    rule = model.with_name(model.stem.rpartition("-")[0] + ".rule.dhn")
    sizes = [count_tokens(result), count_tokens(rule)]
    seconds = [f"{step.seconds:.2f}" for step in (translation_run, proof_run)]
    print_row(model.stem, *map(str, sizes), *seconds)
    if (
        model.stem in MAX_SIZE_RATIOS
        and sizes[0] > MAX_SIZE_RATIOS[model.stem] * sizes[1]
    ):
        raise BenchmarkError(
            f"the translation of {model.name} has {sizes[0]} tokens, over {MAX_SIZE_RATIOS[model.stem]} times the rule's {sizes[1]}"
        )


def measure_compilation(binary: Path, rule: Path, result: Path) -> None:
    translation_run = run_command(
        [binary, "compile", rule, "--agg", get_aggregate(rule)], result
    )
    proof_run = run_command(
        [binary, "equivalent", rule, result, *get_scope_flags(rule)]
    )
    print_row(rule.name, f"{translation_run.seconds:.2f}", f"{proof_run.seconds:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the directory that holds corpus/")
    parser.add_argument("binary", type=Path, help="a release build of dhncheck")
    parser.add_argument("--only", default="", help="a regular expression on file names")
    options = parser.parse_args()
    directory = options.shared / "corpus" / "trained"
    files = sorted(
        f for f in directory.glob("*.dhn") if re.search(options.only, f.name)
    )
    models = [file for file in files if MODELS.fullmatch(file.stem)]
    rules = [file for file in files if file.name.endswith(".rule.dhn")]
    if not models and not rules:
        raise BenchmarkError(f"no model or rule in {directory} matches the selection")

    with tempfile.TemporaryDirectory() as temporary_directory:
        result = Path(temporary_directory) / "result.dhn"
        print_header(["Model"], ["Size", "Rule's size", "Translate (s)", "Prove (s)"])
        for model in models:
            measure_translation(options.binary, model, result)
        print_header(["Rule"], ["Compile (s)", "Prove (s)"])
        for rule in rules:
            measure_compilation(options.binary, rule, result)


if __name__ == "__main__":
    run_main(main)
