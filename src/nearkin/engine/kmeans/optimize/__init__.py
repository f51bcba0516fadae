"""Optimizers that find good initial centers for the final Lloyd iterations."""
