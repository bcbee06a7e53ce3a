"""A layout of free points, and networks fitted to it: the stages of `embed` and of `LPAE`.

`init` and `step` move each row's point on its own, which is quick and can pull apart what a
network would leave overlaid. `anchor_encoder` and `fit_networks` turn the result into a model,
and `loss` holds that model to the layout while it trains. All but `fit_networks` can be traced.
"""

from jlpae.layout._init import init
from jlpae.layout._networks import anchor_encoder, fit_networks, loss
from jlpae.layout._step import LayoutInfo, LayoutState, step

__all__ = ["LayoutInfo", "LayoutState", "anchor_encoder", "fit_networks", "init", "loss", "step"]
