"""Pure functions of arrays: distances, graphs, losses and constraints."""
