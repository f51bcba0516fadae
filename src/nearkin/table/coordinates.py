"""Latitude and longitude: finding them by name, and mapping them to points whose distance is the chord."""

import re

import numpy as np

MAX_DEGREES = {"latitude": 90, "longitude": 360}

_LATITUDE_NAME = re.compile(r"(?i:(?<![^\W_])lat(itude)?(?![^\W_]))|(?<=[a-z])Lat(itude)?$")
_LONGITUDE_NAME = re.compile(r"(?i:(?<![^\W_])(lng|lon|long|longitude)(?![^\W_]))|(?<=[a-z])(Lng|Lon|Long|Longitude)$")


def find_coordinate_pairs(names: list[str]) -> list[tuple[str, str]]:
    """Return the pairs of a latitude and a longitude in `names` whose names agree otherwise."""
    longitude_by_stem = {_LONGITUDE_NAME.sub("", name).lower(): name for name in names if _LONGITUDE_NAME.search(name)}
    latitude_by_stem = {_LATITUDE_NAME.sub("", name).lower(): name for name in names if _LATITUDE_NAME.search(name)}
    return [(name, longitude_by_stem[stem]) for stem, name in latitude_by_stem.items() if stem in longitude_by_stem]


def find_haversine_columns(names: list[str]) -> list[str]:
    """Return the latitude and longitude columns: by name, or in the given order if there are only two `names`."""
    latitude_names = [name for name in names if _LATITUDE_NAME.search(name)]
    longitude_names = [name for name in names if _LONGITUDE_NAME.search(name)]
    if len(latitude_names) == len(longitude_names) == 1 and latitude_names != longitude_names:
        return latitude_names + longitude_names
    if len(names) != 2:
        raise ValueError("The haversine distance needs two columns: list latitude, then longitude, in use (--use).")
    return names


def convert_to_unit_vectors(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Return the points of the unit sphere at these angles, which are in radians."""
    cosines = np.cos(latitudes)
    return np.column_stack([cosines * np.cos(longitudes), cosines * np.sin(longitudes), np.sin(latitudes)])


def convert_to_angles(vectors: np.ndarray) -> np.ndarray:
    """Return the latitude and the longitude, in radians, of the direction of each of `vectors`."""
    x, y, z = vectors.T
    return np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


def convert_to_local_points(latitudes: np.ndarray, longitudes: np.ndarray, origin: tuple[float, float]) -> np.ndarray:
    """Return the offsets north, up and east from `origin`, in radii of the sphere. All angles are in degrees."""
    axes = _compute_local_axes(origin)
    offsets = convert_to_unit_vectors(np.radians(latitudes), np.radians(longitudes)) - axes[1]
    return np.einsum("ij,kj->ik", offsets, axes)  # unlike BLAS, it rounds a row alike in every batch


def convert_from_local_points(points: np.ndarray, origin: tuple[float, float]) -> np.ndarray:
    """Invert `convert_to_local_points`, and return a latitude and a longitude in each row."""
    axes = _compute_local_axes(origin)
    return np.degrees(convert_to_angles(points @ axes + axes[1]))


def _compute_local_axes(origin: tuple[float, float]) -> np.ndarray:
    latitude, longitude = np.radians(origin)
    right_angle = np.pi / 2
    return convert_to_unit_vectors(
        np.array([latitude + right_angle, latitude, 0]), np.array([longitude, longitude, longitude + right_angle])
    )
