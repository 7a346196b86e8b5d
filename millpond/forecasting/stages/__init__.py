"""The steps of a run, each from Arrow to Arrow. The local and the Spark engine both call these.

A row is a node, with all its measures. Only `settle` needs a whole hierarchy at once, and it sees
few of the columns. The others take any batch of rows.
"""
