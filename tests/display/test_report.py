"""The report."""

import re

import mutan_jax
from tests.display.conftest import MARKUP


def test_a_report_compares_runs_in_one_file(run, copy_of, mutan, tmp_path):
    other = copy_of(run).rename(tmp_path / MARKUP)
    (other / "run.json").write_text((run / "run.json").read_text().replace('"seed": 0', '"seed": 5'))
    mutan("report", run, other, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    rows = [re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>")]
    assert ["All questions (15)", "93.3", "93.3"] in rows
    assert ["Answer: other (8)", "87.5", "87.5"] in rows
    assert ["seed", "0", "5"] in rows
    assert not any("batch_size" in row for row in rows)
    assert "Expected: striped" in page
    assert (page.count("data:image/jpeg"), page.count("data:image/svg")) == (2 * (6 + 1), 2)
    assert "<img src=x" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_a_report_of_a_matcher_has_its_recall(matcher_run, tmp_path):
    mutan_jax.report(matcher_run, out=tmp_path / "report.html", split="test")
    page, expected = (tmp_path / "report.html").read_text(), mutan_jax.evaluate(matcher_run, split="test")
    assert (
        re.search(r"Image retrieval, R@1 in %</td>\s*<td>(.*?)<", page)[1] == f"{expected['image_retrieval']['r1']:.1f}"
    )
    assert "Ranked 1 of 6" in page


def test_a_report_accounts_for_every_type_and_shows_a_partial_score_as_such(run, tmp_path, monkeypatch):
    monkeypatch.setattr("mutan_jax.tasks.vqa.run._TYPES_SHOWN", 1)
    monkeypatch.setattr("mutan_jax.tasks.vqa.run.likeliest_answers", lambda _, questions: ["unsure"] * len(questions))
    mutan_jax.report(run, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "The other 1 of 2 types (7)" in page
    assert "unsure (scores 30 of 100)" in page
