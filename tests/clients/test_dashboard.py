"""Every query of the Grafana dashboard, against a Prometheus that scrapes a cluster's primary and its replica."""

import json
import math
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import redis
from conftest import free_port, wait_for

DASHBOARD = json.loads((Path(__file__).parents[2] / "docker/grafana-dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}


def test_every_query_follows_the_two_variables():
    assert VARIABLES["datasource"]["type"] == "datasource"
    for panel in PANELS:
        assert panel["datasource"]["uid"] == "${datasource}" and panel["targets"], panel["title"]
        for target in panel["targets"]:
            assert target["expr"].count("mayhold_") == target["expr"].count('{instance=~"$instance"') > 0, target


def test_every_query_gives_data_with_the_labels_of_its_legend(cluster, spawn, tmp_path):
    ports = [free_port(), free_port()]
    client = cluster.add_node("a", "--metrics-port", ports[0], "--metrics-keys", "f*").client
    cluster.add_node("a", "--metrics-port", ports[1])
    cluster.settle()
    client.bf().insert("full", ["a"], capacity=1, noScale=True)
    instances = sorted(f"127.0.0.1:{port}" for port in ports)
    job = {"job_name": "mayhold", "scrape_interval": "1s", "static_configs": [{"targets": instances}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    spawn(
        "prometheus",
        f"--web.listen-address={address}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        cwd=tmp_path,
        stderr=subprocess.DEVNULL,
    )

    def ask(path, parameters):
        url = f"http://{address}/api/v1/{path}?{urlencode(parameters)}"
        return json.load(build_opener(ProxyHandler({})).open(url, timeout=60))["data"]

    def query(expression):
        expression = expression.replace("$instance", "|".join(instances)).replace("$__rate_interval", "1m")
        return [series for series in ask("query", {"query": expression})["result"] if math.isfinite(float(series["value"][1]))]

    def has_seen_refusals():
        with pytest.raises(redis.ResponseError, match="is full"):
            client.bf().add("full", "b")
        return query("rate(mayhold_errors_total[1m]) > 0") and query("mayhold_filters_near_full > 0")[1:]

    wait_for(has_seen_refusals, [OSError])
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", VARIABLES["instance"]["query"]).groups()
    assert ask(f"label/{label}/values", {"match[]": metric}) == instances
    for panel in PANELS:
        for target in panel["targets"]:
            found, legend = query(target["expr"]), set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert found and all(legend <= series["metric"].keys() for series in found), target
    (at_risk,) = (panel["targets"][0]["expr"] for panel in PANELS if panel["title"] == "Filters at risk")
    assert [series["value"][1] for series in query(at_risk)] == ["1", "1"]
