"""The default map as one pure function."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal
from scipy import sparse
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import HDBSCAN

import jlpae
from jlpae.metrics import label_accuracy

KEY, OTHER_KEY = jax.random.key(0), jax.random.key(1)
# All rows have this shape, so that little is compiled.
N, D = 480, 20
CLASSES = np.arange(N) % 4
X = np.float32(normal(N, 5) @ normal(5, D, seed=1) + 15 * normal(4, D, seed=2)[CLASSES] / 4)


def embed(x, key=KEY, **options):
    return np.asarray(jlpae.embed(key, np.float32(x), **options))


@functools.cache
def plain():
    return embed(X)


def nearest(x, z):
    in_x, in_z = (np.argsort(cdist(a, a))[:, 1:11] for a in (x, z))
    return (in_x[:, :, None] == in_z[:, None]).any(axis=2).mean()


def radius(z):
    return np.median(np.linalg.norm(z - np.median(z, axis=0), axis=1))


def moves(z, start):
    return np.linalg.norm(z - start, axis=1) / np.linalg.norm(start.std(axis=0))


def median_edge_ratio(x, z):
    ends = np.argsort(cdist(x, x))[:, 1:11]
    return np.median(
        np.linalg.norm(z[ends] - z[:, None], axis=2) / np.linalg.norm(x[ends] - x[:, None], axis=2)
    )


def test_it_keeps_classes_and_neighbours_in_the_datas_unit():
    assert label_accuracy(plain(), CLASSES) == 1
    assert nearest(X, plain()) > 0.55
    assert median_edge_ratio(X, plain()) == pytest.approx(1, abs=0.05)
    np.testing.assert_array_equal(embed(X), plain())


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_the_unit_follows_the_datas(factor):
    z = embed(factor * (X + 100)).astype(float) / factor
    assert median_edge_ratio(X, z) == pytest.approx(1, abs=0.05)
    assert nearest(X, z) > 0.55


@pytest.mark.slow
def test_wide_rows_keep_their_unit_though_the_projection_shortens_them():
    x = normal(N, 600) + 10 * np.eye(600)[CLASSES]
    z = embed(np.vstack([x[:-1], x[:1]]))
    np.testing.assert_array_equal(z[-1], z[0])
    assert label_accuracy(z[:-1], CLASSES[:-1]) == 1
    assert median_edge_ratio(x[:-1], z[:-1]) == pytest.approx(1.1, abs=0.15)  # noise


def test_another_key_gives_the_same_picture():
    assert np.sqrt(procrustes(plain(), embed(X, OTHER_KEY))[2]) < 0.2


@pytest.mark.slow
def test_it_runs_in_jit_vmap_and_scan_with_no_call_to_the_host():
    def film(key, frames, valid):
        def next_map(z, x):
            z = jlpae.embed(key, x, start=z, hold=0.5, valid=valid)
            return z, z

        return jax.lax.scan(next_map, frames[0, :, :2], frames)[1]

    films = jax.jit(jax.vmap(film, (0, None, 0)))
    arguments = jax.random.split(KEY), np.stack([X, X]), np.arange(N) < np.array([[N], [320]])
    assert "callback" not in films.lower(*arguments).as_text()
    z = np.asarray(films(*arguments))[:, -1]
    assert label_accuracy(z[0], CLASSES) == label_accuracy(z[1, :320], CLASSES[:320]) == 1
    assert not z[1, 320:].any()


def test_a_second_call_compiles_nothing(caplog):
    plain()
    with jax.log_compiles():
        embed(2 * X, OTHER_KEY, neighbor_emphasis=0.6, n_steps=100, valid=CLASSES > 0)
    assert "Compiling" not in caplog.text


def test_padding_has_no_effect():
    valid = np.arange(N) % 3 > 0
    z, other = (embed(np.where(valid[:, None], X, fill), valid=valid) for fill in (np.nan, 1e9))
    np.testing.assert_array_equal(z, other)
    assert not z[~valid].any()
    assert label_accuracy(z[valid], CLASSES[valid]) == 1
    assert median_edge_ratio(X[valid], z[valid]) == pytest.approx(1, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_the_devices_of_a_mesh_share_the_work(kind):
    mesh = jax.make_mesh((4,), ("rows",), (getattr(jax.sharding.AxisType, kind),))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows")))
    compiled = jax.jit(jlpae.embed).lower(KEY, x).compile()
    z = np.asarray(compiled(KEY, x))
    assert nearest(X, z) == pytest.approx(nearest(X, plain()), abs=0.02)
    # The forces on a quarter of the rows are gathered from each device.
    assert f"f32[2,{N // 4}]" in compiled.as_text()


def test_copies_share_a_place_and_do_not_crowd_the_map():
    z = embed(np.vstack([X[:160], np.tile(X[0], (320, 1))]))
    assert not np.ptp(z[160:], axis=0).any()
    assert label_accuracy(z[:160], CLASSES[:160]) == 1


@pytest.mark.parametrize("count", [0, 1, 2, 3, 7])
def test_very_few_rows_get_a_sound_map(count):
    z = embed(X, valid=np.arange(N) < count)
    assert np.isfinite(z).all()
    if count > 1:
        ratios = pdist(z[:count]) / pdist(X[:count])
        assert np.median(ratios) == pytest.approx(1, abs=0.01 if count == 2 else 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("x", [[[1.0]], [[0.0, 1], [3, 5], [0, 1]]])
def test_tiny_arrays_keep_their_distances(x):
    np.testing.assert_allclose(pdist(embed(x)), pdist(x), rtol=1e-4)


def test_constant_columns_equal_rows_and_a_wild_row_do_no_harm():
    assert not embed(np.ones((N, D))).any()
    constant, wild = X.copy(), X.copy()
    constant[:, 10:], wild[0, 0] = 7, 1e9
    assert label_accuracy(embed(constant), CLASSES) == 1
    z = embed(wild)
    assert nearest(X[1:], z[1:]) > 0.5
    assert radius(z[1:]) > 0.05 * np.ptp(z, axis=0).max()


def test_a_wider_blob_is_drawn_about_as_much_wider():
    z = embed(np.vstack([normal(N // 2, D), 30 + 5 * normal(N // 2, D, seed=1)]))
    assert 3.5 < radius(z[N // 2 :]) / radius(z[: N // 2]) < 7.5


def test_one_cloud_stays_in_one_piece():
    found = HDBSCAN(N // 8, allow_single_cluster=True, copy=True).fit_predict(embed(normal(N, D)))
    assert found.max() == 0


@pytest.mark.slow
def test_a_long_roll_is_unrolled():
    roll = jlpae.datasets.swiss_roll(2000, long=True, random_state=1)
    true, found = pdist(roll.coordinates), pdist(embed(roll.data))
    assert np.corrcoef(true, found)[0, 1] > 0.99
    assert np.median(found / true) == pytest.approx(1, abs=0.15)


def test_held_rows_stay_unless_they_have_changed():
    same = embed(X, OTHER_KEY, start=plain(), hold=0.5)
    assert np.sqrt((moves(same, plain()) ** 2).mean()) < 0.05
    x, changed = X.copy(), (CLASSES == 3) & (np.arange(N) < N // 2)
    x[changed] = X[CLASSES == 0][::2] + 0.5 * normal(N // 8, D, seed=3)
    z = embed(x, OTHER_KEY, start=plain(), hold=0.5)
    assert moves(z, plain())[changed].mean() > 5 * moves(z, plain())[~changed].mean()
    assert (CLASSES[~changed][cdist(z[changed], z[~changed]).argmin(axis=1)] == 0).all()


def test_each_row_has_its_own_hold():
    start, is_held = plain() + 100, CLASSES < 2
    start[~is_held] = 100 + normal(N // 2, 2)
    z = embed(X, start=start, hold=is_held)
    np.testing.assert_allclose(z[is_held], start[is_held], atol=1e-3)
    assert label_accuracy(z, CLASSES) == 1


@pytest.mark.slow
def test_under_jit_a_row_that_is_not_finite_gets_nan_and_spoils_no_other():
    z = np.asarray(jax.jit(jlpae.embed)(KEY, jnp.asarray(X).at[5, 1].set(jnp.inf)))
    assert np.isnan(z).any(axis=1).nonzero()[0].tolist() == [5]
    assert label_accuracy(z[6:], CLASSES[6:]) == 1


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.where(X[7, 2] == X, np.nan, X), {}, "Row 7 of x holds NaN"),
        (X[0], {}, "rows of numbers"),
        (X.astype(str), {}, "real numbers"),
        (sparse.csr_array(X), {}, "must be dense"),
        (X, {"n_components": 0}, "n_components"),
        (X, {"metric": "city"}, "metric must be one of"),
        (X, {"valid": np.ones(3, bool)}, r"valid must have shape \(480,\)"),
        (X, {"hold": 0.5}, "pass that as start"),
        (X, {"start": X[:, :2], "hold": 2}, "hold must hold finite numbers from 0 to 1"),
        (X, {"start": X[:, :3]}, r"start must have shape \(480, 2\)"),
        (X, {"start": X[:, :2] * np.nan}, "start must hold finite"),
    ],
)
def test_mistakes_are_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        jlpae.embed(KEY, x, **options)


def test_a_seed_in_place_of_a_key_is_named():
    with pytest.raises(ValueError, match=r"jax\.random\.key"):
        jlpae.embed(0, X)


def test_a_row_that_the_earlier_map_left_out_joins_its_class_and_spoils_no_other():
    follow = jax.jit(lambda start: jlpae.embed(KEY, X, start=start, hold=0.5))
    start = plain().copy()
    start[7] = np.nan
    z = np.asarray(follow(start))
    assert np.delete(moves(z, plain()), 7).mean() < 0.05
    assert CLASSES[np.argsort(cdist(z[[7]], z)[0])[1]] == CLASSES[7]


def test_a_start_in_one_spot_holds_nothing():
    assert label_accuracy(embed(X, start=np.zeros((N, 2)), hold=0.5), CLASSES) > 0.95
