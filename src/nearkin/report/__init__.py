"""Charts and the HTML report. The `*_data` modules build a `PlotData`, from which the others draw."""
