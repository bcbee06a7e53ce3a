"""Host code that turns rows into a trained model."""
