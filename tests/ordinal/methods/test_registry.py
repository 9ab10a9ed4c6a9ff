import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods import (
    Method,
    expand_methods,
    get_method,
    method_from_json,
    method_names,
    method_to_json,
    register_encoding,
    register_method,
    registry,
)
from stairwise.torch import OrdinalHead, OrdinalLoss


def through_json(method, num_levels):
    return method_from_json(json.loads(json.dumps(method_to_json(method, num_levels))))


def test_a_spec_is_canonical():
    assert get_method(" gaussian : variance = 2.0").spec == "gaussian:variance=2"
    assert get_method("gaussian:variance=1").spec == "gaussian"
    assert get_method("sord:power=2", alpha=0.25).spec == "sord:alpha=0.25:power=2"


def test_groups_expand_and_duplicates_drop():
    names = [m.spec for m in expand_methods(["condor", "paper", "gaussian:variance=1", "condor"])]
    assert names == ["condor", *registry.PAPER]
    assert [method.name for method in expand_methods(["all"])] == list(method_names())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("condr", "Did you mean 'condor'"),
        ("gaussian:varience=2", "Did you mean 'variance'"),
        ("gaussian:2", "name:setting=value"),
        ("gaussian:variance=wide", "must be a number"),
        ("gaussian:variance=0", "above 0"),
        ("gaussian:variance=nan", "above 0"),
        ("condor:link=logit", "has no settings"),
        ("cumulative-link:link=cauchy", "logit, probit or cloglog"),
        ("triangular:alpha=0.3", "at most 2/9"),
        ("beta:eta=2", "from 0 to 1"),
    ],
)
def test_a_wrong_spec_is_explained(spec, message):
    with pytest.raises(StairwiseError, match=message):
        get_method(spec)


def test_every_method_survives_json():
    for method in expand_methods(["all", "cumulative-link:link=probit", "gaussian:variance=0.1"]):
        assert through_json(method, [5]) == method


@pytest.mark.parametrize("saved", [{}, [], {"name": "condor"}, {"name": "x", "tables": []}])
def test_damaged_json_is_refused(saved):
    with pytest.raises(StairwiseError, match="damaged"):
        method_from_json(saved)


def test_a_users_encoding_is_saved_with_its_tables():
    register_encoding("ramp", lambda k: np.tri(k) * 2, decoders=["dot", "l1"])
    method = get_method("ramp")
    assert "ramp" in [m.name for m in expand_methods(["all"])]
    assert OrdinalLoss(3, "ramp").predict(torch.tensor([[1.0, 1, 0]])).tolist() == [1]
    del registry._METHODS["ramp"]
    loaded = through_json(method, [3, 5])
    assert (loaded.spec, loaded.paper_decoders) == ("ramp", ("dot", "l1"))
    np.testing.assert_array_equal(loaded.table(5), method.table(5))


def test_an_encoding_registered_again_replaces_the_first():
    for top in (3.0, 7.0):
        register_encoding("dose", [0, 1, top])
        assert OrdinalLoss(3, "dose")(torch.zeros(1, 1), torch.tensor([2])) == top**2
    with pytest.raises(StairwiseError, match="3 rows, but the scale has 5 levels"):
        OrdinalLoss(5, "dose")


@pytest.mark.parametrize(
    ("name", "table", "decoders", "message"),
    [
        ("condor", [0, 1], ["l1"], "taken"),
        ("all", [0, 1], ["l1"], "taken"),
        ("a,b", [0, 1], ["l1"], "needs a name"),
        ("mine", [[0, 1], [1]], ["l1"], "same length"),
        ("mine", [0, np.nan], ["l1"], "finite"),
        ("mine", [0, 1, 1], ["l1"], "same row"),
        ("mine", [[0, 0], [1, 1]], ["dot"], "row of zeros"),
        ("mine", [[1, 1], [2, 2]], ["dot"], "same way"),
        ("mine", [[0, 1], [1, 0]], ["argmax"], "largest entry"),
        ("mine", [0, 1], ["l2"], "Choose one or more"),
    ],
)
def test_a_faulty_encoding_is_refused(name, table, decoders, message):
    with pytest.raises(StairwiseError, match=message):
        register_encoding(name, table, decoders=decoders)


def test_a_users_method_needs_one_formula():
    @register_method
    @dataclass(frozen=True)
    class Tempered(Method):
        name = "tempered"
        temperature: float = 2.0

        def log_probabilities(self, ops, outputs, num_levels):
            return ops.log_softmax(outputs / self.temperature)

    head = OrdinalHead(3, 4, "tempered:temperature=4")
    outputs, ranks = head(torch.randn(5, 3)), torch.tensor([0, 1, 2, 3, -1])
    expected = torch.nn.functional.cross_entropy(outputs / 4, ranks, ignore_index=-1)
    torch.testing.assert_close(head.loss(outputs, ranks), expected)
    assert through_json(Tempered(4.0), [4]) == Tempered(4.0)
    del registry._METHODS["tempered"]
    with pytest.raises(StairwiseError, match="run its register_method first"):
        through_json(Tempered(), [4])


def test_an_unfinished_method_is_refused():
    class Unfinished(Method):
        name = "unfinished"

    with pytest.raises(StairwiseError, match="must define log_probabilities"):
        register_method(Unfinished)


def test_methods_load_no_framework():
    check = (
        "import sys, stairwise._ordinal.methods\n"
        "sys.exit(bool({'torch', 'keras'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_manual_lists_every_method_with_its_settings_and_default_decoder():
    page = (Path(__file__).parents[3] / "docs" / "methods.md").read_text(encoding="utf-8")
    table = page.split("## All methods")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `([\w-]+)` \|(.*)", table, re.MULTILINE))
    built_in = [m for m in expand_methods(["all"]) if ".families." in type(m).__module__]
    assert rows.keys() == {method.name for method in built_in}
    for method in built_in:
        assert f"| `{method.default_decoder}`" in rows[method.name]
        for key, value in method.settings.items():
            assert f"`{key}={str(value).removesuffix('.0')}`" in rows[method.name]
