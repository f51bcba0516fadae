"""The fitted state of each kind of model: its encoder and arrays, and the computations on them."""
