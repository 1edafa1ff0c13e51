"""Pure functions from layers to layers, and from steps to steps. No device is needed."""
