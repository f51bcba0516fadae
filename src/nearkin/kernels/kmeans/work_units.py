"""The work that Hartigan's method and the center swaps add to `HartiganState.totals[WORK_DONE]`.

Work units measure the optimizer's effort, not time: they are the same on every CPU. The optimizer stops when its budget
of them is spent, so a change to any value here changes clusterings. All values are empirical. A *term* is one column
of one distance, and counts of points and clusters include their padding.
"""

DISTANCE_OVERHEAD_TERMS = 6  # added to the column count of each distance, for the comparisons that follow it

# Updating all points' costs after clusters have changed.
UPDATE_BASE_WORK = 200
UPDATE_WORK_PER_POINT = 1
BLOCK_TERMS_PER_WORK_UNIT = 12  # in distances from a block of points to one center

# Evaluating one point against all clusters, and moving it.
EVALUATION_BASE_WORK = 80
EVALUATION_TERMS_PER_WORK_UNIT = 8
MOVE_BASE_WORK = 80
MOVE_WORK_PER_COLUMN = 4

# Relocating a center, and reassigning one point as a result.
RELOCATION_WORK_PER_POINT = 3
REASSIGNMENT_BASE_WORK = 60
REASSIGNMENT_WORK_PER_COLUMN = 1
REASSIGNMENT_TERMS_PER_WORK_UNIT = 16

# Ranking the centers by utility.
RANKING_WORK_PER_POINT = 6
