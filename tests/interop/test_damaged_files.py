"""A damaged foreign file gets a ValueError, or else gives a model that is sound."""

import functools
import json
import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from gbdt_gpu import import_model, load
from gbdt_gpu.interop import ubjson

NUMBERS = [0, 1, -1, -2, 3, 255, 65536, 4_000_000, 2**31 - 1, 2**31, -(2**31), 2**63 - 1]
TEXTS = [*map(str, NUMBERS), "", "nan", "NaN", "inf", "1e999", "0.5", "9" * 30, "null", "[]", '""']


@functools.cache
def whole_files():
    """By name, the content of small models that between them use every part of each format."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.random(200), "town": pd.Categorical(random.choice([*"pqr"], 200))}
    )
    y = X.x + X.town.cat.codes % 2
    codes, classes = X.assign(town=X.town.cat.codes).to_numpy(), (y * 1.5).astype(int)
    light = {
        "n_estimators": 2,
        "num_leaves": 4,
        "min_data_per_group": 5,
        "verbose": -1,
        "n_jobs": 1,
    }
    extreme = {"n_estimators": 2, "max_depth": 2, "enable_categorical": True, "n_jobs": 1}
    files = {
        f"{name}.txt": model.booster_.model_to_string().encode()
        for name, model in {
            "frame": lightgbm.LGBMRegressor(**light).fit(X, y),
            "codes": lightgbm.LGBMClassifier(**light).fit(codes, classes, categorical_feature=[1]),
        }.items()
    }
    files["unsized.txt"] = re.sub(rb"tree_sizes=.*\n|\[.*: .*\n", b"", files["codes.txt"])
    for name, model in {
        "frame": xgboost.XGBRegressor(**extreme, booster="dart").fit(X, y),
        "codes": xgboost.XGBClassifier(**extreme, feature_types=["q", "c"]).fit(codes, classes),
        "vector": xgboost.XGBRegressor(**extreme, multi_strategy="multi_output_tree").fit(
            codes, np.column_stack([y, -y])
        ),
    }.items():
        files |= {f"{name}.{s}": bytes(model.get_booster().save_raw(s)) for s in ("json", "ubj")}
    return files


def damaged(content, binary, random):
    """Cut it, flip a bit, lose or repeat a stretch, or put an awkward number in place of one."""
    at = int(random.integers(len(content)))
    size = int(random.integers(1, 40))
    match random.integers(8):
        case 0:
            return content[:at]
        case 1 | 2:
            return content[:at] + bytes([content[at] ^ 1 << size % 8]) + content[at + 1 :]
        case 3:
            return content[:at] + content[max(at + random.choice([-size, size]), 0) :]
    if binary:
        found = list(re.finditer(rb"(?s)(?<=L)\0{7}.|\0{3}[^\0]|\xff{4}", content))
        place = found[at % len(found)]
        new = int(random.choice(NUMBERS)).to_bytes(8, signed=True)[-len(place[0]) :]
    else:
        found = list(re.finditer(rb"-?\d[\d.eE+-]*", content))
        place, new = found[at % len(found)], random.choice(TEXTS).encode()
    return content[: place.start()] + new + content[place.end() :]


def outcome(path):
    """Import a file. If that succeeds, the model must find leaves, explain, and survive a save."""
    try:
        model = import_model(path)
    except ValueError:
        return "refused"
    columns = model.schema_.columns
    row = [column.categories[0] if column.categories else 0.5 for column in columns]
    rows = np.array([row, [None] * len(columns)], object)
    model.save(path.with_suffix(".gbdt"))
    np.testing.assert_array_equal(load(path.with_suffix(".gbdt")).apply(rows), model.apply(rows))
    assert model.shap_values(rows).shape[1] == len(columns) + 1
    return "imported"


NAMES = ["frame.txt", "codes.txt", "unsized.txt"] + [
    f"{name}.{suffix}" for name in ("frame", "codes", "vector") for suffix in ("json", "ubj")
]


@pytest.mark.filterwarnings("ignore:X has no column names")  # damage may have changed them
@pytest.mark.parametrize("name", NAMES)
def test_seeded_damage(name, tmp_path):
    content, path, random = whole_files()[name], tmp_path / name, np.random.default_rng(0)
    path.write_bytes(content)
    assert outcome(path) == "imported"
    outcomes = []
    for _ in range(60):
        path.write_bytes(damaged(content, name.endswith("ubj"), random))
        outcomes.append(outcome(path))
    assert "refused" in outcomes


@pytest.mark.parametrize("name", [name for name in NAMES if name != "unsized.txt"])
def test_a_file_that_is_cut_anywhere_is_refused(name, tmp_path):
    content, path = whole_files()[name].rstrip(), tmp_path / name
    for size in {*range(0, len(content), 61), *range(len(content) - 20, len(content))}:
        path.write_bytes(content[:size])
        # LightGBM's other interfaces, and its users, end whole files at these lines.
        if not content[:size].rstrip().endswith((b"end of trees", b"end of parameters")):
            assert outcome(path) == "refused", size


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("unsized.txt", r"left_child=\S+", "left_child=99999999", "child does not exist"),
        ("unsized.txt", r"left_child=\S+", "left_child=0", "child does not exist"),
        ("unsized.txt", r"left_child=\S+ \S+ \S+", "left_child=1 2 1", "two parents"),
        ("unsized.txt", r"left_child.*\n.*", "left_child=-1 2 1\nright_child=-2 -3 -4", "cut off"),
        ("unsized.txt", r"num_leaves=\d+", "num_leaves=2000000000", "size is wrong"),
        ("unsized.txt", r"split_feature=\d+", "split_feature=7", "does not exist"),
        ("unsized.txt", r"(?s)Tree=1\n.*?Tree=2", "Tree=2", "tree is missing"),
        ("frame.txt", r"(?<=leaf_value=)-?0\.\d", "0.", "size is wrong"),
        ("frame.txt", "objective=regression", "objective=", "damaged"),
        ("frame.txt", "objective=", "objectivf=", "objectivf"),
        ("frame.txt", r"max_feature_idx=1", "max_feature_idx=2000000000", "number of columns"),
        ("frame.txt", '"q"', '"p"', "category is repeated"),
        ("codes.json", r'"tree_info":\[.*?\]', '"tree_info":[]', "damaged"),
        ("codes.json", r'"tree_info":\[0', '"tree_info":[9', "score that does not exist"),
        ("codes.json", r'"num_class":"3"', '"num_class":"2000000000"', "output has no tree"),
        ("codes.json", r'"num_feature":"2"', '"num_feature":"2000000000"', "limit"),
        ("codes.json", r'"categories":\[\d', '"categories":[2000000000', "out of range"),
        ("codes.json", r'"left_children":\[1', '"left_children":[-1', "damaged"),
        ("codes.json", r'"attributes":', '"attributes":' + "[" * 99_999, "damaged"),
        ("frame.json", r'"weight_drop":\[.*?\]', '"weight_drop":[1]', "damaged"),
    ],
    ids=lambda value: value[:20],
)
def test_the_fault_is_named(name, old, new, reason, tmp_path):
    text, count = re.subn(old, new, whole_files()[name].decode())
    assert count
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=reason):
        import_model(tmp_path / name)


def test_ubjson_gives_what_json_does():
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | np.ndarray):
            return list(map(plain, value))
        return np.float32(value) if isinstance(value, float) else value

    for name in ("frame", "codes", "vector"):
        binary, text = (whole_files()[f"{name}.{suffix}"] for suffix in ("ubj", "json"))
        assert plain(ubjson.loads(binary)) == plain(json.loads(text))


@pytest.mark.parametrize("count", [b"L" + (2**62).to_bytes(8), b"i\xff", b"d\0\0\0\0"])
@pytest.mark.parametrize("start", [b"[#", b"[$d#", b"[$Z#", b"{#", b"S"])
def test_ubjson_believes_no_count(start, count):
    with pytest.raises(ValueError, match=r"count|ends"):
        ubjson.loads(start + count + b"ZZZZ"[: 4 * (start != b"{#")])
