import itertools
import time

import keras
import numpy as np
import pytest

from tests.networks import exact_heads, random_model
from tests.tiny import random_batch, tiny_model
from tfkd.darknet.weights import weights_bytes
from tfkd.data.batches import Batches
from tfkd.data.read import read_dataset
from tfkd.errors import UserError
from tfkd.model.yolo_net import YoloNet
from tfkd.optimization.pruning import MagnitudePruning
from tfkd.slimming import cut_by_ratio, faded_ratio, select_by_ratio
from tfkd.training.checkpoint import Checkpoint, training_state
from tfkd.training.feeding import fed_safely
from tfkd.training.optimizers import ConvMuon, make_optimizer, orthogonalize
from tfkd.training.pace import seconds_per_step
from tfkd.training.schedule import Schedule, learning_rate
from tfkd.training.settings import Training
from tfkd.training.sparsity import FadeOut, PullScales
from tfkd.training.trainer import Trainer


def compiled(model, optimizer=None):
    trainer = Trainer(YoloNet(model))
    trainer.compile(optimizer or make_optimizer(Training()))
    return trainer


def repeat(trainer, batch, epochs, steps, callbacks=()):
    stream = (batch for _ in itertools.count())
    return trainer.fit(
        stream, epochs=epochs, steps_per_epoch=steps, callbacks=list(callbacks), shuffle=False, verbose=0
    )


def stored(trainer):
    return weights_bytes(trainer.net.network, trainer.net.to_darknet().weights)


@pytest.mark.parametrize("seed", range(3))
def test_a_frozen_network_computes_the_same(seed):
    model = random_model(seed)
    net, images = YoloNet(model), random_batch(model)[0]
    net.trainable = False
    for found, exact in zip(net(images), exact_heads(model, images), strict=True):
        np.testing.assert_allclose(found, exact, atol=1e-3 * np.abs(exact).max())


def test_frozen_layers_are_neither_trained_nor_pruned():
    model = tiny_model()
    trainer = Trainer(net := YoloNet(model))
    before = [layer.get_weights() for layer in net.convolutions.values()]
    net.freeze(2)
    trainer.compile(make_optimizer(Training()))
    repeat(trainer, random_batch(model), 1, 6, [MagnitudePruning(net, 0.5)])
    after = [layer.get_weights() for layer in net.convolutions.values()]
    assert [all(map(np.array_equal, *pair)) for pair in zip(before, after, strict=True)] == [True, True, False, False]
    assert (after[2][0] == 0).mean() == 0.5
    with pytest.raises(UserError, match="at most 3"):
        net.freeze(4)


def test_plain_fit_trains_every_kind_of_layer_and_the_network_survives_saving(tmp_path):
    model = random_model(3)
    trainer, batch = compiled(model, keras.optimizers.Adam(3e-3)), random_batch(model)
    history = repeat(trainer, batch, 3, 10, [keras.callbacks.ModelCheckpoint(tmp_path / "x.keras")]).history
    assert history["loss"][-1] < 0.8 * history["loss"][0]
    assert history["loss"][-1] == pytest.approx(sum(history[term][-1] for term in ("objectness", "class", "box")), 1e-3)
    assert not any(map(np.array_equal, trainer.net.get_weights(), YoloNet(model).get_weights()))
    loaded = keras.saving.load_model(tmp_path / "x.keras")
    assert (loaded.network, loaded.classes) == (model.network, model.classes)
    for ours, theirs in zip(loaded(batch[0]), trainer.net(batch[0]), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_resumed_or_timed_fit_ends_with_the_same_weights(scenes, tmp_path):
    model, settings = tiny_model(size=(64, 64)), Training()
    batches = Batches(read_dataset(scenes).split("train"), model.network, 4)

    def train(trainer, path, epochs):
        checkpoint = Checkpoint(path)
        done = checkpoint.restore(trainer)
        callbacks = [Schedule(lambda progress: learning_rate(settings, progress), 11), checkpoint]
        trainer.fit(
            batches,
            initial_epoch=done // 4,
            epochs=epochs,
            steps_per_epoch=4,
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        )
        return checkpoint

    straight, stopped, resumed = compiled(model), compiled(model), compiled(model)
    train(straight, tmp_path / "straight.npz", epochs=3)
    assert seconds_per_step(stopped, batches, for_seconds=0) > 0
    train(stopped, tmp_path / "stopped.npz", epochs=1)
    assert len(train(resumed, tmp_path / "stopped.npz", epochs=3).history) == 3
    assert int(resumed.optimizer.iterations.numpy()) == 11
    assert stored(resumed) == stored(straight) != stored(stopped)


@pytest.mark.parametrize("by_position", [False, True])
def test_a_checkpoint_restores_each_weight_and_refuses_another_optimizer(by_position, tmp_path):
    first, second, path = compiled(tiny_model()), compiled(tiny_model()), tmp_path / "checkpoint.npz"
    variables = training_state(first)
    for number, variable in enumerate(variables):
        variable.assign(np.full(variable.shape, number, variable.dtype))
    if by_position:
        np.savez(path, *(variable.numpy() for variable in variables), history="[]", seconds=0)
    else:
        checkpoint = Checkpoint(path)
        checkpoint.set_model(first)
        checkpoint.on_epoch_end(0, {"loss": 1.0})
        saved = dict(np.load(path))
        np.testing.assert_array_equal(saved["model/net/convolutions/1/gamma"], first.net.convolutions["1"].gamma)
        assert "optimizer/_velocities/model/net/convolutions/1/gamma" in saved
        np.savez(path, **dict(reversed(saved.items())))
    Checkpoint(path).restore(second)
    assert [variable.numpy().max() for variable in training_state(second)] == list(range(len(variables)))
    with pytest.raises(UserError, match="another network or optimizer"):
        Checkpoint(path).restore(compiled(tiny_model(), keras.optimizers.SGD()))


def test_the_first_layers_running_mean_keeps_up_with_its_kernel():
    model = tiny_model()
    trainer, (noise, labels) = compiled(model, keras.optimizers.SGD(1e-9, weight_decay=1e7)), random_batch(model)
    dull = 0.7 + 0.05 * noise  # as a thermal frame is
    repeat(trainer, (dull, labels), 1, 150)  # each step takes a hundredth off every weight
    stem = trainer.net.convolutions["0"]
    seen = np.array(keras.ops.conv(np.pad(dull, [(0, 0), (1, 1), (1, 1), (0, 0)]), stem.kernel, 4))
    assert np.abs(stem.mean.numpy() - seen.mean(axis=(0, 1, 2))).mean() < 0.05 * np.abs(seen).mean()


def test_tensorflow_reads_batches_in_order_and_only_during_a_step():
    made = []

    def numbered():
        for number in range(5):
            made.append(number)
            yield np.full((2, 3), number, np.float32), {"number": np.int32([number])}

    batches = iter(fed_safely(numbered()))
    assert next(batches)[1]["number"].numpy().tolist() == [0]
    time.sleep(0.3)  # a prefetching thread of TensorFlow's, which can hang the process when it is freed, would read on
    assert len(made) <= 2
    assert [int(images[0, 0]) for images, _ in batches] == [1, 2, 3, 4]


def test_a_loss_that_is_not_finite_stops_training_and_keeps_the_last_checkpoint(tmp_path):
    model, path = tiny_model(), tmp_path / "checkpoint.npz"
    trainer, (images, labels) = compiled(model, keras.optimizers.SGD()), random_batch(model)
    repeat(trainer, (images, labels), 1, 1, [Checkpoint(path)])
    good = path.read_bytes()
    with pytest.raises(UserError, match="Lower learning_rate"):
        repeat(trainer, (images * np.nan, labels), 1, 1, [Checkpoint(path)])
    assert path.read_bytes() == good


@pytest.mark.parametrize("shape", [(72, 16), (8, 40)])
def test_orthogonalizing_keeps_the_directions_and_levels_their_sizes(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype(np.float32) * np.geomspace(
        1, 30, shape[1], dtype=np.float32
    )
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    core = left.T @ np.array(orthogonalize([matrix, np.ones((50, 30), np.float32)])[0]) @ right.T
    np.testing.assert_allclose(core, np.eye(len(core)), atol=0.35)
    np.testing.assert_allclose(core - np.diag(np.diag(core)), 0, atol=1e-3)


@pytest.mark.parametrize("filters", [32, 200])
def test_muon_takes_steps_of_one_size_in_narrow_and_wide_layers(filters):
    gradient = np.random.default_rng(0).normal(size=(3, 3, 32, filters)).astype(np.float32)
    kernel = keras.Variable(np.zeros_like(gradient))
    ConvMuon(0.01).apply([keras.ops.array(1000 * gradient)], [kernel])
    np.testing.assert_allclose(kernel.numpy().std(axis=(0, 1, 2)), 0.2 * 0.01, rtol=0.35)
    assert np.corrcoef(kernel.numpy().ravel(), gradient.ravel())[0, 1] < -0.9


def test_the_papers_schedule_drops_tenfold_at_70_and_90_percent():
    settings = Training(schedule="steps", learning_rate=0.005, warmup=0.03)
    rates = [float(learning_rate(settings, progress)) for progress in (0.015, 0.5, 0.8, 0.95)]
    assert rates == pytest.approx([0.0025, 0.005, 0.0005, 0.00005])


def test_the_papers_pull_is_what_their_loss_term_does_under_sgd():
    trainer = compiled(tiny_model(), keras.optimizers.SGD(0.0))
    gamma = trainer.net.convolutions["0"].gamma
    gamma.assign([1, -1, 0.05, -0.05, 0, 2, 2, 2])
    settings = Training(learning_rate=0.1, momentum=0.9, schedule="constant", warmup=0)
    repeat(trainer, random_batch(tiny_model()), 2, 10, [PullScales(trainer.net, settings, alpha=0.01)])
    # 0.01 · 0.1 / (1 − 0.9) in each of ten steps, and a hundredth of that in ten more
    np.testing.assert_allclose(gamma.numpy(), [0.899, -0.899, 0, 0, 0, 1.899, 1.899, 1.899], atol=1e-5)


def faded(model, optimizer, ratio, steps):
    trainer = compiled(model, optimizer)
    fading = FadeOut(trainer.net, lambda scores, part: select_by_ratio(model.network, scores, part * ratio))
    repeat(trainer, random_batch(model), -(-steps // 10), min(steps, 10), [fading])
    return trainer.net.to_darknet()


@pytest.mark.parametrize(("optimizer", "leaving"), [("Adam", [0, 1]), ("SGD", [6, 7])])
def test_the_channels_that_matter_least_fade_out(optimizer, leaving):
    model = tiny_model()
    model.weights[0].norm.gamma[...] = scales = np.float32([3, -3, 2, 2, 2, 2, 0.5, -0.5])
    model.weights[0].bias[...] = 0.25
    model.weights[1].kernel[:, :, :2] = 0  # nothing reads the two largest scales, which only Adam can tell
    layer = faded(model, getattr(keras.optimizers, optimizer)(0.0), 0.05, 20).weights[0]
    stays = ~np.isin(np.arange(8), leaving)
    np.testing.assert_array_equal(layer.norm.gamma, scales * stays)
    np.testing.assert_array_equal(layer.bias, 0.25 * stays)


@pytest.mark.parametrize(("ratio", "steps"), [(0.5, 1), (0.5, 7), (0.95, 30)])
def test_cutting_a_faded_model_changes_nothing_even_at_the_borders(ratio, steps):
    model = faded(tiny_model(), keras.optimizers.Adam(1e-2), ratio, steps)
    cut, images = cut_by_ratio(model, faded_ratio(model)), random_batch(model)[0]
    assert sum(len(cut.weights[index].bias) for index in range(3)) == {0.5: 20, 0.95: 1 + 2 + 2}[ratio]
    np.testing.assert_allclose(YoloNet(cut)(images)[0], YoloNet(model)(images)[0], atol=1e-5)
