import copy
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from stairwise._cases.splits import Fold
from stairwise._inputs.encoder import Source
from stairwise._inputs.image.input import ImageInput
from stairwise._inputs.image.values import ImageValues
from stairwise._learners import deadline, network_loop
from stairwise._learners.layers import Network, StackedHeads
from stairwise._learners.network_loop import Step
from stairwise._learners.optimization import make_optimizer, set_rate
from stairwise._learners.passes import apply
from stairwise._learners.precision import depthwise_in_float32, mixed_precision
from stairwise._options.recipe import NeckShape, Recipe
from stairwise._ordinal.methods import Layout, get_method
from stairwise.torch import OrdinalLoss

FOLD = Fold(np.arange(65), np.arange(65, 90))
RECIPE = Recipe(epochs=4, batch_size=16, lr=3e-3, weight_decay=0.01, schedule="cosine")
RANKS = (np.arange(90) % 3)[:, None]
CPU = torch.device("cpu")


def on_gpu(test):
    needs = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
    return pytest.mark.gpu(needs(test))


@pytest.fixture
def source():
    noise = torch.rand(90, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    images = (noise + torch.tensor(RANKS).view(-1, 1, 1, 1)) / 3
    return Source(90, lambda rows: (images[rows],))


@pytest.fixture
def network(tiny_backbone):
    images = ImageInput(size=32, channels=1, brightness=0.05)
    unread = ImageValues(paths=[""] * 65, keys=[], facts=np.empty(0), displays=[])
    backbone = images.backbone(tiny_backbone, unread, "finetune").encoder
    heads = StackedHeads(1, backbone.width, NeckShape(), Layout(get_method("coral"), (3,)))
    heads.initialise([0])
    return Network(backbone, None, heads)


def train(network, source, checkpoint, recipe=RECIPE, device=CPU, ranks=RANKS, **options):
    network = copy.deepcopy(network)
    options |= {"recipe": recipe, "seed": 0, "device": device, "checkpoint": checkpoint}
    return network, network_loop.train_networks([network], source, ranks, FOLD, **options)[0]


def interrupt_at(share):
    done = []

    def advance(amount):
        done.append(amount)
        if sum(done) > share:
            raise KeyboardInterrupt

    return advance


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_an_interrupted_training_goes_on_to_the_same_weights(network, source, tmp_path, optimizer):
    recipe = replace(RECIPE, optimizer=optimizer)
    whole, curve = train(network, source, tmp_path / "a", recipe)
    with pytest.raises(KeyboardInterrupt):
        train(network, source, tmp_path / "b", recipe, advance=interrupt_at(0.6))
    amounts = []
    resumed, resumed_curve = train(network, source, tmp_path / "b", recipe, advance=amounts.append)
    assert amounts[0] == 0.5
    assert resumed_curve == curve
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("patience", [None, 2])
def test_the_last_epoch_is_kept_unless_there_is_a_patience(
    network, source, tmp_path, patience, monkeypatch
):
    monkeypatch.setattr("stairwise._learners.precision.has_bfloat16", lambda device: False)
    ranks = np.concatenate([RANKS[:65], 2 - RANKS[65:]])
    recipe = replace(RECIPE, epochs=8, patience=patience)
    trained, curve = train(network, source, tmp_path / "a", recipe, ranks=ranks)
    losses = [point.val_loss for point in curve]
    outputs = apply(trained, source, FOLD.val, CPU)[0]
    loss = OrdinalLoss(3, "coral")(outputs, torch.tensor(ranks[65:])).item()
    assert min(losses) < losses[-1]
    assert loss == pytest.approx(min(losses) if patience else losses[-1], rel=1e-5)
    assert (len(curve) < 8) == bool(patience)


def test_heads_on_one_backbone_each_have_their_own_loss(network, source, tmp_path, monkeypatch):
    monkeypatch.setattr("stairwise._learners.precision.has_bfloat16", lambda device: False)
    heads = StackedHeads(
        1, network.backbone.width, NeckShape(), Layout(get_method("softmax"), (3,))
    )
    networks = [network, Network(network.backbone, None, heads)]
    options = {"recipe": RECIPE, "seed": 0, "device": CPU, "checkpoint": tmp_path / "a"}
    curves = network_loop.train_networks(networks, source, RANKS, FOLD, **options)
    for each, name, curve in zip(networks, ["coral", "softmax"], curves, strict=True):
        loss = OrdinalLoss(3, name)(apply(each, source, FOLD.val, CPU)[0], torch.tensor(RANKS[65:]))
        assert loss.item() == pytest.approx(curve[-1].val_loss, rel=1e-5)
        assert curve[-1].train_loss < curve[0].train_loss


def test_the_stem_keeps_its_weights(network, source, tmp_path):
    trained, _ = train(network, source, tmp_path / "a", replace(RECIPE, epochs=1, stem=0.1))
    pairs = list(zip(network.backbone.parameters(), trained.backbone.parameters(), strict=True))
    held = next(index for index, (old, new) in enumerate(pairs) if not old.equal(new))
    sizes = np.cumsum([old.numel() for old, _ in pairs])
    assert 0 < sizes[held - 1] <= 0.1 * sizes[-1] < sizes[held]


def test_a_late_training_skips_to_the_end_of_its_schedule(network, source, tmp_path):
    amounts = []
    _, curve = train(network, source, tmp_path / "a", end=0, advance=amounts.append)
    assert [(point.epoch, point.share) for point in curve] == [(1, 1), (4, 2 / 5)]
    assert sum(amounts) == pytest.approx(1)


@pytest.mark.parametrize(("is_mixed", "validations"), [(False, 4), (True, 8)])
def test_grading_is_taken_for_slower_than_validating_only_in_mixed_precision(
    network, source, tmp_path, monkeypatch, is_mixed, validations
):
    paces = []

    def pace(*arguments):
        paces.append(deadline.Pace(*arguments))
        return paces[-1]

    monkeypatch.setattr(network_loop, "Pace", pace)
    monkeypatch.setattr(network_loop, "has_bfloat16", lambda device: is_mixed)
    train(network, source, tmp_path / "a", replace(RECIPE, epochs=1), passes_after=100)
    assert paces[0].validations_after == validations


def test_wide_depthwise_convolutions_keep_their_float32_gradient():
    torch.manual_seed(0)
    wide, narrow = (torch.nn.Conv2d(8, 8, side, padding="same", groups=8) for side in (7, 3))
    maps = torch.randn(4, 8, 9, 9)
    (exact,) = torch.autograd.grad(wide(maps).sum(), wide.weight)
    with torch.autocast("cpu", torch.bfloat16):
        with depthwise_in_float32(torch.nn.Sequential(wide, narrow)):
            outputs = wide(maps)
            assert "forward" not in vars(narrow)
        assert not torch.equal(wide(maps), outputs)
    assert outputs.dtype == torch.bfloat16
    torch.testing.assert_close(torch.autograd.grad(outputs.sum(), wide.weight)[0], exact)
    with depthwise_in_float32(wide):
        assert wide(maps).dtype == torch.float32


def test_the_schedule_is_pytorchs_cosine():
    ours, theirs = (make_optimizer([torch.zeros(1)], RECIPE, CPU) for _ in range(2))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 10)
    for step in range(10):
        set_rate(ours, RECIPE, step / 10)
        assert ours.param_groups[0]["lr"] == pytest.approx(schedule.get_last_lr()[0])
        theirs.step()
        schedule.step()


@on_gpu
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_replayed_steps_equal_plain_ones(optimizer):
    device = torch.device("cuda")
    recipe = replace(RECIPE, optimizer=optimizer)
    replayed = torch.nn.Linear(8, 1, device=device)
    plain = copy.deepcopy(replayed)
    ours = make_optimizer(replayed.parameters(), recipe, device, capturable=True)
    theirs = make_optimizer(plain.parameters(), recipe, device)
    step = Step(lambda x: replayed(x).float().square().mean(), ours, device)
    for index, x in enumerate(torch.randn(12, 16, 8, device=device)):
        for each in (ours, theirs):
            set_rate(each, recipe, index / 12)
        step(x)
        with mixed_precision(device):
            loss = plain(x).float().square().mean()
        loss.backward()
        theirs.step()
        theirs.zero_grad()
    assert step.graph is not None
    torch.testing.assert_close(replayed.state_dict(), plain.state_dict(), rtol=0, atol=1e-4)


@on_gpu
def test_a_network_that_waits_for_the_host_is_not_recorded():
    device = torch.device("cuda")
    layer = torch.nn.Linear(8, 1, device=device)
    optimizer = make_optimizer(layer.parameters(), RECIPE, device, capturable=True)
    step = Step(lambda x: layer(x).float().mean() * x.max().item(), optimizer, device)
    for x in torch.rand(6, 4, 8, device=device):
        step(x)
    assert step.graph is None
    assert step.total.isfinite()


@on_gpu
def test_a_gpu_learns_resumes_and_never_waits_inside_an_epoch(
    network, source, tmp_path, monkeypatch
):
    device, recipe, fetch = (
        torch.device("cuda", 0),
        replace(RECIPE, epochs=12),
        network_loop.batches,
    )
    with pytest.raises(KeyboardInterrupt):
        train(network, source, tmp_path / "a", recipe, device, advance=interrupt_at(0.4))
    epochs = []

    def watched(*arguments):
        epochs.append(None)
        # The first epoch records the graph, which waits once.
        torch.cuda.set_sync_debug_mode("error" if len(epochs) > 1 else "default")
        try:
            yield from fetch(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(network_loop, "batches", watched)
    _, curve = train(network, source, tmp_path / "a", recipe, device)
    assert len(epochs) == 8
    assert curve[-1].train_loss < 0.7 * curve[0].train_loss


def test_warming_up_scales_the_schedule_linearly():
    optimizer, rates = make_optimizer([torch.zeros(1)], RECIPE, CPU), []
    for done in (0, 0.05, 0.1, 0.2, 0.9):
        set_rate(optimizer, replace(RECIPE, schedule="constant", warmup=0.2), done)
        rates.append(optimizer.param_groups[0]["lr"] / RECIPE.lr)
    assert rates == pytest.approx([0, 0.25, 0.5, 1, 1])


def test_averaged_weights_follow_every_step_and_survive_a_stop(network, source, tmp_path):
    recipe = replace(RECIPE, epochs=2, averaging=0.4)  # Four of the ten steps.
    plain = copy.deepcopy(network)
    expected = plain.heads.weights[0].detach().clone()

    def follow(amount):
        if amount:
            expected.lerp_(plain.heads.weights[0].detach(), 1 / 4)

    options = {"seed": 0, "device": CPU, "checkpoint": tmp_path / "a", "advance": follow}
    network_loop.train_networks(
        [plain], source, RANKS, FOLD, recipe=replace(recipe, averaging=0), **options
    )
    with pytest.raises(KeyboardInterrupt):
        train(network, source, tmp_path / "b", recipe, advance=interrupt_at(0.65))
    averaged, _ = train(network, source, tmp_path / "b", recipe)
    torch.testing.assert_close(averaged.heads.weights[0], expected)


def test_a_restored_checkpoint_keeps_no_tensor_of_its_file(network, source, tmp_path, monkeypatch):
    train(network, source, tmp_path / "a", replace(RECIPE, epochs=1, patience=2))
    mapped, read = [], network_loop.read_tensors

    def watched(*arguments):
        tensors = read(*arguments)
        mapped.extend(weakref.ref(tensor) for tensor in tensors.values())
        return tensors

    monkeypatch.setattr(network_loop, "read_tensors", watched)
    optimizer = make_optimizer(network.parameters(), RECIPE, CPU)
    state = network_loop._Checkpoint(network, network, optimizer)
    state.restore(tmp_path / "a")
    assert state.best
    assert all(reference() is None for reference in mapped)


@pytest.mark.parametrize("has_triton", [True, False])
def test_a_long_training_is_compiled_only_with_triton(network, monkeypatch, has_triton):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: object() if has_triton else None)
    assert network_loop.should_compile(network, 10**6, torch.device("cuda")) == has_triton
