import itertools

import lightgbm
import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

from gbdt_gpu import Dataset, cross_validate, load, ranking_metrics
from gbdt_gpu.backends import open_backend
from gbdt_gpu.backends.base import padded
from gbdt_gpu.estimators import GBDTRanker, RankNet, ranknet
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.ranking.loss import Pairs
from gbdt_gpu.losses.ranking.queries import QueryGroups
from gbdt_gpu.training.splits import folds, random_splits
from gbdt_kernels.rules import ranking as rules
from gbdt_kernels.rules.records import Rows

METRICS = ["ndcg@3", "map", "mrr@4", "pairwise_accuracy"]


def documents(sizes, seed=0, features=5):
    rng = np.random.default_rng(seed)
    qid = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(qid), features))
    merit = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(qid))
    return X, np.digitize(merit, [0.3, 1.0, 2.0]), qid


def derivatives(pairs, y, qid, scores):
    width, labels = padded(len(y)), Labels(y[None] * 1.0, None, None, qid)
    rows = Rows(
        np.zeros((1, width)), np.zeros((1, width)), np.ones(width, "f4"),
        np.zeros((1, width), np.int64), np.zeros(1),
    )  # fmt: skip
    with open_backend("cpu", 2) as backend:
        pairs.step(backend, QueryGroups(labels), scores, rows)()
    return rows.grad_hess.view(np.float32).reshape(-1, 2)[: len(y)].T


def ranknet_cost(y, qid, scores, equal_pairs):
    gap, target = scores[:, None] - scores, (1 + np.sign(y[:, None] - y)) / 2
    counted = np.triu(qid[:, None] == qid, 1) & (equal_pairs | (target != 0.5))
    return (np.logaddexp(0, gap) - target * gap)[counted].sum()


@pytest.mark.parametrize("equal_pairs", [False, True])
def test_ranknet_derivatives_match_finite_differences(equal_pairs):
    _, y, qid = documents([1, 5, 17, 40])
    scores, step = np.random.default_rng(1).normal(size=len(y)), 1e-3
    g, h = derivatives(Pairs(rules.ranknet, equal_pairs=equal_pairs), y, qid, scores)
    up, down = (
        np.array([ranknet_cost(y, qid, scores + move, equal_pairs) for move in moves])
        for moves in (step * np.eye(len(y)), -step * np.eye(len(y)))
    )
    middle = ranknet_cost(y, qid, scores, equal_pairs)
    np.testing.assert_allclose(g, (up - down) / (2 * step), atol=1e-5)
    np.testing.assert_allclose(h, (up + down - 2 * middle) / step**2, atol=1e-4)


@pytest.mark.parametrize("count", [2, 37, 300, 700])
def test_lambdarank_follows_its_definition(count):
    _, y, qid = documents([count], seed=count)
    y[0], scores = 3, np.random.default_rng(1).normal(size=count).round(1)  # with ties
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    gains, discounts = 2.0**y - 1, 1 / np.log2(ranks + 2)
    ideal = (np.sort(gains)[::-1] / np.log2(np.arange(count) + 2))[:30].sum()
    gap = scores[:, None] - scores
    weight = (gains[:, None] - gains).clip(0) * abs(discounts[:, None] - discounts) / ideal
    weight *= (np.minimum(ranks[:, None], ranks) < 30) / (0.01 + abs(gap))
    wrong = 1 / (1 + np.exp(gap))
    pull, curve = weight * wrong, weight * wrong * (1 - wrong)
    factor = np.log2(1 + 2 * pull.sum()) / (2 * pull.sum())
    g, h = derivatives(Pairs(rules.lambdarank, True, 30, normalize=True), y, qid, scores)
    np.testing.assert_allclose(g, factor * (pull.sum(0) - pull.sum(1)), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(h, factor * (curve.sum(0) + curve.sum(1)), rtol=1e-4, atol=1e-7)


def test_the_networks_gradient_matches_finite_differences():
    X, y, qid = documents([6, 9], features=3)
    rng = np.random.default_rng(2)
    layers = [rng.normal(size=shape) for shape in [(4, 5), (6, 3), (4, 1)]]
    signals = ranknet.forward(np, layers, X)
    by_score, _ = derivatives(Pairs(rules.ranknet, equal_pairs=True), y, qid, signals[-1].copy())
    for layer, gradient in zip(
        layers, ranknet.backward(np, layers, signals, by_score), strict=True
    ):
        for at in np.ndindex(layer.shape):
            costs = []
            for step in (1e-6, -2e-6):
                layer[at] += step
                costs.append(ranknet_cost(y, qid, ranknet.forward(np, layers, X)[-1], True))
            layer[at] += 1e-6
            assert gradient[at] == pytest.approx((costs[0] - costs[1]) / 2e-6, abs=1e-3)


def test_metrics_and_quality_match_lightgbms():
    sizes = np.random.default_rng(0).integers(1, 40, 300)
    (X, y, qid), (X_test, y_test, _) = documents(sizes), documents(sizes, seed=1)
    history = {}
    theirs = lightgbm.train(
        {"objective": "lambdarank", "metric": ["ndcg", "map"], "eval_at": [3, 10], "verbose": -1},
        lightgbm.Dataset(X, y, group=sizes),
        30,
        valid_sets=[lightgbm.Dataset(X_test, y_test, group=sizes)],
        callbacks=[lightgbm.record_evaluation(history)],
    ).predict(X_test)
    theirs -= 1e-12 * np.arange(len(qid))  # LightGBM ranks ties in the order given
    last = {name: values[-1] for name, values in history["valid_0"].items()}
    for k in (3, 10):
        assert ranking_metrics.ndcg(y_test, theirs, qid, k) == pytest.approx(last[f"ndcg@{k}"])
        precision = ranking_metrics.mean_average_precision(y_test, theirs, qid, k)
        assert precision == pytest.approx(last[f"map@{k}"])
    ours = GBDTRanker(n_estimators=30).fit(X, y, qid, eval_set=[(X_test, y_test, qid)])
    assert ours.score(X_test, y_test, qid) == pytest.approx(last["ndcg@10"], abs=0.005)
    assert ours.history_["validation_0"]["ndcg@10"][-1] == ours.score(X_test, y_test, qid)


def test_metrics_on_a_worked_example():
    y, scores, qid = [0, 1, 2, 0, 1, 0], [3, 9, 2, 9, 1, 5], ["a", "b", "a", "b", "a", "c"]
    assert ranking_metrics.mean_reciprocal_rank(y, scores, qid) == pytest.approx(2.25 / 3)
    assert ranking_metrics.pairwise_accuracy(y, scores, qid) == pytest.approx(1.5 / 4)
    weights = [2, 1, 2, 1, 2, 0]
    assert ranking_metrics.mean_reciprocal_rank(y, scores, qid, 1, weights) == pytest.approx(1 / 6)
    linear = ranking_metrics.ndcg(y, scores, qid, 2, [1, 0, 1, 0, 1, 0], label_gain=[0, 1, 2])
    assert linear == pytest.approx(2 / np.log2(3) / (2 + 1 / np.log2(3)))


@pytest.mark.parametrize("k", [None, 1, 3])
@pytest.mark.parametrize("name", ["ndcg", "mean_average_precision", "mean_reciprocal_rank"])
def test_a_metric_is_its_mean_over_the_orders_of_tied_rows(name, k):
    metric, rng = getattr(ranking_metrics, name), np.random.default_rng(0)
    orders = np.array(list(itertools.permutations(range(6))))
    qid = np.arange(len(orders)).repeat(6)
    for _ in range(10):
        y, scores = rng.choice([0, 0, 1, 2], 6), rng.integers(0, rng.integers(1, 4), 6)
        untied = metric(np.tile(y, len(orders)), (scores + orders / 10).ravel(), qid, k)
        assert metric(y, scores, np.zeros(6), k) == pytest.approx(untied)


def test_listing_the_best_first_earns_no_pairwise_accuracy():
    y, qid = np.tile([3, 2, 1, 0, 0, 0], 50), np.arange(50).repeat(6)
    scores = np.tile([0, 0, 0, 0, 0, -1], 50)
    other = y.reshape(50, 6)[:, [4, 3, 2, 1, 0, 5]].ravel()
    a, b = (ranking_metrics.pairwise_accuracy(labels, scores, qid, 2) for labels in (y, other))
    assert a == pytest.approx(b, abs=0.02)


def test_the_order_of_a_querys_rows_does_not_change_the_model():
    X, y, qid = documents([40] * 30)
    best_first, worst_first = (np.lexsort((sign * y, qid)) for sign in (-1, 1))
    a, b = (
        GBDTRanker(n_estimators=5, truncation=5).fit(X[rows], y[rows], qid).predict(X)
        for rows in (best_first, worst_first)
    )
    np.testing.assert_array_equal(a, b)


def test_query_ids_may_be_of_any_type_and_interleaved():
    X, y, qid = documents([20] * 30)
    expected = GBDTRanker(n_estimators=5).fit(X, y, qid).predict(X)
    mixed = np.arange(len(y)).reshape(30, 20).T.ravel()
    names = np.array([f"query {-q}" for q in qid], object)
    model = GBDTRanker(n_estimators=5).fit(X[mixed], y[mixed], names[mixed])
    np.testing.assert_array_equal(model.predict(X[mixed]), expected[mixed])


def test_single_documents_equal_labels_and_a_huge_query():
    X, y, qid = documents([1, 1, 30, 50_000])
    y[2:32] = 1
    model = GBDTRanker(n_estimators=10).fit(X, y, qid)
    assert model.score(X, y, qid) > 0.95
    assert not GBDTRanker(n_estimators=2).fit(X[:32], y[:32], qid[:32]).predict(X).any()


def test_query_weights():
    X, y, qid = documents([20] * 40)
    contrary = qid >= 20
    y[contrary] = 3 - y[contrary]
    for heavy in (contrary, ~contrary):
        model = GBDTRanker(n_estimators=20).fit(X, y, qid, sample_weight=np.where(heavy, 100, 1))
        scores = model.predict(X)
        assert ranking_metrics.pairwise_accuracy(y[heavy], scores[heavy], qid[heavy]) > 0.8
    with pytest.raises(ValueError, match="same for the rows of a query"):
        GBDTRanker().fit(X, y, qid, sample_weight=np.arange(len(y)) + 1)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_sampling_and_splits_keep_queries_whole():
    X, y, qid = documents([7] * 100)
    model = GBDTRanker(n_estimators=4, subsample=0.5).fit(X, y, qid)
    sampled = [tree.counts.sum() for tree in model._fit.model.trees()]
    assert all(count % 7 == 0 and 200 < count < 500 for count in sampled)
    data, shuffled = Dataset(X, y, qid=qid), KFold(3, shuffle=True, random_state=0)
    splits = [
        *random_splits(data, None, 0.2, 0, 2),
        *folds(data, None, 3),
        *folds(data, None, shuffled),
    ]
    assert len(splits) == 8
    for kept, held in splits:
        assert len(kept) + len(held) == len(y)
        assert len(held)
        assert not set(qid[kept]) & set(qid[held])


def test_cross_validation_by_query():
    X, y, qid = documents([15] * 60)
    model, cv = GBDTRanker(n_estimators=10), GroupKFold(3)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(model, X, y, cv=cv, params={"qid": qid, "groups": qid})
    binned = cross_val_score(model, Dataset(X, y, qid=qid), y, cv=cv, groups=qid)
    assert routed.min() > 0.8
    np.testing.assert_allclose(binned, routed, atol=0.05)
    np.testing.assert_array_equal(cross_validate(model, X, y, cv=cv, qid=qid).scores, binned)


def simulated_clicks(seed):
    """The old ranker sorted mostly by feature 3, which has no bearing on relevance."""
    rng = np.random.default_rng(seed)
    X, relevance, qid = documents([10] * 1500, seed)
    shown = (X[:, 3] + 0.7 * rng.normal(size=len(qid))).reshape(-1, 10)
    position = np.argsort(np.argsort(-shown)).ravel()
    clicked = rng.random(len(qid)) < (0.1 + 0.3 * relevance) / (1 + position)
    return X, relevance, qid, clicked, position


def test_position_corrects_the_bias_of_clicks(tmp_path):
    X, _, qid, clicked, position = simulated_clicks(0)
    X_test, relevance, *_ = simulated_clicks(1)
    settings = {"n_estimators": 40, "max_leaf_nodes": 8}
    naive = GBDTRanker(**settings).fit(X, clicked, qid)
    corrected = GBDTRanker(**settings).fit(X, clicked, qid, position=position)
    assert corrected.score(X_test, relevance, qid) > naive.score(X_test, relevance, qid) + 0.03
    assert corrected.position_bias_[0] > corrected.position_bias_[3] > corrected.position_bias_[9]

    half = GBDTRanker(**settings | {"n_estimators": 20}).fit(X, clicked, qid, position=position)
    half.save(tmp_path / "half.gbdt")
    resumed = load(tmp_path / "half.gbdt").set_params(warm_start=True, n_estimators=40)
    resumed.fit(X, clicked, qid, position=position)
    np.testing.assert_array_equal(resumed.predict(X), corrected.predict(X))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"qid": None}, "needs qid"),
        ({}, {"qid": [0, 1]}, "inconsistent"),
        ({}, {"qid": [0, 0, None, 1]}, "qid must be a value"),
        ({}, {"y": [0, -1, 1, 0]}, "relevance from 0"),
        ({}, {"position": [0, 0.5, 1, 2]}, "position must be an integer"),
        ({"label_gain": [0, 1]}, {}, "as label_gain has"),
        ({"label_gain": [2, 1, 0]}, {}, "never falls"),
        ({"equal_pairs": True}, {}, "does not apply"),
        ({"eval_metric": "auc"}, {}, "eval_metric"),
    ],
)
def test_bad_input(settings, arguments, message):
    given = {"X": np.eye(4), "y": [0, 2, 1, 0], "qid": [0, 0, 1, 1]} | arguments
    with pytest.raises(ValueError, match=message):
        GBDTRanker(n_estimators=1, **settings).fit(**given)


@pytest.mark.parametrize(
    "settings",
    [{"truncation": 5, "subsample": 0.8}, {"loss": "ranknet", "equal_pairs": True}],
    ids=["lambdarank", "ranknet"],
)
def test_both_devices_give_the_same_bytes(gpu, settings, tmp_path):
    # The long query has a part in four blocks, and its pairs reach back past the nearest.
    sizes = gpu.size([1, 9, 20, 35, 3, 180, 530, 18], [1, 3000, *[57] * 2000])
    X, y, qid = documents(sizes, features=3)
    position, saved = np.arange(len(y)) % 4, []
    for device in ("cpu", "cuda"):
        model = GBDTRanker(
            n_estimators=2, max_leaf_nodes=3, min_samples_leaf=5, eval_metric=METRICS,
            device=device, **settings,
        )  # fmt: skip
        model.fit(X, y, qid, 1 + qid % 3, position=position, eval_set=[(X, y, qid)])
        model.save(tmp_path / device)
        saved.append((tmp_path / device).read_bytes())
    assert saved[0] == saved[1]


def test_the_network_learns_to_rank():
    (X, y, qid), (X_test, y_test, _) = documents([20] * 200), documents([20] * 200, seed=1)
    X[::50, 4] = np.nan
    assert RankNet().fit(X, y, qid).score(X_test, y_test, qid) > 0.95


def test_the_network_is_alike_on_both_devices(gpu):
    X, y, qid = documents([8] * 6)
    cpu, cuda = (RankNet(epochs=2, device=d).fit(X, y, qid).predict(X) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda - cuda.mean(), cpu - cpu.mean(), atol=0.05)
