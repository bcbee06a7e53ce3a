"""Small host-side tools that every layer may use."""
