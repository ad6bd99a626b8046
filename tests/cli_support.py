"""What the tests of the command line share."""

import csv
import io

QUICK = "--n-estimators 5 --learning-rate 0.8 --min-samples-leaf 2 --device cpu"
SETTINGS = {"n_estimators": 5, "learning_rate": 0.8, "min_samples_leaf": 2, "device": "cpu"}


def predictions(text):
    return [float(row["prediction"]) for row in csv.DictReader(io.StringIO(text))]
