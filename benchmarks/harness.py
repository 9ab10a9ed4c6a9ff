"""What the benchmarks of whole studies share: running the command, and printing ratios."""

import argparse
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import psutil
import torch


def hardware():
    processor = platform.processor() or platform.machine()
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{processor}, {os.cpu_count()} cores{gpu}, PyTorch {torch.__version__}"


def knee_folder(description):
    """Read the data folder from the command line, and end the script if knee-kl is absent."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds knee-kl")
    folder = parser.parse_args().data / "knee-kl"
    if not folder.is_dir():
        print(f"Skipped: {folder} is absent.")
        sys.exit()
    return folder


def command(*words, threads=None):
    """Run `stairwise`. Return its seconds, start-up included, and its peak memory in GB.

    The memory leaves out mapped files, which the system can drop at will.
    """
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    began, peak = time.perf_counter(), 0
    arguments = [sys.executable, "-m", "stairwise", *map(str, words)]
    with psutil.Popen(arguments, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"stairwise {words[0]} failed")
    return time.perf_counter() - began, peak / 1e9


def in_own_process(function, *arguments, **variables):
    """Call a function with huge pages, as stairwise has them, and these environment variables."""
    environment = {"THP_MEM_ALLOC_ENABLE": "1"} | variables
    with patch.dict(os.environ, environment), multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def ratio(work, ours, beside, theirs, unit, aim):
    print(f"{work}: {ours:,.1f} {unit}; {beside}: {theirs:,.1f}; ratio {ours / theirs:.2f} ({aim})")


def phantom_options(sheet: Path, findings):
    levels = "--levels=None,(+),+,++,+++"
    return [sheet, "--image=image", f"--target={','.join(findings)}", levels, "--group=patient"]
