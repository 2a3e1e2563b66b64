"""Is a point a minimum, what does it leave undetermined, and where else is there to look?

`inspection` judges a point by its `curvature` and by `probes`. A `criterion` is anything that can
search for an optimum, and `restarts` gives a doubtful optimum its second opinions, after looking
for `asymptotes` and `edges`.
"""
