"""One model over any number of files.

`inputs` finds and reads them, and a `worker` here, or several on a `cluster`, turn them into results. The `writer`
puts those in a `checkpoint`, from which the `destinations` are written.
"""
