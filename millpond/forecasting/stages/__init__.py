"""The steps of a run, each from Arrow to Arrow. The local and the Spark engine both call these.

`assemble` and `settle` take one whole hierarchy; `fit_nodes` takes any batch of rows.
"""
