"""One model over any number of files.

`paths` checks what is to be read and written, `inputs` reads the files, and a `worker` here, or several on a
`cluster`, turn them into results. The result `writer` puts those in a `checkpoint`, from which the `destinations`
are written.
"""
