"""The script that runs the commands of the results page again."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = runpy.run_path(ROOT / "scripts" / "rebuild_results.py")
PAGE = """# Results

## Sum

```py
print(sum(map(int, open("data/numbers.txt"))))
```

The sum was 4.

## Fault

```console
stairwise score "data/not there.csv"
```
"""


@pytest.fixture
def rebuild(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    (tmp_path / "sets").mkdir()
    (tmp_path / "sets" / "numbers.txt").write_text("2\n3\n")

    def run(*wanted):
        SCRIPT["rebuild"](tmp_path / "page.md", tmp_path / "sets", tmp_path / "out", wanted)
        return (tmp_path / "out" / "results.md").read_text()

    return run


def test_fresh_output_stands_between_a_command_and_its_figures(rebuild):
    page = rebuild("Sum")
    assert page.index("print(") < page.index("```text\n5\nExit status 0") < page.index("was 4")
    assert "Fault" not in page


def test_a_failed_command_is_shown_and_an_unknown_section_refused(rebuild):
    assert "Exit status 2" in rebuild("Fault")
    with pytest.raises(SystemExit, match="Choose from: Results; Sum; Fault"):
        rebuild("Total")


def test_every_command_of_the_real_page_names_a_script_that_exists():
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    blocks = SCRIPT["BLOCK"].findall(page)
    starts = {each[1] for block in blocks for each in SCRIPT["commands"](*block)} - {"-m", "-c"}
    assert starts
    assert [start for start in starts if not Path(start).is_file()] == []
