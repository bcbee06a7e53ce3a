import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps, pyplot
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from jlpae import TrainInfo, plot

Z = np.random.default_rng(0).normal(size=(60, 2))


@pytest.fixture
def ax():
    return Figure().subplots()


def in_row_order(dots, z=Z):
    """Where each row of z is among the dots, which are drawn shuffled."""
    return [np.flatnonzero((dots.get_offsets() == row).all(axis=1))[0] for row in z]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_dot_has_the_colour_of_its_class_in_the_legend(ax):
    labels = pd.Series(["_b", r"$\nosuch$", None] * 20, name="kind")
    plot.embedding(Z, labels, ax=ax)
    handles = ax.get_legend().legend_handles
    colors = {name: to_rgba(h.get_color()) for name, h in zip(legend_of(ax), handles, strict=True)}
    [dots] = ax.collections
    expected = [colors[name] for name in labels.fillna("missing")]
    np.testing.assert_allclose(dots.get_facecolors()[in_row_order(dots)], expected)
    assert (len(set(colors.values())), ax.get_aspect()) == (3, 1)
    ax.figure.savefig(io.BytesIO(), dpi=20)  # fails if the name is typeset as a formula


def test_rare_classes_share_one_entry(ax):
    plot.embedding(Z, [f"c{i % 30}" if i < 50 else "common" for i in range(60)], ax=ax)
    assert len(legend_of(ax)) == 21
    assert legend_of(ax)[-2:] == ["common", "other"]


def test_measurements_get_a_colour_bar(ax):
    [dots] = plot.embedding(Z, Z[:, 0], ax=ax).collections
    np.testing.assert_array_equal(dots.get_array(), dots.get_offsets()[:, 0])
    assert dots.colorbar is not None


def test_more_dimensions_are_shown_on_their_principal_axes(ax):
    z = np.random.default_rng(0).normal(size=(60, 5)) * [1, 5, 1, 3, 1]
    drawn = np.abs(plot.embedding(z, ax=ax).collections[0].get_offsets())
    expected = np.abs(PCA(2).fit_transform(z))
    np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(expected, axis=0), atol=1e-9)


def test_without_axes_pyplot_gets_a_new_figure():
    pyplot.switch_backend("agg")
    ax = plot.embedding(Z[:, :1])
    assert ax.figure is pyplot.gcf()
    assert ax.get_ylabel() == "row"
    pyplot.close(ax.figure)


def test_distortion_puts_half_and_double_equally_far_from_true():
    figure = plot.distortion(Z[:3], [0.5, 1, 2], [0, 0.5, 1], figure=Figure())
    stretch, trust = (ax.collections[0] for ax in figure.axes[:2])
    assert stretch.norm(stretch.get_array()[in_row_order(stretch, Z[:3])]).tolist() == [
        0.25,
        0.5,
        0.75,
    ]
    assert trust.get_array()[in_row_order(trust, Z[:3])].tolist() == [1, 0.5, 0]


def test_the_density_peaks_where_the_function_does(ax):
    plot.prior_density(lambda z: -8 * ((z - [1, -1]) ** 2).sum(axis=1), Z, ax=ax)
    outline = ax.collections[-1].get_paths()[-1].vertices
    np.testing.assert_allclose((outline.min(0) + outline.max(0)) / 2, [1, -1], atol=0.03)


def test_history_draws_bounds_and_joins_the_multipliers():
    names = ["loss", "reconstruction", "reconstruction_multiplier", "topology_multiplier"]
    history = {"step": [0, 10]} | {name: [100.0, i + 1] for i, name in enumerate(names)}
    figure = plot.history(history, {"reconstruction": SimpleNamespace(bound=7)}, figure=Figure())
    ends = {ax.get_title(): [line.get_ydata()[-1] for line in ax.lines] for ax in figure.axes}
    assert ends == {"loss": [1], "reconstruction": [2, 7], "multipliers": [3, 4]}


@pytest.mark.parametrize("top", [1, 255])
def test_images_are_tiled_in_reading_order(top):
    tiles = np.array([0, 0.5, 1])[:, None, None] * np.ones((3, 4, 4)) * top
    figure = plot.images({"data": tiles, "dim": tiles / 2}, n_columns=2, figure=Figure())
    data, dim = (ax.images[0].get_array()[..., 0] for ax in figure.axes)
    assert [data[0, 0], data[0, 5], data[5, 0], dim[5, 0]] == [0, 0.5, 1, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ax: plot.embedding(Z, [1, 2], ax=ax), "labels must have one value for each row"),
        (lambda ax: plot.embedding(Z * np.nan, ax=ax), "finite array"),
        (lambda ax: plot.prior_density(np.sum, Z[:, :1], ax=ax), r"\(n, 2\) only"),
        (lambda ax: plot.images(Z), "images must have shape"),
        (lambda ax: plot.history({"loss": [1]}), '"step"'),
    ],
)
def test_bad_input_is_named(ax, call, message):
    with pytest.raises(ValueError, match=message):
        call(ax)


def test_trajectories_join_each_runs_rows_in_order():
    z = np.random.default_rng(0).normal(size=(6, 2))
    lines = plot.trajectories(z, list("ababab")).get_lines()
    np.testing.assert_array_equal(lines[0].get_xydata(), z[::2])
    np.testing.assert_array_equal(lines[3].get_xydata(), z[1::2])


def test_a_path_lies_on_its_rows_under_any_projection():
    z = np.random.default_rng(0).normal(size=(30, 5))
    ax = plot.path(z, z[:3])
    dots = np.asarray(ax.collections[0].get_offsets())
    assert all(np.abs(dots - point).sum(axis=1).min() < 1e-9 for point in ax.lines[0].get_xydata())
    assert plot.path(z[:, :3], z[:3, :3]).name == "3d"


def test_many_classes_are_named_on_the_map_each_in_its_own_colour():
    labels = np.arange(400) % 40
    ax = plot.embedding(np.c_[labels % 8, labels // 8], [f"kind {label}" for label in labels])
    assert {text.get_text() for text in ax.texts} == {f"kind {label}" for label in range(40)}
    colors = np.unique(ax.collections[0].get_facecolors(), axis=0)
    assert len(colors) == 40
    assert colors[:, :3].max(axis=1).min() > 0.5  # none is nearly black
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    dots = ax.transData.transform(ax.collections[0].get_offsets())
    assert not any(box.count_contains(dots) for box in boxes)


def test_hashes_that_begin_like_huge_numbers_are_classes():
    ax = plot.embedding(np.eye(2), ["81e3104049863b72", "4e492493924924f"])
    assert len(ax.get_legend().get_texts()) == 2


def test_scatter_options_stay_with_their_rows(ax):
    sizes = np.arange(60.0)
    options = {"s": sizes, "cmap": "Set2", "title": "Cells", "alpha": 0.5, "lw": 2}
    [dots] = plot.embedding(Z, list("ab") * 30, ax=ax, **options).collections
    np.testing.assert_array_equal(dots.get_sizes()[in_row_order(dots)], sizes)
    expected = [to_rgba(colormaps["Set2"](i), 0.5) for i in (0, 1)]
    np.testing.assert_allclose(dots.get_facecolors()[in_row_order(dots)[:2]], expected)
    assert (ax.get_title(), dots.get_linewidth()[0]) == ("Cells", 2)
    [dots] = plot.embedding(Z, Z[:, 0], cmap="magma", vmax=9, ax=Figure().subplots()).collections
    assert (dots.get_cmap().name, dots.norm.vmax) == ("magma", 9)


@pytest.mark.parametrize("mean", [0.3, 2, 12])
def test_counts_get_a_colour_bar_and_numbered_classes_do_not(mean):
    rng = np.random.default_rng(0)
    z, counts = rng.normal(size=(1000, 2)), rng.poisson(mean, 1000)
    assert plot.embedding(z, counts, ax=Figure().subplots()).collections[0].colorbar
    for classes in (rng.integers(0, 10, 1000), pd.Categorical(counts.clip(0, 15))):
        assert plot.embedding(z, classes, ax=Figure().subplots()).get_legend()


@pytest.mark.parametrize("dimensions", [1, 2, 5])
def test_a_wild_row_is_marked_at_the_edge_and_the_others_fill_the_plot(ax, dimensions):
    z = np.random.default_rng(0).normal(size=(60, dimensions))
    z[7] = 1e5
    plot.embedding(z, ax=ax).figure.draw_without_rendering()
    [mark] = ax.transLimits.transform(ax.lines[0].get_xydata())
    assert abs(mark[0] - 0.5) == pytest.approx(0.5)
    assert np.ptp(np.sort(ax.collections[0].get_offsets()[:, 0])[1:-1]) > 0.5 * np.ptp(
        ax.get_xlim()
    )
    assert "drawn at the edge: 1" in ax.get_xlabel()


def test_history_takes_a_list_of_steps_infos():
    infos = [TrainInfo(3.0 - i, 0.5, 0.0, 0.0, {"kl": i}, {"own": 2 * i}) for i in range(3)]
    axes = plot.history(infos, figure=Figure()).axes
    assert {ax.get_title(): ax.lines[0].get_ydata().tolist() for ax in axes} == {
        "loss": [3, 2, 1],
        "reconstruction": [0.5] * 3,
        "own": [0, 2, 4],
        "multipliers": [0, 1, 2],
    }
    by_class = [info._replace(terms={"own": np.array([i, 5.0])}) for i, info in enumerate(infos)]
    own = plot.history(by_class, {"own": np.array([1, 6])}, figure=Figure()).axes[2]
    assert [line.get_ydata()[-1] for line in own.lines] == [2, 5, 1, 6]
    with pytest.raises(ValueError, match="infos of many steps"):
        plot.history([], figure=Figure())


def test_ordered_categories_keep_their_order(ax):
    levels = ["low", "mid", "high"]
    plot.embedding(Z, pd.Categorical(levels[::-1] * 20, levels, ordered=True), ax=ax)
    assert legend_of(ax) == levels
