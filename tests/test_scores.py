"""docs/scores.md says what benchmarks/scores.json holds."""

from benchmarks import score_tables
from benchmarks.scores import FEATURES, SUITE
from benchmarks.scoring import Row


def test_the_page_has_the_tables_of_the_stored_results():
    assert score_tables.PAGE.read_text() == score_tables.page(SUITE, FEATURES, score_tables.read_results())


def test_a_median_is_scaled_between_random_play_and_the_reference():
    rows = [Row("ppo", f"Task{i}-v0", 100, reference=30) for i in range(4)]
    seeds = [{str(n): {"score": x + n, "minutes": 1, "commit": "abc"} for n in (-5, 0, 9)} for x in (0, 10, 30, 70)]
    results = {row.name: {"random": -10, "seeds": own} for row, own in zip(rows, seeds, strict=True)}
    page = score_tables.page(rows, {"Some": rows[0]}, results)
    assert "| Task1-v0 |  | 100 | **10.0** | 5.0; 10.0; 19.0 | 30 | -10 | 0.50 | 1.0 | abc |" in page
    assert "| `ppo` | 4 | 0.75 | 0.25 |" in page
