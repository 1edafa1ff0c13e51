"""What a model's outputs say of a picture: its classes, boxes or mask, or another picture."""
