"""Run the commands of the results page again, and write the page with their fresh output.

    python scripts/rebuild_results.py DATA OUT [--section Tables ...]

OUT/results.md is the page, with each command's output and time below it and so above the table
that quotes it. The sentences about the figures are left for you to revise. The whole page takes
many hours on two cores, and a study that is already in OUT is resumed.
"""

import argparse
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(console|py)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
SECTION_START = re.compile(r"^(?=## )", re.MULTILINE)


def commands(language, code):
    """Turn a block into commands for this interpreter, with scripts found in the repository."""
    if language == "py":
        return [[sys.executable, "-c", code]]
    return [
        [sys.executable, str(ROOT / words[0]), *words[1:]]
        if program == "python"
        else [sys.executable, "-m", program, *words]
        for program, *words in map(shlex.split, code.splitlines())
    ]


def with_output(block, folder):
    text = block[0]
    for command in commands(block[1], block[2]):
        print(shlex.join(command), flush=True)
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        status = f"Exit status {done.returncode} after {time.perf_counter() - began:.0f} s."
        output = done.stdout + done.stderr if done.returncode else done.stdout
        text += f"\n```text\n{output}{status}\n```\n"
    return text


def rebuild(page, data, out, wanted=()):
    """Write the sections with the `wanted` titles, or all of them, to `out`/results.md."""
    sections = SECTION_START.split(page.read_text(encoding="utf-8"))
    by_title = {section.splitlines()[0].lstrip("# "): section for section in sections}
    if unknown := set(wanted) - by_title.keys():
        sys.exit(f"There is no section {min(unknown)!r}. Choose from: {'; '.join(by_title)}.")
    out.mkdir(parents=True, exist_ok=True)
    if not (out / "data").exists():
        (out / "data").symlink_to(data.resolve(), target_is_directory=True)
    with (out / "results.md").open("w", encoding="utf-8") as rebuilt:
        for title in wanted or by_title:
            rebuilt.write(BLOCK.sub(lambda block: with_output(block, out), by_title[title]))
            rebuilt.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("out", type=Path, help="a folder for the studies and the page")
    parser.add_argument("--section", nargs="+", default=(), help="titles of the page's sections")
    options = parser.parse_args()
    rebuild(ROOT / "docs" / "results.md", options.data, options.out, options.section)
