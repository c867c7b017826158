"""Uses scikit-learn."""

PROVEN = ">=1.0,<1.10"


def fit() -> None:
    """sklearn: fit a classifier and a clustering, and score them"""
    from sklearn import cluster, linear_model, metrics

    rows, labels = [[0.0], [1.0], [5.0], [6.0]], [0, 0, 1, 1]
    predicted = linear_model.LogisticRegression().fit(rows, labels).predict(rows)
    metrics.f1_score(labels, predicted)
    cluster.KMeans(2, n_init=1).fit(rows)
