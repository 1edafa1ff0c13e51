"""One model over many files.

`inputs` finds and reads them, and a `worker` here, or several on a `cluster`, turn them into results. The `keeper`
puts those in a `journal`, from which the `destinations` are written.
"""
