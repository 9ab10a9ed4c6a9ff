"""Heads in recorded graphs: torch.compile, ONNX and CUDA graphs."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from stairwise._ordinal.methods import get_method, method_names
from stairwise._ordinal.methods.encoding import OwnEncoding
from stairwise.torch import OrdinalHead, StreamingKappa

LINKS = ["cumulative-link:link=probit", "cumulative-link:link=cloglog"]
SPECS = [*method_names(), *LINKS]
LEVELS = [5, 5, 2]
RANKS = torch.tensor([[0, 4, 1], [2, -1, 0], [4, 1, -1], [3, 3, 1]])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def step(head, features, ranks):
    outputs = head(features)
    loss = head.loss(outputs, ranks, row_weights=features[:, 0].abs())
    return loss, head.probabilities(outputs), head.predict(outputs)


def assert_compiles(compiled, head, rows=4, device="cpu"):
    features, ranks = torch.randn(rows, 3, device=device), RANKS[:rows].to(device)
    results = [run(head, features, ranks) for run in (compiled, step)]
    assert_close(*results, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(loss, list(head.parameters())) for loss, *_ in results]
    assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS)
def test_every_method_is_traced_as_one_graph(spec):
    head = OrdinalHead(3, [4, 4], spec, class_weights=[1, 2, 3, 4])
    features, ranks = torch.randn(4, 3), RANKS[:, :2].clamp(max=3)
    compiled = torch.compile(step, fullgraph=True, backend="eager")
    assert_close(compiled(head, features, ranks), step(head, features, ranks))


@pytest.mark.slow
def test_condor_compiles_with_the_default_backend_for_any_batch():
    head = OrdinalHead(3, LEVELS, threshold_weights=[[1, 2, 3, 4], [4, 3, 2, 1], [2]])
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for rows in (4, 3):
        assert_compiles(compiled, head, rows)


@pytest.mark.slow
def test_compiled_code_never_reuses_another_methods_table():
    compiled = torch.compile(step, fullgraph=True, backend="eager")
    own = [OwnEncoding("own", lambda k, p=p: np.arange(k) ** p, ("l1",)) for p in (1, 2)]
    for method in (get_method("gaussian"), get_method("gaussian:variance=3"), *own):
        assert_compiles(compiled, OrdinalHead(3, LEVELS, method))


class Answers(torch.nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, features):
        outputs = self.head(features)
        return torch.cat(self.head.probabilities(outputs), 1), self.head.predict(outputs)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["gaussian", "condor", "coral"])
def test_a_users_network_exports_to_onnx(spec):
    runtime = pytest.importorskip("onnxruntime")
    network = Answers(OrdinalHead(3, [5, 2], spec)).eval()
    features = torch.randn(32, 3) * torch.logspace(-1, 4, 32)[:, None]
    program = torch.onnx.export(network, (features[:4],), dynamic_shapes=[{0: "n"}], verbose=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    found = session.run(None, {"features": features.numpy()})
    assert_close(tuple(map(torch.tensor, found)), network(features), atol=1e-4, rtol=0)


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_on_a_gpu_agrees_with_float64_on_the_cpu(spec, dtype):
    head = OrdinalHead(3, LEVELS, spec).cuda()
    for scale in (1, 1e3):
        head.zero_grad()
        with torch.autocast("cuda", dtype):
            outputs = head(scale * torch.randn(4, 3, device="cuda"))
            loss, probabilities = head.loss(outputs, RANKS.cuda()), head.probabilities(outputs)
        exact = outputs.detach().cpu().double()
        assert loss.dtype == torch.float32
        assert loss.item() == pytest.approx(head.loss(exact, RANKS).item(), rel=1e-3, abs=1e-5)
        for found, expected in zip(probabilities, head.probabilities(exact), strict=True):
            assert_close(found.cpu().double(), expected, atol=1e-3, rtol=0)
        if scale == 1:
            loss.backward()
            assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("spec", SPECS)
def test_a_step_is_captured_in_a_cuda_graph(spec):
    weights = [list(range(1, count + 1)) for count in LEVELS]
    head, kappa = OrdinalHead(3, LEVELS, spec, class_weights=weights).cuda(), StreamingKappa(LEVELS)
    features, ranks = torch.randn(4, 3, device="cuda"), RANKS.cuda()

    def run():
        loss, _, predicted = step(head, features, ranks)
        kappa.update(predicted, ranks)
        return loss.detach(), predicted, torch.autograd.grad(loss, list(head.parameters()))

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        captured = run()
    features.normal_()
    ranks.copy_(RANKS.flip(0))
    graph.replay()
    assert_close(captured, run())


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("spec", ["condor", "coral", "beta"])
def test_heads_compile_on_a_gpu(spec):
    head = OrdinalHead(3, LEVELS, spec).cuda()
    assert_compiles(torch.compile(step, fullgraph=True), head, device="cuda")
