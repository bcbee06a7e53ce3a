"""The choice of a method, a file for each, and the stages that they share."""
