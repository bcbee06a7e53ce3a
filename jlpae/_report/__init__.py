"""Reading a fitted map, through its estimator's public methods: contrasts, verdicts, the page."""
