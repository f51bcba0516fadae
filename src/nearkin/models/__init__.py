"""Fitted models of a table, in its own columns and units.

Each kind of model has a fit function and a model class. The class is the public interface to four separate parts: a
fitted state (`state/`), a summary record (`summaries.py`), a serializer (`serializers.py`) and a presenter
(`presentation/`). None of those parts imports a model class.
"""
