"""Reports and witness drawings, checked in a browser, Graphviz and an XML parser."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from conftest import ROOT
from selenium import webdriver
from selenium.webdriver.common.by import By

MARKUP_NAME = '<img src=x onerror="alert(1)"> & ]]> \\N'
MODEL = """
    relation E(a, b) irreflexive
    relation Likes(a, b) symmetric irreflexive
    relation Deal(a, b, c)
    relation Self(a, b)
    relation P(id)
    feature age(id) in [0, 120]
    accept(x) = Self(x, x) and age(x) > 30 and not P(x) and exists y, z, w {
        E(x, y) and E(y, x) and E(x, z) and Likes(y, z) and Deal(y, z, w) and P(w) and not P(y) and not P(z)
    }
"""
MANIFEST = f"""
    [[check]]
    name = "true"
    nonempty = "model.dhn"
    max-degree = 5
    [[check]]
    name = {json.dumps(MARKUP_NAME + chr(1))}
    empty = "model.dhn"
    [[check]]
    name = "unknown"
    empty = "infinite.dhn"
    engine = "chase"
    [[check]]
    name = "error"
    empty = "<b>.dhn"
"""
INFINITE_ONLY_MODEL = """
    relation Less(a, b) irreflexive
    assume forall x, y, z where Less(x, y) and Less(y, z) { Less(x, z) }
    assume forall x { exists y { Less(x, y) } }
    accept(x) = true
"""


def run_dhncheck(*arguments):
    command = [os.environ["DHNCHECK"], *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


@pytest.fixture(autouse=True)
def input_files(working_directory):
    Path("model.dhn").write_text(MODEL)
    Path("infinite.dhn").write_text(INFINITE_ONLY_MODEL)
    Path("dhncheck.toml").write_text(MANIFEST)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    if chromium := shutil.which("chromium"):
        options.binary_location = chromium
    for flag in (
        "headless",
        "disable-gpu",
        "disable-quic",
        "disable-background-networking",
        "disable-component-update",
        *(["no-sandbox"] if os.geteuid() == 0 else []),
    ):
        options.add_argument(f"--{flag}")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def report_page(browser):
    run_dhncheck("check", "--html", "report.html")
    browser.set_window_size(1100, 900)
    browser.get(Path("report.html").resolve().as_uri())
    return browser


def test_json_report_matches_the_schema():
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    summary = json.loads(run_dhncheck("check", "--json"))
    jsonschema.validate(summary, schema)
    jsonschema.validate(
        json.loads(run_dhncheck("empty", "model.dhn", "--json")), schema
    )
    summary["checks"][0]["verdict"] = "fine"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(summary, schema)


def test_junit_passes_only_checks_that_hold():
    run_dhncheck("check", "--junit", "junit.xml")
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert [case[0].tag for case in suite] == [
        "system-out",
        "failure",
        "error",
        "error",
    ]
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == [
        "4",
        "1",
        "2",
    ]
    assert suite[1].get("name").startswith(MARKUP_NAME)


def test_names_are_escaped_in_graphviz_and_svg():
    name = MARKUP_NAME.replace('"', "")[:8] + ' & "\\N">'
    Path("odd.dhn").write_text(f"relation `{name}`(a, b) accept(x) = `{name}`(x, x)")
    run_dhncheck("empty", "odd.dhn", "--witness", "w.dot", "--witness", "w.svg")
    graphviz_svg = subprocess.check_output(["dot", "-Tsvg", "w.dot"])
    for svg in (graphviz_svg, Path("w.svg").read_bytes()):
        assert name in ElementTree.fromstring(svg).itertext()


def test_page_shows_each_verdict_and_its_scope(report_page):
    cards = report_page.find_elements(By.CSS_SELECTOR, "details.check")
    badges = [card.find_element(By.CLASS_NAME, "badge").text for card in cards]
    assert badges == ["error", "fails", "unknown", "holds"]
    assert MARKUP_NAME in cards[1].text
    assert "degree at most 5" in cards[3].text
    assert "accepts a value" not in cards[3].text
    cards[3].find_element(By.TAG_NAME, "summary").click()
    assert "accepts a value" in cards[3].text


def test_page_is_self_contained(report_page):
    assert not report_page.find_elements(
        By.CSS_SELECTOR, "script, img, link, [src], [href]"
    )
    assert (
        report_page.execute_script("return performance.getEntriesByType('resource')")
        == []
    )


def test_drawing_elements_are_disjoint_and_inside_the_svg(report_page):
    def get_bounding_box(element):
        x, y, width, height = (
            element.rect[key] for key in ("x", "y", "width", "height")
        )
        return x, y, x + width, y + height

    svg = report_page.find_element(By.TAG_NAME, "svg")
    assert len(svg.find_elements(By.CSS_SELECTOR, ".root.decisive")) == 1
    bounding_boxes = [
        get_bounding_box(part)
        for part in svg.find_elements(By.CSS_SELECTOR, ".node, :scope > text")
    ]
    assert len(bounding_boxes) >= 10
    left, top, right, bottom = get_bounding_box(svg)
    for a in bounding_boxes:
        assert left <= a[0] and top <= a[1] and a[2] <= right and a[3] <= bottom
    for a, b in itertools.combinations(bounding_boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_page_does_not_overflow_a_narrow_viewport(report_page):
    report_page.set_window_size(400, 800)
    root = "document.documentElement"
    assert report_page.execute_script(
        f"return {root}.scrollWidth <= {root}.clientWidth"
    )
