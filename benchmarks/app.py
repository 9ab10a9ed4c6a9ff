"""Time the app's reading room in Chromium, from a key press until the next case is drawn.

It compares a folder of 50,000 synthetic images with one of 500, and then grades while a study
fine-tunes ResNet-18 on the same cores. Another reader has already graded every case.
"""

import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import hardware, ratio
from PIL import Image

from stairwise._learners.finetune import FineTuner

SMALL, LARGE, SIDE, LEVELS = 500, 50_000, 224, 3
ROUNDS, WARM_UP = 60, 5
# A reader looks at a case for longer than this.
PAUSE_MILLISECONDS = 100
GRADE = """pause => new Promise((resolve) => setTimeout(() => {
    const room = document.getElementById("room");
    const shown = room.dataset.case, began = performance.now();
    const observer = new MutationObserver(() => {
        if (room.dataset.case === shown) return;
        observer.disconnect();
        requestAnimationFrame(() => resolve(performance.now() - began));
    });
    observer.observe(room, {attributes: true});
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "1", bubbles: true}));
}, pause))"""


def write_images(folder, count):
    """Write a subfolder for each level. Beyond the first few, files are links, to save disk."""
    rng, paths = np.random.default_rng(0), []
    for case in range(count):
        paths.append(path := folder / str(case % LEVELS) / f"{case}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        if case < SMALL:
            pixels = rng.integers(60, size=(SIDE, SIDE)) + 60 * (case % LEVELS)
            Image.fromarray(pixels.astype(np.uint8)).save(path, compress_level=1)
        else:
            path.hardlink_to(paths[case % SMALL])
    return [path.relative_to(folder).as_posix() for path in paths]


def post(page, path, **fields):
    values = {name: [value] for name, value in fields.items()}
    page.evaluate("([path, values]) => ask(path, values)", [path, values])


@contextmanager
def reading_room(browser, folder, count):
    names = write_images(folder, count)
    command = [sys.executable, "-m", "stairwise", "app", folder, "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as app:
        try:
            link, page = re.search(r"http\S+", app.stderr.readline())[0], browser.new_page()
            page.set_default_timeout(600_000)
            page.goto(link)
            began, scale = time.perf_counter(), "\n".join(map(str, range(LEVELS)))
            roles = {"column": "image", "role": "image", "patients": "none"}
            post(page, "/data/describe", source=".", target="grade", levels=scale, **roles)
            print(f"{count:,} images are ready to grade in {time.perf_counter() - began:.1f} s.")
            with closing(sqlite3.connect(folder / "stairwise-app/readings.sqlite")) as store, store:
                row = "INSERT INTO readings VALUES (NULL, '', 'A', 'first', ?, 'grade', ?)"
                store.executemany(row, [(name, name[0]) for name in names])
            page.goto(link.replace("/?", "/grading/room?reader=B&worklist=all&"))
            page.wait_for_selector("#room[data-state=ready]")
            yield page
        finally:
            app.terminate()


def grade(*pages):
    """Give each page's milliseconds per case. They take turns, so that noise hits all alike."""
    rounds = range(WARM_UP + ROUNDS)
    times = [[page.evaluate(GRADE, PAUSE_MILLISECONDS) for page in pages] for _ in rounds]
    return np.transpose(times[WARM_UP:])


def wait_for_study(page, condition):
    while not condition(job := page.evaluate("ask('/job?name=study-a').then(r => r.json())")):
        if not job["isRunning"]:
            raise SystemExit("The study ended too early.")
        time.sleep(0.5)


def main():
    from playwright.sync_api import sync_playwright

    print(hardware())
    with TemporaryDirectory() as name, sync_playwright() as playwright, ExitStack() as stack:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        small, large = (
            stack.enter_context(reading_room(browser, Path(name, str(count)), count))
            for count in (SMALL, LARGE)
        )
        idle, among_many = grade(small, large)
        choices = {"mode": "finetune", "backbone": "resnet18", "size": "128", "test": "0.2"}
        post(small, "/study/start", name="a", **choices)
        try:
            wait_for_study(small, lambda job: f">{FineTuner.task}<" in job["html"])
            (busy,) = grade(small)
            wait_for_study(small, lambda job: job["isRunning"])
        finally:
            post(small, "/job/stop", job="study-a")
        wait_for_study(small, lambda job: not job["isRunning"])
    median, few = statistics.median, f"of {SMALL} images"
    ratio(f"Next case of {LARGE:,}", median(among_many), few, median(idle), "ms", "aim: about 1")
    ratio("Next case beside a study", median(busy), "alone", median(idle), "ms", "aim: at most 3")
    slow_busy, slow_idle = (np.quantile(each, 0.95) for each in (busy, idle))
    ratio("Its 95th percentile", slow_busy, "alone", slow_idle, "ms", "aim: under 250 ms")


if __name__ == "__main__":
    main()
