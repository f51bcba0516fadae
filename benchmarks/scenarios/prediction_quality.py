"""Cross-validated prediction error on public tables. The seeds are fixed, so `--seed` has no effect."""

from typing import Any, NamedTuple

import numpy as np
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import PUBLIC_DATA_DIRECTORY

import nearkin

MAX_ROWS = 6000  # bounds the time of the grid search
FOLD_COUNT = 3
MAX_ONE_HOT_CATEGORIES = 50  # the pipeline drops text columns with more, such as names
K_GRID = [1, 3, 5, 9, 15, 25]


class PredictionTask(NamedTuple):
    file_name: str
    target: str
    is_classification: bool
    separator: str = ","
    has_header: bool = True


TASKS = [
    PredictionTask("titanic.csv", "Survived", is_classification=True),
    PredictionTask("auto-mpg.csv", "mpg", is_classification=False),
    PredictionTask("adult.csv.gz", "14", is_classification=True, has_header=False),
    PredictionTask("soybean.csv", "Class", is_classification=True),
    PredictionTask("california_housing.csv.gz", "median_house_value", is_classification=False),
    PredictionTask("winequality-red.csv", "quality", is_classification=False, separator=";"),
]


def load_table(task: PredictionTask) -> Any:
    """Return at most `MAX_ROWS` shuffled rows as a pandas DataFrame."""
    import pandas as pd

    table = pd.read_csv(
        PUBLIC_DATA_DIRECTORY / "tables" / task.file_name,
        sep=task.separator,
        header=0 if task.has_header else None,
        na_values="?",
        skipinitialspace=True,
    )
    return table.rename(columns=str).sample(frac=1, random_state=0).head(MAX_ROWS)


def predict_with_nearkin(task: PredictionTask, training_table: Any, queries: Any) -> Any:
    fit_model = nearkin.classify if task.is_classification else nearkin.regress
    return fit_model(training_table, target=task.target).predict(queries)["predicted"]


def predict_with_pipeline(task: PredictionTask, training_table: Any, queries: Any) -> Any:
    """Impute and standardize numbers, one-hot encode categories, and select k by grid search."""
    from sklearn import compose, impute, model_selection, neighbors, pipeline, preprocessing

    features = training_table.drop(columns=task.target)
    numeric_names = list(features.select_dtypes("number"))
    categorical_names = [
        name for name in features.select_dtypes(exclude="number") if features[name].nunique() <= MAX_ONE_HOT_CATEGORIES
    ]
    numeric_encoder = pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    categorical_encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = compose.make_column_transformer(
        (numeric_encoder, numeric_names), (categorical_encoder, categorical_names)
    )
    estimator_class = neighbors.KNeighborsClassifier if task.is_classification else neighbors.KNeighborsRegressor
    model = pipeline.Pipeline([("encoder", encoder), ("knn", estimator_class(algorithm="brute"))])
    grid_search = model_selection.GridSearchCV(model, {"knn__n_neighbors": K_GRID}, cv=FOLD_COUNT)
    return grid_search.fit(features, training_table[task.target]).predict(queries)


def cross_validate(task: PredictionTask, table: Any, library_name: str) -> float:
    """Return the error rate of a classifier, or the RMSE of a regressor."""
    predict_targets = predict_with_nearkin if library_name == NEARKIN else predict_with_pipeline
    folds = np.arange(len(table)) % FOLD_COUNT
    losses = []
    for fold in range(FOLD_COUNT):
        queries = table[folds == fold].copy()
        y_true = queries.pop(task.target).to_numpy()
        y_pred = np.asarray(predict_targets(task, table[folds != fold], queries))
        losses.append(y_pred != y_true if task.is_classification else (y_pred - y_true) ** 2)
    mean_loss = float(np.concatenate(losses).mean())
    return mean_loss if task.is_classification else mean_loss**0.5


def compare_errors(nearkin_errors: Metrics, pipeline_errors: Metrics) -> Metrics:
    ratios = [nearkin_errors[name] / pipeline_errors[name] for name in nearkin_errors]
    return {"nearkin's error / this": f"mean {np.mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"}


@register_scenario(
    "quality/predictions",
    "error rate or RMSE, by 3-fold cross-validation",
    [NEARKIN, "sklearn-pipeline"],
    public_data_path="tables",
    max_calls=1,
    compare_metrics=compare_errors,
)
def create_prediction_workload(library_name: str, config: RunConfig) -> Workload:
    tables = {task: load_table(task) for task in config.scale_sequence(TASKS)}
    return Workload(
        lambda: {task.file_name: cross_validate(task, table, library_name) for task, table in tables.items()}, dict
    )
