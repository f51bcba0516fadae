"""Vector types and operations, the distance tile, and the packing of rows for it."""
