"""The feature-map viewer. Needs the `viewer` extra."""
