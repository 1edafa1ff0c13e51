"""Pure rewrites of nodes, and of ops. No device is needed."""
