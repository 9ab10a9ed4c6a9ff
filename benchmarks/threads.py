"""A study of a synthetic table beside four busy loops: the default threads against one thread."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command, hardware, ratio

BUSY_LOOPS = 4


def write_sheet(path, rows):
    rng = np.random.default_rng(0)
    age, creatinine = rng.normal(size=(2, rows))
    grade = np.digitize(age + creatinine + rng.normal(size=rows), [-1, 0, 1])
    site = rng.choice(["north", "south"], rows)
    columns = {"age": age, "creatinine": creatinine, "site": site, "grade": grade}
    pd.DataFrame(columns | {"patient": np.arange(rows) // 2}).to_csv(path, index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--quick", action="store_true", help="Fit one method, with no report.")
    options = parser.parse_args()
    for name in ("OMP_NUM_THREADS", "OMP_WAIT_POLICY"):
        os.environ.pop(name, None)
    study = ["fit"] if options.quick else ["compare", "--methods=condor,softmax"]
    study += ["--features=rest", "--target=grade", "--group=patient", "--device=cpu"]
    with tempfile.TemporaryDirectory() as scratch:
        sheet = Path(scratch, "labels.csv")
        write_sheet(sheet, options.rows)
        busy = [sys.executable, "-c", "while True: pass"]
        loops = [subprocess.Popen(busy) for _ in range(BUSY_LOOPS)]
        try:
            default, single = (
                command(*study, sheet, f"--out={scratch}/{threads}", threads=threads)[0]
                for threads in (None, 1)
            )
        finally:
            for loop in loops:
                loop.kill()
                loop.wait()
    print(hardware())
    ratio("Default threads under load", default, "one thread", single, "s", "at most 1.3")


if __name__ == "__main__":
    main()
