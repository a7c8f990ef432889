"""The tuning file: shared, damaged, outdated, and written by several processes."""

import json
import subprocess
import sys

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.autotune.store import Store
from amd_backend.core import winners
from amd_backend.core.tuning import Configuration
from amd_backend.core.winners import Winner
from tests.autotune.conftest import MODEL
from tests.support import ROOT, normal

X = normal(4, 1000)
WINNER = Winner(Configuration("", {"threads": 128}), 1, 1.5)


def text(model=MODEL, version=1, **entry):
    entry = {
        "variant": "split_rows",
        "settings": {"threads": 128},
        "mebibytes": 9,
        "speedup": 1.1,
    } | entry
    classes = {"softmax, 32 bits, rows of up to 1024": entry}
    return json.dumps({"format": version, "gpus": {model: classes}}, indent=1)


def write(file, data):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(data if isinstance(data, bytes) else data.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_another_machine_is_used(named, file, encoding):
    write(file, text().replace("\n", "\r\n").encode(encoding))
    explained = ab.explain(ab.softmax, X)
    assert "tuned      split_rows, threads=128" in explained
    assert "variant    split_rows" in explained


def test_an_unknown_variant_means_the_defaults_and_one_warning(named, file, caplog):
    write(file, text(variant="split_row"))
    assert "tuned" not in ab.explain(ab.softmax, X) + ab.explain(ab.softmax, X[:3])
    (warning,) = caplog.messages
    assert "'split_row', which this version lacks" in warning


def test_another_models_winners_are_not(named, file, caplog):
    write(file, text("Another GPU"))
    assert "tuned" not in ab.explain(ab.softmax, X)
    assert not caplog.records


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is damaged"),
        (text()[:60], "is damaged"),
        (b"\xff\x00\xfe" * 9, "is damaged"),
        ("[" * 100_000, "is damaged"),
        ("[]", "is damaged"),
        (text(settings=[1]), "is damaged"),
        (text(mebibytes=float("inf")), "is damaged"),
        (text(version=2), "has format 2, not 1"),
        (text(settings={"gone": 1}), "which this version lacks"),
        (text(settings={"threads": 96}), "which this version lacks"),
        (text(settings={"threads": "128; int x"}), "which this version lacks"),
    ],
    ids=range(11),
)
def test_an_unusable_file_means_the_defaults_and_one_warning(named, file, caplog, data, cause):
    write(file, data)
    for x in (X, X[:2]):
        np.testing.assert_allclose(ab.softmax(x).sum(1), 1, 1e-5)
        assert "tuned" not in ab.explain(ab.softmax, x)
    (warning,) = caplog.messages
    assert cause in warning
    assert str(file) in warning


def test_tuning_keeps_such_a_file_under_another_name(file):
    write(file, "my notes")
    Store().add(MODEL, "a class", WINNER)
    assert winners.read(file) == {MODEL: {"a class": WINNER}}
    assert [path.read_text() for path in file.parent.glob("*.old")] == ["my notes"]


def test_a_file_keeps_its_permissions(file):
    write(file, text())
    file.chmod(0o660)
    Store().add(MODEL, "a class", WINNER)
    assert file.stat().st_mode & 0o777 == 0o660


def test_a_link_stays_a_link(file, tmp_path):
    write(shared := tmp_path / "shared.json", text("Another GPU"))
    file.parent.mkdir()
    file.symlink_to(shared)
    Store().add(MODEL, "a class", WINNER)
    assert file.is_symlink()
    assert set(winners.read(shared)) == {MODEL, "Another GPU"}


def test_a_place_that_cannot_be_written_is_refused_at_once(file):
    file.mkdir(parents=True)
    with pytest.raises(ab.BackendError, match=winners.VARIABLE), ab.tuning():
        pytest.fail("the block ran")


def test_several_processes_lose_none_of_one_anothers_winners(file):
    program = (
        "import sys; from amd_backend.autotune.store import Store, Winner; "
        "from amd_backend.core.tuning import Configuration; store = Store(); "
        "[store.add('GPU', f'{sys.argv[1]} {n}', Winner(Configuration(), 0, 1)) for n in range(40)]"
    )
    processes = [
        subprocess.Popen([sys.executable, "-c", program, name], cwd=ROOT) for name in "abc"
    ]
    assert [process.wait() for process in processes] == [0] * 3
    assert len(winners.read(file)["GPU"]) == 120
