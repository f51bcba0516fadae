"""Import every module that must run on Python 3.12, and fit two estimators. `make test-312` runs this."""

import importlib
import pkgutil

import numpy as np

import nearkin

for package_name in ("kernels", "engine", "estimators"):
    package = importlib.import_module(f"nearkin.{package_name}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

data = np.repeat([[0.0, 0.0], [9.0, 9.0]], [3, 2], axis=0)
labels = nearkin.KMeans(2).fit_predict(data)
assert labels.tolist() == [0, 0, 0, 1, 1]
assert nearkin.KNeighborsClassifier(1).fit(data, labels).predict([[8, 8]]).tolist() == [1]
print("The estimators run on this Python.")
