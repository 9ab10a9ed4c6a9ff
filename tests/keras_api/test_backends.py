import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_keras_on(backend, tmp_path):
    """Keras fixes its backend on import, so each gets a process of its own."""
    for package in ("keras", backend):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
    tests = Path(__file__).with_name("on_backend.py")
    # JAX would spend longer optimising these small graphs than running them.
    quick_jax = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", tests, "-q", "--tb=short", "-p", "no:cacheprovider"],
        env=os.environ | quick_jax | {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_without_keras_the_error_gives_the_install_command():
    code = (
        "import sys; sys.modules['keras'] = None\n"
        "try: import stairwise.keras\n"
        "except ImportError as error: print(error)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[keras]"' in result.stdout
