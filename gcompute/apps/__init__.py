"""The command line, the viewer, and the pictures that they read and draw."""
