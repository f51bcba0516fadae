"""The text and the plot data of each kind of model."""
