"""`curve_fit`: a model of x, fitted to one curve, to groups of points or to many curves.

`blocks` runs many descents at once on a `model` and its `data`, by `tracing` the model if it can.
The descents are the starts of one curve in `starts`, and the curves themselves in `many`. `single`
and `shared` give whole fits, and hand what the blocks cannot verify to the general least squares.
"""
