"""Each workaround for a fault of Qualcomm's library gives the right result, and is still needed."""

import json
import os
import sys

import pytest

import dragonet
from devices import ROOT, output_of
from dragonet import _core, settings
from workarounds import primer, reproducers

SEEN_ON = {row["name"]: row["seen_on"].split(", ") for row in _core.workarounds()}
REPRODUCERS = reproducers()
# Workarounds that share a reproducer are tested together.
GROUPS = [[name for name in REPRODUCERS if REPRODUCERS[name] is one] for one in dict.fromkeys(REPRODUCERS.values())]


def test_each_workaround_has_a_reproducer():
    assert list(REPRODUCERS) == list(SEEN_ON)


@pytest.mark.xdist_group("workarounds")
@pytest.mark.parametrize("names", GROUPS, ids="+".join)
def test_a_workaround_applies_and_gives_the_right_result(names):
    # Compiling the primer applies workarounds too, which must not count.
    primer(None)
    _core.take_applied_workarounds()
    REPRODUCERS[names[0]](None)
    assert set(names) <= set(_core.take_applied_workarounds())


def test_an_unknown_workaround_cannot_be_turned_off():
    with pytest.raises(dragonet.Error, match="there is no workaround 'all'"):
        _core.disable_workaround("all")


def test_the_table_of_workarounds_is_up_to_date():
    generated = output_of(sys.executable, ROOT / "tools/workaround_table.py")
    assert generated == (ROOT / "docs/npu.md").read_text(), "run `make workarounds`"


def oldest_qnn():
    return os.environ.get("DRAGONET_TEST_OLDEST_QNN") or pytest.skip("`make sweep` fetches QNN 2.47")


def failures(qnn_path, folder, *options):
    """Runs every reproducer in a process of its own, and returns how each one that failed did so."""
    script, report = ROOT / "tests/python/workaround_trials.py", folder / "failures.json"
    output_of(sys.executable, script, "--qnn-path", qnn_path, "--json", report, *options)
    outcomes = json.loads(report.read_text())
    assert list(outcomes) == list(SEEN_ON)
    return {name: failure for name, failure in outcomes.items() if failure}


@pytest.mark.sweep
def test_the_workarounds_hold_on_the_oldest_qnn(tmp_path):
    assert failures(oldest_qnn(), tmp_path, "--keep-on") == {}


@pytest.mark.sweep
@pytest.mark.parametrize("find_qnn", [settings.packaged_qnn_folder, oldest_qnn])
def test_each_workaround_is_needed_where_the_table_says(find_qnn, tmp_path):
    qnn_path = find_qnn()
    release = _core.probe_qnn(settings.backend_settings(qnn_path=qnn_path), settings.HELPER)["version"]
    version, seen = release.rpartition(".")[0], failures(qnn_path, tmp_path)
    # A new release is expected to have every fault that any release had.
    is_new = not any(version in versions for versions in SEEN_ON.values())
    expected = {name for name, versions in SEEN_ON.items() if (any(versions) if is_new else version in versions)}
    unneeded = sorted(expected - set(seen))
    assert not unneeded, f"QNN {version} no longer needs these workarounds: {', '.join(unneeded)}"
    unrecorded = {name: failure for name, failure in seen.items() if version not in SEEN_ON[name]}
    assert not unrecorded, f"add {version} to these rows of workarounds.h: {unrecorded}"
