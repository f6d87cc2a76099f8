"""`mayhold completions`, in the shells that read its scripts."""

import shlex

import pytest
from conftest import BINARY, run

CASES = [
    ("mayhold bac", ["backup"]),
    ("mayhold backup --pass", ["--password-file"]),
    ("mayhold add --allow", ["--allow-empty"]),
    ("mayhold remove --col", ["--column"]),
    ("mayhold guava e", ["export"]),
    ("mayhold cluster reb", ["rebalance"]),
    ("mayhold cluster failover a --acc", ["--accept-loss"]),
    ("mayhold --maxmemory-c", ["--maxmemory-clients"]),
    ("mayhold --port 1 --tls-ca", ["--tls-ca-cert-file"]),
]


@pytest.mark.parametrize(("line", "expected"), CASES)
def test_bash(line, expected):
    script = f"""
        source <({shlex.quote(str(BINARY))} completions bash)
        COMP_WORDS=({line})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        [[ $(complete -p mayhold) =~ -F\\ ([^ ]+) ]]
        "${{BASH_REMATCH[1]}}" mayhold "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    assert run("bash", "--norc", "-c", script).split() == expected


@pytest.mark.parametrize(("line", "expected"), CASES)
def test_fish(line, expected):
    script = f"{shlex.quote(str(BINARY))} completions fish | source; complete --do-complete '{line}'"
    assert [row.split("\t")[0] for row in run("fish", "--no-config", "-c", script).splitlines()][:1] == expected


def test_zsh_can_parse_its_script():
    script = run(BINARY, "completions", "zsh")
    assert "--maxmemory-clients" in script and run("zsh", "-f", "-n", stdin=script) == ""
