"""What outlives a process: model files, checkpoints and pickles, and upgrades of old ones."""
