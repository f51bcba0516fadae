"""The order of categories that are words of a common rating scale."""

from collections.abc import Collection

_MIN_LEVELS = 3  # two levels are equally far apart in any order
# Each scale lists its steps in order. Words that share a step are separated by a slash.
_SCALES = (
    "strongly disagree, disagree, somewhat disagree/slightly disagree, neutral/undecided/neither agree nor disagree, "
    "somewhat agree/slightly agree, agree, strongly agree",
    "very dissatisfied/very unsatisfied, dissatisfied/unsatisfied, somewhat dissatisfied, "
    "neutral/neither satisfied nor dissatisfied, somewhat satisfied, satisfied, very satisfied",
    "very unlikely, unlikely, somewhat unlikely, neutral, somewhat likely, likely, very likely",
    "never, rarely/seldom, occasionally, sometimes, often/frequently, usually/very often, always",
    "never, yearly, quarterly, monthly, weekly, daily",
    "none, very low, low, medium/moderate, high, very high",
    "none, mild, moderate, severe",
    "very poor/very bad, poor/bad, fair/average, good, very good, excellent",
    "very small, small, medium, large, very large/extra large",
    "xxs, xs, s, m, l, xl, xxl",
)


def find_rating_order(keys: Collection[str]) -> list[str] | None:
    """Return the normalized `keys` in the order of a scale that has them all, if there is one."""
    if len(keys) < _MIN_LEVELS:
        return None
    for scale in _SCALES:
        order = [word for step in scale.split(", ") for word in step.split("/") if word in keys]
        if len(order) == len(keys):
            return order
    return None
