"""Pictures and videos into a model, and what its outputs say of them.

A model's `signature` picks one of the `presets`, which a `pipeline` applies: `preprocessing` on the way in, and
`scores`, `detection` or `maps` on the way out, to give one of the `results`.
"""
