"""Each kind of layer, as the problems that compute it."""
