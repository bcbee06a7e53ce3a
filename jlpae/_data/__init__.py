"""The user's rows: checked, read in blocks, shared between hosts, and preprocessed."""
