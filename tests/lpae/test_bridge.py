"""From an estimator to Flax, and back."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from small import ROWS, fitted

import jlpae

KEY = jax.random.key(0)


@pytest.mark.parametrize("options", [{}, {"graph": "vr", "prior": "normal"}])
def test_the_module_is_the_model_on_raw_rows(options):
    model = fitted(**options)
    module, params = model.to_flax()
    z = model.transform(ROWS)
    posterior = module.apply({"params": params}, ROWS, method="encode")
    assert isinstance(module, jlpae.AutoEncoder)
    np.testing.assert_allclose(posterior.mean, z, atol=1e-3 * z.std())
    decoded = module.apply({"params": params}, z, method="decode")
    np.testing.assert_allclose(decoded, model.inverse_transform(z), atol=1e-3)
    if options:
        density = module.apply({"params": params}, z, method="log_density")
        np.testing.assert_allclose(density, model.latent_log_density(z), atol=1e-3)


def test_a_model_trains_further_and_comes_back(tmp_path):
    module, params = fitted().to_flax()
    trainer = jlpae.make_trainer(module, optax.adam(1e-3), {"reconstruction": 0.01})
    x = jnp.float32(ROWS)
    state, step = trainer.init(KEY, x, params=params), jax.jit(trainer.step)
    for key in jax.random.split(KEY, 100):
        state, _ = step(key, state, x)
    jlpae.LPAE.from_flax(module, state.params, ROWS).save(tmp_path / "m.jlpae")
    lost = jlpae.load(tmp_path / "m.jlpae").evaluate(ROWS)["reconstruction"]
    assert lost < fitted().evaluate(ROWS)["reconstruction"]


def test_a_module_of_ones_own_becomes_an_estimator_in_the_datas_units(tmp_path):
    module = jlpae.AutoEncoder(jlpae.MLP((), 2), jlpae.MLP((), 3))
    x = np.c_[ROWS[:, :2], np.zeros(len(ROWS))]
    params = {
        "encoder": {"output": {"kernel": np.eye(3, 2) / 10, "bias": np.zeros(2)}},
        "decoder": {"output": {"kernel": np.eye(2, 3) * 10, "bias": np.zeros(3)}},
        "head": np.ones(4),
    }
    jlpae.LPAE.from_flax(module, params, x).save(tmp_path / "m.jlpae")
    model = jlpae.load(tmp_path / "m.jlpae")
    np.testing.assert_allclose(model.transform(x), x[:, :2], atol=1e-4)
    np.testing.assert_allclose(model.inverse_transform(x[:, :2]), x, atol=1e-4)
    assert model.score_samples(x + np.array([0, 0, 1])).max() < model.score_samples(x).min()
    assert max(model.export(tmp_path / "m.onnx").values()) < 1e-4
    with pytest.raises(ValueError, match="does not fit the module"):
        jlpae.LPAE.from_flax(module, {"encoder": params["encoder"]}, x)


def test_the_functions_take_one_row_so_that_jacobians_can_be_mapped():
    model = fitted()
    z = model.transform(ROWS[:3])
    jacobians = jax.vmap(jax.jacfwd(model.functions().decode))(z)
    nudge = np.array([1e-2, 0])
    slope = (model.inverse_transform(z + nudge) - model.inverse_transform(z - nudge)) / 2e-2
    np.testing.assert_allclose(jacobians[:, :, 0], slope, atol=1e-2)


def test_a_model_without_steps_has_a_report():
    model = jlpae.LPAE.from_flax(*fitted().to_flax(), ROWS)
    assert len(model.history_["step"]) == 0
    assert "Measured on the 200 rows" in model.report(ROWS).html


def test_a_subclass_need_not_take_the_keywords_that_it_has_no_use_for():
    class Doubled(jlpae.AutoEncoder):
        def decode(self, z):
            return 2 * super().decode(z)

    parts = jlpae.MLP((), 2), jlpae.MLP((), 8)
    plain, variables = jlpae.AutoEncoder(*parts).init_with_output(KEY, ROWS)
    doubled = Doubled(*parts).apply(variables, ROWS)
    np.testing.assert_allclose(doubled.reconstruction, 2 * plain.reconstruction)


def test_rows_of_one_column_are_not_spread_over_all():
    module, params = fitted().to_flax()
    with pytest.raises(TypeError, match="cannot reshape"):
        module.apply({"params": params}, ROWS[:3, :1], method="encode")
