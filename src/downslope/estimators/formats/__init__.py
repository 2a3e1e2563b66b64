"""Each module brings a tree of its format up to the next. Old files must always open.

The trees are written out key by key, so that later changes to the classes cannot change a step.
"""
