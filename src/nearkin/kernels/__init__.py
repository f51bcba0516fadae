"""Compiled loops: arrays in, arrays out. Nothing here checks bounds; callers do."""
