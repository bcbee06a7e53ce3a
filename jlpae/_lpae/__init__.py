"""The auto-encoder, whole: its estimator, the stages of its fit, its inference and its file."""

from jlpae._support.compat import require_matching_flax

require_matching_flax()
