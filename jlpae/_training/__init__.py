"""The one training step, and its spreading over devices."""
