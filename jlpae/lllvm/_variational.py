"""One variational fit on one graph, with either solver, and the map that it starts from."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.manifold import spectral_embedding
from sklearn.utils.extmath import svd_flip

import jlpae
from jlpae._geometry.edges import edge_lengths, isomap, length_matrix
from jlpae._math.programs import program
from jlpae._support.compat import enable_x64
from jlpae._support.errors import FILTERS_LOCK
from jlpae._support.signals import refuse_forked_child
from jlpae.lllvm import _exact, _sparse
from jlpae.lllvm._graph import Graph, centred, edges_of, piece_means, pieces_of
from jlpae.lllvm._model import MOST_REPLICATES, FittedLLLVM, LocalModel, Removed
from jlpae.lllvm._plan import Plan
from jlpae.lllvm._problem import float64, prepare

MIN_STEPS, MAX_STEPS = 50, 200  # of n_steps="auto"
_TOLERANCE = 1e-4  # nats a step, for each number in the data
# Annealing starts at this share of the γ that explains the rows as pure noise.
_COLDEST = 0.3
_ANNEALED_STEPS, _TRIAL_STEPS = 40, 10
_LANDMARKS = 400  # of Isomap

_init = program(_exact.init)
_step = program(_exact.step, static=("learn_alpha",))
# `jlpae.embed` is looked up late, since it is slow to load.
_embed = program(lambda key, rows, d: jlpae.embed(key, rows, n_components=d), static=("d",))

Start = dict[str, Any]  # the arguments of either solver's `init`
StepFn = Callable[[Any], tuple[Any, _exact.StepInfo]]


def make_start(plan: Plan, graph: Graph) -> Start:
    """EM keeps a good start, and does not find one by itself."""
    rows, d = plan.rows, int(plan.asked.n_components)
    if isinstance(plan.init, np.ndarray):
        return {"embedding": plan.init}
    if plan.init == "random":
        maps = np.random.default_rng(plan.seed).normal(size=(*rows.shape, d))
        return {"maps": maps, "gamma": 1.0}
    if plan.init == "layout":
        with enable_x64(False):
            return {"embedding": np.asarray(_embed(jax.random.key(plan.seed), rows, d=d), float)}
    return {"embedding": graph_map(plan.init, rows, graph, d)}


def graph_map(kind: str, rows: np.ndarray, graph: Graph, n_components: int) -> np.ndarray:
    """Isomap or Laplacian eigenmaps of each piece of this graph."""
    pieces, result = pieces_of(graph), np.zeros((len(rows), n_components))
    for piece in np.flatnonzero(np.bincount(pieces) > 1):
        members = np.flatnonzero(pieces == piece)
        part, n, d = graph[members][:, members], len(members), min(n_components, len(members) - 1)
        if kind == "spectral" and n > d + 1:  # as ARPACK needs
            with FILTERS_LOCK:
                found = spectral_embedding(part, n_components=d, random_state=0)
        else:
            lengths = length_matrix(edges := edges_of(part), edge_lengths(rows[members], edges), n)
            landmarks = np.sort(np.random.default_rng(0).permutation(n)[: max(_LANDMARKS, 2 * d)])
            found = isomap(lengths, landmarks, d)
        result[members, :d] = svd_flip(found, None)[0]  # so that equal data gives equal maps
    return result


def fit_graph(plan: Plan, graph: Graph, start: Start, name: str = "LL-LVM") -> FittedLLLVM:
    """If the plan anneals, also a fit in which γ rises slowly, which escapes many poor optima."""
    try:
        with float64(), np.errstate(all="ignore"):
            state, step_fn = _solver(plan, graph, start)
            fit = _converge(plan, graph, state, step_fn, name)
            if not plan.anneal:
                return fit
            rising = np.geomspace(_COLDEST * state.gamma, fit.model.gamma, _ANNEALED_STEPS)
            with plan.progress("Annealing", _ANNEALED_STEPS + _TRIAL_STEPS) as bar:
                for ceiling in [*rising, *[np.inf] * _TRIAL_STEPS]:
                    state, info = step_fn(state._replace(gamma=state.gamma.clip(max=ceiling)))
                    bar.update()
            is_better = info.elbo > fit.elbo_history[-1]
            annealed = _converge(plan, graph, state, step_fn, name) if is_better else fit
            return fit if annealed.model.has_collapsed else annealed
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "A Cholesky factorisation failed: a posterior precision is singular or overflows "
            f"float64, with alpha={plan.alpha:g}, epsilon={plan.epsilon:g} and data_scale="
            f"{plan.data_scale:g}. Bring these nearer to the defaults of jlpae.lllvm.Settings."
        ) from None


def _solver(plan: Plan, graph: Graph, start: Start) -> tuple[Any, StepFn]:
    y = centred(plan.rows, pieces_of(graph))
    y *= plan.data_scale / np.abs(y).max()
    if plan.solver == "sparse":
        stars = _sparse.Prepared(y, graph, alpha=plan.alpha, epsilon=plan.epsilon)
        return _sparse.init(stars, **start), functools.partial(_sparse.step, problem=stars)
    refuse_forked_child()
    problem = prepare(y, graph, epsilon=plan.epsilon)
    step = functools.partial(_step, problem=problem, learn_alpha=plan.settings.learn_alpha)
    return _init(problem, alpha=plan.alpha, **start), step


def _converge(plan: Plan, graph: Graph, state: Any, step_fn: StepFn, name: str) -> FittedLLLVM:
    history: list[float] = []
    with plan.progress(name, plan.n_steps) as bar:
        for _ in range(plan.n_steps or MAX_STEPS):
            state, info = step_fn(state)
            if not np.isfinite(elbo := float(info.elbo)):
                raise np.linalg.LinAlgError
            converged = bool(history) and elbo - history[-1] < _TOLERANCE * plan.rows.size
            history.append(elbo)
            bar.set_postfix_str(f"ELBO {elbo:,.1f}", refresh=False)
            bar.update()
            if plan.n_steps is None and converged and len(history) >= MIN_STEPS:
                break
    return FittedLLLVM(
        model=_local_model(plan, graph, state),
        scaling=plan.scaling,
        inverse=plan.inverse,
        row_shape=plan.row_shape,
        removed=Removed(),
        elbo_history=np.array(history),
        converged=converged,
        solver=plan.solver,
        data_scale=plan.data_scale,
    )


def _local_model(plan: Plan, graph: Graph, state: Any) -> LocalModel:
    """What is kept of q. The covariance is that of the coordinates less their piece's mean."""
    rows, pieces, k = plan.rows, pieces_of(graph), int(plan.asked.n_neighbors)
    x, spread = np.asarray(state.embedding), np.asarray(state.embedding_covariance)
    if plan.solver == "sparse":
        average = piece_means(spread.reshape(len(x), -1), pieces)[pieces].reshape(spread.shape)
        covariance = spread + (average - 2 * spread) / np.bincount(pieces)[pieces, None, None]
    else:
        centring = centred(np.eye(len(x)), pieces)
        covariance = np.einsum("ia,rasi->irs", centring, spread.reshape(x.T.shape * 2) @ centring)
    model = LocalModel(
        rows=rows,
        edges=edges_of(graph),
        pieces=pieces,
        embedding=centred(x, pieces),
        covariance=covariance,
        offsets=np.empty(0),
        maps=np.array(state.maps, order="C"),
        alpha=float(state.alpha),
        gamma=float(state.gamma),
        epsilon=plan.epsilon,
        gain=float(plan.data_scale / np.abs(centred(rows, pieces)).max()),
        stretch=1.0,
        n_neighbors=min(k, len(rows) - 1),
        most_replicates=int(np.clip(len(rows) - k - 1, 0, MOST_REPLICATES)),
    )
    return in_data_units(model)


def in_data_units(model: LocalModel) -> LocalModel:
    """With the `stretch` that gives edges the data's mean length, and the pieces' `offsets`."""
    rows, x, pieces, edges = model.rows, model.embedding, model.pieces, model.edges
    # The floor keeps a collapsed map small, where it would be magnified without bound.
    floor = 0.01 * np.sqrt(np.trace(model.covariance, axis1=1, axis2=2)[edges].mean())
    stretch = float(edge_lengths(rows, edges).mean() / max(edge_lengths(x, edges).mean(), floor))
    # The model centres every piece on 0. PCA of their centres keeps them apart.
    vectors, values, _ = np.linalg.svd(piece_means(rows, pieces) - rows.mean(axis=0), False)
    places = np.pad(svd_flip(vectors * values, None)[0] * pieces.any(), [(0, 0), (0, x.shape[1])])
    return model._replace(stretch=stretch, offsets=places[:, : x.shape[1]] / stretch)
