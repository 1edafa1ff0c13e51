"""The function objects: configure once, run many times."""
