"""What users call to run a whole model."""
