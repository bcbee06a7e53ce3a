"""From the user's rows to a pool: features, the rows to lay out, and their neighbours."""
