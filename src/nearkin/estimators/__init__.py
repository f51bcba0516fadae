"""The scikit-learn estimators. They validate input and delegate the computation to `nearkin.engine`."""
