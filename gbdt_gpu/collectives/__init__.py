"""Working on rows that several processes hold between them.

Every worker of a cluster runs the same code, in step, on its own rows. One process runs that code
too, alone. No result here depends on how the rows are divided.
"""
