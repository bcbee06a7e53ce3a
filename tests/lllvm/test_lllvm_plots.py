"""The ellipses and the scores are drawn where the numbers say."""

import numpy as np
import pytest
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

import jlpae


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("d", [2, 3])
def test_an_ellipse_has_the_axes_of_its_covariance(ax, d):
    points = np.array([[-9.0, 0, 0], [9, 0, 0], [0, 5, 0], [0, -5, 0]])[:, :d]
    covariance = np.array([[2.5, 1.5, 0], [1.5, 2.5, 0], [0, 0, 100]])[:d, :d]  # 4 and 1, at 45°
    jlpae.plot.uncertainty(points, [covariance] * 4, n_std=3, ax=ax)
    ellipses = ax.collections[-1]
    np.testing.assert_allclose(ellipses.get_widths(), 12)
    np.testing.assert_allclose(ellipses.get_heights(), 6)
    np.testing.assert_allclose(ellipses.get_angles() % (180 if d == 2 else 90), 45)


def test_what_has_no_error_bars_gets_no_ellipse(ax):
    points = np.array([[0.0, 0], [1, 2]])
    jlpae.plot.uncertainty(points, None, ax=ax)
    assert "solver='gibbs'" in ax.get_title()
    assert not any(isinstance(drawn, EllipseCollection) for drawn in ax.collections)
    jlpae.plot.uncertainty(points, [np.eye(2), np.full((2, 2), np.nan)], n_std=1, ax=ax)
    assert sorted(ax.collections[-1].get_widths()) == [0, 2]


def test_one_dimension_gets_error_bars(ax):
    jlpae.plot.uncertainty([[1.0]], [[[4.0]]], ax=ax)
    np.testing.assert_allclose(ax.collections[-1].get_segments(), [[[-3, 1], [5, 1]]])
    with pytest.raises(ValueError, match=r"shape \(1, 1, 1\)"):
        jlpae.plot.uncertainty([[1.0]], [4.0], ax=ax)


@pytest.mark.parametrize("own", [False, True])
def test_the_best_graph_is_ringed(ax, own):
    rows = jlpae.datasets.swiss_roll(60, random_state=0).data
    graphs = [12, 7, *[np.ones((60, 60))] * own]
    table = jlpae.LLLVM(solver="sparse", n_steps=1).compare_graphs(rows, graphs, plot=ax)
    [ring] = (line for line in ax.lines if line.get_label() == "best")
    assert table["elbo"].max() == (ring.get_xdata() if own else ring.get_ydata())
    with pytest.raises(ValueError, match="columns"):
        jlpae.plot.graph_scores(table[["elbo"]], ax=ax)
