"""The storage of the rows that k-means fits, and their assignment to centers."""
