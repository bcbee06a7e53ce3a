"""The LL-LVM experiments: ``python -m experiments.lllvm NAME ... [--quick]``."""
