"""Choose a network's settings with scikit-learn's grid search, which joblib spreads over the cores.

To spread it over a Dask cluster, put `search.fit` inside
`with dask.distributed.Client(address), joblib.parallel_config(backend="dask"):`.
Give each worker one thread, since the threads of a process share tinynet's random seed.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, ParameterGrid, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import tinynet as tn
from tinynet import layers
from tinynet.wrappers import SKLearnClassifier


def network(X, y, units, rate):
    model = tn.Sequential([layers.Dense(units, "relu"), layers.Dense(y.shape[1], "softmax")])
    model.compile(tn.optimizers.Adam(rate), "categorical_crossentropy")
    return model


x_train, x_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
training = {"epochs": 5, "batch_size": 64, "verbose": 0}
# With a random_state, a score does not depend on which worker found it.
classifier = SKLearnClassifier(network, fit_kwargs=training, random_state=0)
pipeline = Pipeline([("scale", StandardScaler()), ("net", classifier)])
settings = list(ParameterGrid({"units": [8, 64], "rate": [0.001, 0.01]}))
search = GridSearchCV(pipeline, {"net__model_kwargs": settings}, cv=3, n_jobs=-1)
search.fit(x_train, y_train)

for each, score in zip(settings, search.cv_results_["mean_test_score"]):
    print(f"{each}: {score:.1%}")
print(f"Test accuracy: {search.score(x_test, y_test):.1%}")
