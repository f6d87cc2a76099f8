"""Short runs of the history checker in tests/history, and its rules."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKER = Path(__file__).parents[1] / "history"


@pytest.fixture
def check(tmp_path):
    def check(*arguments):
        command = [sys.executable, CHECKER, "--seed", "1", "--timeout", "1000", *arguments]
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        done = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True, env=environment)
        print(done.stdout)
        for log in sorted(tmp_path.glob("*/*.log")):
            print("----", log, *log.read_text().splitlines()[-60:], sep="\n")
        return done

    return check


def test_no_acknowledged_item_is_denied_through_a_dozen_faults(check):
    done = check("--faults", "12")
    assert done.returncode == 0 and "\n12 faults in " in done.stdout


def test_the_checker_fails_without_fencing(check):
    done = check("--faults", "12", "--no-fencing")
    assert done.returncode == 1 and re.search(r"an acknowledged item was denied by \w+", done.stdout)


def test_the_ledger_judges_a_reply_by_what_was_acknowledged_before_its_request(monkeypatch):
    monkeypatch.syspath_prepend(CHECKER)
    from ledger import Filter, Ledger, Request

    ledger, filter = Ledger(), Filter("f", "BF")
    early_check = Request(filter, "EXISTS", [0])
    first, second, third = (Request(filter, "MADD", [0, 1]) for _ in range(3))
    ledger.record_add("n", first, [0, 0])
    ledger.record_add("n", second, [1, 0])
    ledger.record_check("n", early_check, [0])
    ledger.record_check("n", Request(filter, "MEXISTS", [0, 1, 2]), [1, 1, 0])
    assert ledger.violations == []

    ledger.record_add("n", third, [1, 0])
    ledger.record_add("n", Request(filter, "ADD", [1]), [1])
    ledger.record_check("n", Request(filter, "EXISTS", [0]), [0])
    assert [violation.split(" was ")[1] for violation in ledger.violations] == [
        "called new twice by n: BF.MADD f 0",
        "denied by n: BF.ADD f 1",
        "denied by n: BF.EXISTS f 0",
    ]
