"""Each kind of layer, as the ops that compute it."""
